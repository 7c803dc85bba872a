"""Simulating a study from a config."""
