"""Check that `power` gives the same results by default as with full sampling, on the same simulated studies.

    python validation/approximation.py [CASE...] [--out DIR] [--replicates N] [--scheduler ADDRESS]

Each case of recovery.py gets N studies with its effects and N without, and each study is fitted both ways.
Standard errors are over studies, since a study's effects are correlated. The exit status is 1 if

- the ratio of posterior SDs differs from 1 by over 5%: for all effects together, or significantly for one
  parameter (at 80% power, 5% is worth 4 percentage points);
- the means differ by over 0.2 posterior SDs (root mean square);
- a detection rate differs significantly, with or without a true effect; or
- a replicate failed.
"""

import sys

import numpy as np
import pandas as pd
from recovery import CASES, build_parser, print_table, run_workflow
from scipy import stats

import trialwise
from trialwise.workflows.experiments.replicate_fit import EFFECT_LABEL_COLUMNS
from trialwise.workflows.power.detection_rates import classify_effects
from trialwise.workflows.replicated_result import STATUS_FAILED

DEFAULT_CASES = ["card-sorting", "selection", "clock", "rule-weight", "adaptation"]
STUDY_COLUMNS = ["planted", "replicate"]
BF_THRESHOLD = 3
MAX_LOG_SD_RATIO = np.log(1.05)
MAX_MEAN_SHIFT = 0.2
# Two-sided. A case has up to 20 tests.
SIGNIFICANCE_LEVEL = 0.005


def estimate_mean(rows, column):
    """Return the column's mean, its standard error over studies, and the margin for significance."""
    study_means = rows.groupby(STUDY_COLUMNS)[column].mean()
    standard_error = study_means.sem()
    margin = standard_error * stats.t.isf(SIGNIFICANCE_LEVEL / 2, len(study_means) - 1)
    return study_means.mean(), standard_error, margin


def compare_moments(pairs):
    """Compare posterior means and SDs, for all effects and for each parameter's."""
    effects = pairs[pairs["criterion"] == "interval"]
    effects = effects.assign(
        log_sd_ratio=np.log(effects["sd"] / effects["sd_full"]),
        squared_shift=((effects["mean"] - effects["mean_full"]) / effects["sd_full"]) ** 2,
    )
    records = []
    for parameter, rows in [("all", effects), *effects.groupby("parameter", sort=False)]:
        log_ratio, standard_error, margin = estimate_mean(rows, "log_sd_ratio")
        mean_shift = np.sqrt(rows["squared_shift"].mean())
        if parameter == "all":
            passed = abs(log_ratio) <= MAX_LOG_SD_RATIO and mean_shift <= MAX_MEAN_SHIFT
        else:
            passed = abs(log_ratio) <= MAX_LOG_SD_RATIO + margin
        records.append((parameter, len(rows), np.exp(log_ratio), standard_error, mean_shift, passed))
    return pd.DataFrame(records, columns=["parameter", "effects", "sd_ratio", "se", "mean_shift", "passed"])


def compare_rates(pairs):
    """Compare the rates of detection in the true direction, or in either one for a null effect."""
    is_null, direction = pairs["truth"] == 0, np.sign(pairs["truth"])
    default, full = (
        (pairs[column] != 0).where(is_null, pairs[column] == direction).astype(float)
        for column in ("detected_sign", "detected_sign_full")
    )
    pairs = pairs.assign(
        truth=np.where(is_null, "null", "nonzero"), default=default, full=full, difference=default - full
    )
    records = []
    for labels, rows in pairs.groupby(["truth", "criterion"]):
        difference, standard_error, margin = estimate_mean(rows, "difference")
        rates = [estimate_mean(rows, column)[0] for column in ("default", "full")]
        records.append((*labels, len(rows), *rates, difference, standard_error, abs(difference) <= margin))
    columns = ["truth", "criterion", "effects", "default", "full", "difference", "se", "passed"]
    return pd.DataFrame(records, columns=columns)


def check_case(case, arguments):
    results = [
        run_workflow(trialwise.power, CASES[case], f"{case}-power-default", arguments),
        run_workflow(trialwise.power, CASES[case], f"{case}-power-full", arguments, sampling="full"),
    ]
    default, full = (classify_effects(result.estimates, BF_THRESHOLD) for result in results)
    pairs = default.merge(
        full, on=[*STUDY_COLUMNS, *EFFECT_LABEL_COLUMNS, "criterion"], suffixes=("", "_full")
    )
    tables = [compare_moments(pairs), compare_rates(pairs)]
    for table in tables:
        print_table(table)
    has_failures = any((result.replicates["status"] == STATUS_FAILED).any() for result in results)
    return not has_failures and all(table["passed"].all() for table in tables)


def main():
    arguments = build_parser(__doc__, DEFAULT_CASES, 10).parse_args()
    failed_cases = [case for case in arguments.cases or DEFAULT_CASES if not check_case(case, arguments)]
    sys.exit(f"Default power differs from full sampling: {', '.join(failed_cases)}" if failed_cases else 0)


if __name__ == "__main__":
    main()
