import pytest

import trialwise
from trialwise.bundled import bundled


@pytest.mark.parametrize(
    ("filename", "config", "message"),
    [
        ("selection.csv", {}, "This is a selection study"),
        ("category.csv", {"strategies": {"models": ["bilinear"]}}, "bilinear cannot be fitted"),
        ("category.csv", {"clinical": {"outcome": "mdrs"}}, "no column mdrs"),
        ("category.csv", {"strategies": {"bootstrap": 10**6}}, "9999"),
    ],
)
def test_invalid_input_is_rejected_before_any_fit(filename, config, message):
    with pytest.raises(trialwise.InputError, match=message):
        trialwise.strategies(bundled("data") / filename, config=config)
