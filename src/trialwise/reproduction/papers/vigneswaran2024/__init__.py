"""Vigneswaran et al. (2024)."""
