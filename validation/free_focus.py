"""Check that individual fits of the Bishara study with `f` free reach the reference deviances.

pytest validation/free_focus.py
"""

import os
from pathlib import Path

from tests.inference.optimization.test_individual import assert_deviances_match_bishara


def test_fits_with_f_free_reach_the_reference_deviances():
    assert_deviances_match_bishara(Path(os.environ["TRIALWISE_CHECK_DATA"]), "f free", ["f"])
