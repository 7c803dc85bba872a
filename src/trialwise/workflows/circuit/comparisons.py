"""Differences between conditions, across networks."""

from itertools import combinations

import pandas as pd

from trialwise.report.formatting import DisplayTable, format_number, format_p_value
from trialwise.stats.classical_tests import run_one_sample_t_test, run_two_sample_t_test

MEASURE_LABELS = {"accuracy": "accuracy", "response_time": "response time", "span": "span"}
_TEST_COLUMNS = ["measure", "difference", "lower", "upper", "t", "df", "p", "p_paired"]
_COMPARISON_COLUMNS = ["task", "variant", "contrast", *_TEST_COLUMNS]
_NUMBER_TITLES = {"span": "span", "response_time": "time, in steps", "seconds": "in seconds"}
_PROPORTION_TITLES = {
    "accuracy": "accuracy",
    "target_accuracy": "on targets",
    "timeout_rate": "timeouts",
    "cap_binds": "cap binds",
}


def compare_conditions(runs: pd.DataFrame) -> pd.DataFrame:
    """Compare conditions by the paper's two-sample t test (``p``), and paired by seed (``p_paired``)."""
    tables = []
    for (task, variant), rows in runs.groupby(["task", "variant"], sort=False):
        values = rows.set_index(["condition", "seed"]).filter(list(MEASURE_LABELS)).dropna(axis=1, how="all")
        for first, second in combinations(rows["condition"].unique(), 2):
            comparison, reference = (pd.DataFrame(values.xs(name)) for name in (second, first))
            labels = {"task": str(task), "variant": str(variant), "contrast": f"{second} - {first}"}
            paired_p = run_one_sample_t_test(comparison - reference)["p"]
            table = run_two_sample_t_test(comparison, reference).assign(**labels, p_paired=paired_p)
            table = table.rename(columns={"quantity": "measure", "estimate": "difference"})
            tables.append(table[_COMPARISON_COLUMNS])
    return pd.concat(tables, ignore_index=True) if tables else pd.DataFrame(columns=_COMPARISON_COLUMNS)


def format_comparisons(rows: pd.DataFrame) -> DisplayTable:
    cells = rows[["variant", "contrast"]].assign(
        measure=rows["measure"].map(MEASURE_LABELS),
        difference=rows["difference"].map(format_number),
        p=rows["p"].map(format_p_value),
        **{"paired p": rows["p_paired"].map(format_p_value)},
    )
    note = (
        "p is from the paper's two-sample t test across networks, and is blank where none vary. The paired "
        "test accounts for the seeds that conditions share. Neither is corrected for the number of tests."
    )
    return DisplayTable("Differences between conditions", cells, label_column_count=3, note=note)


def _format_mean(mean: float, sd: float, is_proportion: bool) -> str:
    scale, unit, decimals = (100, "%", 1) if is_proportion else (1, "", 2)
    text = "" if pd.isna(mean) else f"{scale * mean:.{decimals}f}{unit}"
    return text if pd.isna(sd) else f"{text}\n({scale * sd:.{decimals}f})"


def format_scores(runs: pd.DataFrame) -> DisplayTable:
    grouped = runs.groupby(["variant", "condition"], sort=False)
    cells = pd.DataFrame({"networks": grouped.size()})
    for name, title in (_NUMBER_TITLES | _PROPORTION_TITLES).items():
        if name in runs and runs[name].notna().any():
            moments = grouped[name].agg(["mean", "std"]).to_numpy()
            cells[title] = [_format_mean(mean, sd, name in _PROPORTION_TITLES) for mean, sd in moments]
    return DisplayTable("Held-out sequences: means and SDs across networks", cells.reset_index(), 2)
