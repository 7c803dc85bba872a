"""How often each criterion detects an effect. The column ``planted`` marks studies with true effects."""

import numpy as np
import pandas as pd

from trialwise.stats.proportions import estimate_proportion
from trialwise.workflows.experiments.replicate_fit import EFFECT_LABEL_COLUMNS

# The power that studies are usually planned for.
TARGET_POWER = 0.8
DESIGN_SIZE_COLUMNS = ["groups", "total_participants", "trials"]
DETECTION_CRITERIA = {"bf_direction": "BF direction", "bf_nonzero": "BF10", "interval": "95% interval"}


def classify_effects(effects: pd.DataFrame, threshold: float) -> pd.DataFrame:
    """Repeat the rows per criterion, with the detected sign in ``detected_sign``: 1, -1 or 0 for neither."""
    direction = effects["bf_direction"]
    signs = {
        "bf_direction": (direction >= threshold).astype(int) - (direction <= 1 / threshold),
        "bf_nonzero": np.sign(effects["median"]) * (effects["bf_nonzero"] >= threshold),
        "interval": (effects["lower"] > 0).astype(int) - (effects["upper"] < 0),
    }
    tables = [effects.assign(criterion=criterion, detected_sign=sign) for criterion, sign in signs.items()]
    return pd.concat(tables, ignore_index=True)


def compute_power_rates(classifications: pd.DataFrame) -> pd.DataFrame:
    """Compute each effect's detection rates. ``right`` and ``wrong`` are NaN if its true value is zero."""
    is_null_study, truth = ~classifications["planted"], classifications["truth"]
    has_true_effect = ~is_null_study & (truth != 0)
    agreement = classifications["detected_sign"] * np.sign(truth)
    indicators = {
        "n": has_true_effect,
        "right": has_true_effect & (agreement > 0),
        "wrong": has_true_effect & (agreement < 0),
        "n_null": is_null_study,
        "null": is_null_study & (classifications["detected_sign"] != 0),
    }
    rows = classifications.assign(truth=truth.mask(is_null_study), **indicators)
    by_effect = rows.groupby([*EFFECT_LABEL_COLUMNS, "criterion", *DESIGN_SIZE_COLUMNS], sort=False)
    counts = by_effect.agg({"truth": "mean"} | dict.fromkeys(indicators, "sum"))
    table = counts[["truth", "n", "n_null"]].fillna({"truth": 0.0})
    for name, total in (("right", "n"), ("wrong", "n"), ("null", "n_null")):
        estimate = estimate_proportion(counts[name], counts[total])
        table[name], table[f"{name}_lower"], table[f"{name}_upper"] = estimate
    return table.reset_index()


def compute_null_rates(classifications: pd.DataFrame) -> pd.DataFrame:
    """Compute the false positive rate per effect (``rate``) and per study (``any``)."""
    rows, keys = classifications[~classifications["planted"]], ["criterion", *DESIGN_SIZE_COLUMNS]
    by_study = (rows["detected_sign"] != 0).groupby([rows[name] for name in (*keys, "replicate")], sort=False)
    by_design = by_study.agg(["mean", "any", "size"]).groupby(keys, sort=False)
    table = by_design.agg(
        n=("mean", "size"),
        effects=("size", "first"),
        rate=("mean", "mean"),
        se=("mean", "sem"),
        any=("any", "sum"),
    )
    # A study's effects are correlated, so the interval uses their effective sample size.
    effective_count = (table["rate"] * (1 - table["rate"]) / table["se"] ** 2).fillna(table["n"])
    effective_count = effective_count.clip(table["n"], table["n"] * table["effects"])
    _, table["lower"], table["upper"] = estimate_proportion(table["rate"] * effective_count, effective_count)
    table["any"], table["any_lower"], table["any_upper"] = estimate_proportion(table["any"], table["n"])
    return table[["n", "effects", "rate", "lower", "upper", "any", "any_lower", "any_upper"]].reset_index()
