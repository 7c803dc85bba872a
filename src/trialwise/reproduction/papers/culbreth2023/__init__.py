"""Culbreth et al. (2023)."""
