"""Declarations: the config, families, models, parameters and the design."""
