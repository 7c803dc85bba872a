"""The model ranking and each participant's best model, from the pointwise elpd."""

import numpy as np
import pandas as pd
from scipy.special import softmax

from trialwise.base.arrays import Floats

# A participant's best model is clear if its predictive density is this multiple of the runner-up's.
MIN_PREDICTIVE_RATIO = 3
# A difference is clear beyond both limits. The standard error of a smaller one tends to be underestimated.
MIN_DIFFERENCE_SE_RATIO, MIN_ELPD_DIFFERENCE = 2, 4


def pivot_by_model(pointwise: pd.DataFrame, column: str) -> pd.DataFrame:
    """Pivot ``column`` to participants by models, both in order of first appearance."""
    table = pointwise.pivot(index="participant", columns="model", values=column)
    return table.reindex(index=pointwise["participant"].unique(), columns=pointwise["model"].unique())


def build_comparison_table(pointwise: pd.DataFrame) -> pd.DataFrame:
    """Rank the models, best first. An unreliable value suppresses its model's total and all ranks."""
    is_reliable = pivot_by_model(pointwise, "reliable")
    elpd, mcse = (pivot_by_model(pointwise, column).where(is_reliable) for column in ("elpd", "mcse"))
    total, is_ranked = elpd.sum(skipna=False), bool(is_reliable.all(axis=None))
    differences = elpd.sub(elpd[total.idxmax()], axis="index") if is_ranked else elpd * np.nan
    columns = {
        "elpd": total,
        "se": elpd.std(skipna=False) * np.sqrt(len(elpd)),
        "elpd_diff": differences.sum(skipna=False),
        "se_diff": differences.std(skipna=False) * np.sqrt(len(elpd)),
        "mcse": (mcse**2).sum(skipna=False) ** 0.5,
        "best_for": np.nan,
        "most_pareto_k": pivot_by_model(pointwise, "pareto_k").max(),
        "refitted": (pivot_by_model(pointwise, "method") == "refit").sum(),
        "unreliable": (~is_reliable).sum(),
    }
    table = pd.DataFrame(columns)
    if is_ranked:
        table["best_for"] = elpd.idxmax(axis="columns").value_counts().reindex(total.index, fill_value=0)
        table = table.sort_values("elpd", ascending=False, kind="stable")
    return table.rename_axis("model").reset_index()


def describe_ranking(ranking: pd.DataFrame) -> list[str]:
    """Describe the best model of a ranked comparison table, then each other model's difference from it."""
    best, *others = ranking.to_dict("records")
    messages = [f"{best['model']} has the highest elpd for held-out participants."]
    for row in others:
        difference = -row["elpd_diff"]
        is_clear = difference > max(MIN_DIFFERENCE_SE_RATIO * row["se_diff"], MIN_ELPD_DIFFERENCE)
        messages.append(
            f"{row['model']} {'predicts clearly worse' if is_clear else 'is not clearly worse'}: "
            f"its elpd is lower by {difference:.1f} (SE {row['se_diff']:.1f})."
        )
    return messages


def build_best_model_table(pointwise: pd.DataFrame) -> pd.DataFrame:
    """Find each participant's best model. The row is NaN if any of the participant's values is unreliable."""
    elpd = pivot_by_model(pointwise, "elpd")
    order = np.argsort(-elpd.to_numpy(), axis=1, kind="stable")

    def select_top_two(column: str) -> Floats:
        return np.take_along_axis(pivot_by_model(pointwise, column).to_numpy(), order[:, :2], axis=1)

    margin, mcse = -np.diff(select_top_two("elpd"))[:, 0], np.linalg.norm(select_top_two("mcse"), axis=1)
    columns = {
        "best": elpd.columns[order[:, 0]],
        "runner_up": elpd.columns[order[:, 1]],
        "margin": margin,
        "mcse": mcse,
        "probability": softmax(elpd.to_numpy(), axis=1).max(axis=1),
        "clear": pd.array(margin > np.maximum(np.log(MIN_PREDICTIVE_RATIO), 2 * mcse), dtype="boolean"),
    }
    table = pd.DataFrame(columns)
    labels = pointwise.drop_duplicates("participant").filter(["participant", "group"]).reset_index(drop=True)
    return labels.join(table[pivot_by_model(pointwise, "reliable").all(axis="columns").to_numpy()])
