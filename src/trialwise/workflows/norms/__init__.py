"""Norms, and scoring new participants against them."""
