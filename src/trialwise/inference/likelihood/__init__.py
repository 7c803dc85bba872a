"""Likelihood evaluation and simulation at specified parameter values."""
