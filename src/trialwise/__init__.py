"""Hierarchical Bayesian estimation of cognitive models in clinical studies."""

import lazy_loader

# __init__.pyi lists the exports. They load on first use, so that `trialwise --help` does not import pandas.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
