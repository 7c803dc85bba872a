import numpy as np
import pandas as pd
import pytest

import trialwise
from trialwise.reproduction.papers.vigneswaran2024.claims import evaluate_claims
from trialwise.workflows.circuit.comparisons import compare_conditions
from trialwise.workflows.circuit.tasks import TASKS_BY_KIND, get_task_name


def evaluate_synthetic_scores(matches_claims):
    """Evaluate scores that have every claimed pattern, or in which each one is reversed or absent."""
    sign, runs, sweeps = (1 if matches_claims else -1), [], []
    jitter = 1e-4 * np.linspace(-1, 1, 10)
    for kind, task in TASKS_BY_KIND.items():
        is_unimpaired = matches_claims and kind in ("digit-span", "direct", "1ax2by")
        for index, variant in enumerate(task.variants):
            for condition, severity in {"control": 0, "pd-off": 2, "pd-on": 1}.items():
                deficit = 0 if is_unimpaired else sign * 0.02 * severity
                deficit += 0.03 * index if matches_claims else 0
                accuracy = (0.995 if matches_claims else 0.895) - deficit + jitter
                columns = {"task": get_task_name(kind), "variant": variant, "condition": condition}
                columns |= {"accuracy": accuracy, "target_accuracy": accuracy, "seed": range(10)}
                columns["response_time"] = 2 + 10 * deficit + jitter
                if kind == "digit-span":
                    columns["span"] = (8 if matches_claims else 4 + severity) + jitter
                runs.append(pd.DataFrame(columns))
    for sweep in ("lateral", "threshold", "cap"):
        for value in (0.05, 1, 2):
            measures = {"stn_noise": -sign * value, "response_time": sign * value}
            measures["accuracy"] = 0.6 + (0.1 * value if matches_claims else 0) + jitter
            sweeps.append(pd.DataFrame({"sweep": sweep, "value": value, "in_training": True} | measures))
    runs = pd.concat(runs, ignore_index=True)
    return evaluate_claims(runs, compare_conditions(runs), pd.concat(sweeps), 0.05)


@pytest.mark.parametrize("matches_claims", [True, False])
def test_every_claim_can_appear_and_can_fail(matches_claims):
    claims = evaluate_synthetic_scores(matches_claims)
    assert len(claims) == 16
    assert claims.loc[claims["appears"] != matches_claims, "claim"].tolist() == []


def test_a_study_is_rejected(tmp_path):
    with pytest.raises(trialwise.InputError, match="reads no study"):
        trialwise.reproduce("vigneswaran2024", data=tmp_path / "study.csv", out=tmp_path / "out")
    assert list(tmp_path.iterdir()) == []
