"""Array type aliases, and a test for constant arrays."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

type Floats = NDArray[np.float64]
type Ints = NDArray[np.int64]
type Mask = NDArray[np.bool_]
type GroupLabels = pd.Series[Any]

ROUNDING_TOLERANCE = 1e-12


def has_variance(values: Floats) -> bool:
    """Return whether ``values`` vary by more than rounding error, which would correlate with anything."""
    return len(values) > 1 and bool(np.ptp(values) > ROUNDING_TOLERANCE * np.abs(values).max())
