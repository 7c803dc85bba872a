"""Fitting a model, and the fit's report."""
