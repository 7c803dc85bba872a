"""Gaussian approximations of the posterior."""
