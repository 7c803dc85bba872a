"""Check the ANOVA's and the correlations' Bayes factors against R's BayesFactor package.

    micromamba create -p ~/bayesfactor -c conda-forge r-bayesfactor
    python validation/bayes_factors.py --rscript ~/bayesfactor/bin/Rscript

With TRIALWISE_CHECK_DATA set, the simulated card-sorting study's error rates are checked too.
Column `R` is the reference; `lmBF` is what the package's own sampler gives (see bayes_factors.R).
"""

import argparse
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import logsumexp, softmax

from trialwise.stats.bayesian_anova import compute_inclusion_bfs
from trialwise.stats.correlations import compute_correlation_log_bf

# Both sides integrate by sampling, so they may differ by this many standard errors of the difference.
MAX_Z_SCORE = 4
CORRELATION_TOLERANCE = 1e-6
MODEL_INDICES_BY_EFFECT = {"a": [1, 3, 4], "b": [2, 3, 4], "a:b": [4]}


def generate_anova_cases(rng: np.random.Generator) -> Iterator[tuple[str, pd.DataFrame, bool]]:
    """Yield each case's name, its data, and whether it has random slopes."""
    within = pd.DataFrame(product(range(12), range(2), range(3)), columns=["participant", "a", "b"])
    random_effects = rng.normal(size=(12, 3))[within["participant"]]
    within["value"] = (
        random_effects[:, 0]
        + (0.6 + random_effects[:, 1]) * within["a"]
        + (0.3 + random_effects[:, 2] / 2) * within["b"]
    ) + rng.normal(size=len(within))
    yield "three sessions, slopes", within, True
    yield "three sessions, no slopes", within, False
    yield "three sessions with gaps, slopes", within.sample(frac=0.8, random_state=rng), True
    between = pd.DataFrame(product(range(24), range(2)), columns=["participant", "a"])
    between["b"] = np.digitize(between["participant"], [5, 12])
    noise = rng.normal(size=24)[between["participant"]] + rng.normal(size=len(between))
    yield "three unequal groups", between.assign(value=between["a"] * between["b"] / 2 + noise), False
    if directory := os.environ.get("TRIALWISE_CHECK_DATA"):
        rates = pd.read_csv(Path(directory) / "card-sorting-simulated" / "reference-error-rates.csv")
        for factor in ("medication", "session"):
            data = rates.rename(columns={"error_type": "a", factor: "b", "rate": "value"})
            yield f"error rates by {factor}, slopes", data[list(within)].dropna(), True


def compare_anova(name: str, data: pd.DataFrame, has_slopes: bool, models: pd.DataFrame) -> pd.DataFrame:
    inclusion = compute_inclusion_bfs(data, "a", "b", has_slopes).set_index("effect")
    log_bf, error = models["log_bf"].to_numpy(), models["error"].to_numpy()
    rows = []
    for effect, model_indices in MODEL_INDICES_BY_EFFECT.items():
        is_included = np.isin(np.arange(5), model_indices)
        reference_log_bf, lm_bf = (
            logsumexp(log_bfs[is_included])
            - logsumexp(log_bfs[~is_included])
            - np.log(is_included.sum() / sum(~is_included))
            for log_bfs in (log_bf, models["lmBF"].to_numpy())
        )
        reference_error = np.linalg.norm(
            np.concatenate([softmax(log_bf[mask]) * error[mask] for mask in (is_included, ~is_included)])
        )
        bf, bf_error = inclusion["bf_inclusion"][effect], inclusion["error"][effect]
        z = (np.log(bf) - reference_log_bf) / np.hypot(bf_error, reference_error)
        rows.append((name, effect, bf, bf_error, np.exp(reference_log_bf), reference_error, z, np.exp(lm_bf)))
    return pd.DataFrame(rows, columns=["case", "effect", "trialwise", "error", "R", "R_error", "z", "lmBF"])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--rscript", default="Rscript", help="An Rscript that has BayesFactor.")
    rscript, rng = parser.parse_args().rscript, np.random.default_rng(1)
    cases = list(generate_anova_cases(rng))
    pairs = [
        pd.DataFrame(rng.multivariate_normal([0, 0], [[1, rho], [rho, 1]], size), columns=["x", "y"])
        for size, rho in product((4, 16, 34, 50, 120, 500), (0, 0.3, -0.6, 0.9))
    ]
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = Path(temporary_directory)
        inputs = pd.concat(data.assign(case=case, slopes=int(has_slopes)) for case, data, has_slopes in cases)
        inputs.to_csv(directory / "anova.csv", index=False)
        pd.concat(pair.assign(case=index) for index, pair in enumerate(pairs)).to_csv(directory / "pairs.csv")
        subprocess.run([rscript, Path(__file__).with_suffix(".R"), directory], check=True)
        models, correlations = (pd.read_csv(directory / f"{stem}.csv") for stem in ("models", "correlations"))

    anovas = pd.concat(compare_anova(*case, models[models["case"] == case[0]]) for case in cases)
    print(anovas.to_string(index=False, float_format="{:.4g}".format))
    log_bfs = [compute_correlation_log_bf(pair["x"].corr(pair["y"]), len(pair)) for pair in pairs]
    max_difference = np.abs(correlations["log_bf"].to_numpy() - log_bfs).max()
    print(f"{len(pairs)} correlations: the largest difference in log Bayes factor is {max_difference:.2g}")
    passed = (anovas["z"].abs() < MAX_Z_SCORE).all() and max_difference < CORRELATION_TOLERANCE
    print("Passed" if passed else "FAILED")
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
