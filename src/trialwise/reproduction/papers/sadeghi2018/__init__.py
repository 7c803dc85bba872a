"""Sadeghi et al. (2018)."""
