"""Steinke et al. (2020)."""
