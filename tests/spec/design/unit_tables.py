"""Synthetic ``Study.units`` tables, and the effects that a design recovers from them."""

import numpy as np
import pandas as pd

CROSSOVER = [[("off", "1"), ("on", "2")], [("on", "1"), ("off", "2")]]
UNTREATED = [[(None, "1"), (None, "2")]]
SINGLE_SESSION = [[(None, "1")]]


def make_units(**groups):
    """Create four participants per group, cycling through its sequences of (medication, session)."""
    rows = [
        (f"{group}{index}", group, *session)
        for group, sequences in groups.items()
        for index in range(4)
        for session in sequences[index % len(sequences)]
    ]
    frame = pd.DataFrame(rows, columns=["participant", "group", "medication", "session"])
    return frame.dropna(axis="columns", how="all").astype("category")


def compute_effects(design, eta):
    """Compute the effects that ``design`` reports if each unit's true value is ``eta``."""
    eta = np.asarray(eta, dtype=float)
    coefficients = np.linalg.lstsq(design.fixed_effects_matrix, eta)[0]
    np.testing.assert_allclose(design.fixed_effects_matrix @ coefficients, eta, atol=1e-9)
    return {effect.label: effect.weights @ coefficients for effect in design.effects}
