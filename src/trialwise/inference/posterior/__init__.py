"""Storing posterior draws and summarizing them."""
