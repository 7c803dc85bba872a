"""Errors, settings, progress and types that every layer uses."""
