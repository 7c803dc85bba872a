"""The findings and report sections of a recovery. ``tables`` maps each CSV stem to one model's rows."""

from collections.abc import Mapping
from functools import partial

import numpy as np
import pandas as pd

from trialwise.base.text import format_list
from trialwise.report.formatting import DisplayTable, format_number, pivot_wide
from trialwise.report.sections import Paragraph, Plot, Section
from trialwise.stats.proportions import format_percent_interval
from trialwise.workflows.experiments.replicate_fit import EFFECT_LABEL_COLUMNS, format_effect_names
from trialwise.workflows.experiments.result import ExperimentStatus
from trialwise.workflows.recovery import metrics, plots

# Errors with at least this absolute correlation are reported as a trade-off.
CORRELATION_THRESHOLD = 0.3
_MIN_SIZE_DESCRIPTION = (
    f"at least {metrics.MIN_RECOVERY_REPLICATES} replicates of at least "
    f"{metrics.MIN_RECOVERY_PARTICIPANTS} participants"
)

type Tables = Mapping[str, pd.DataFrame]


def describe_model_selection(confusion: pd.DataFrame) -> list[str]:
    messages = []
    for model, rows in confusion.groupby("model", sort=False):
        choices = rows[["chosen", "count"]].to_numpy()
        counts = ", ".join(f"{name} in {count}" for name, count in choices if count)
        messages.append(f"Of {rows['n'].iloc[0]} studies simulated by {model}, the choice was {counts}.")
    return messages


def describe_parameter_recovery(tables: Tables) -> list[str]:
    individuals = tables["individuals"]
    clauses = "; ".join(
        f"{adverb} for {format_list(names, len(names))}"
        for quality, adverb in {"good": "well", "fair": "fairly", "poor": "poorly"}.items()
        if (names := list(individuals.loc[individuals["quality"] == quality, "parameter"]))
    )
    summary = f"Participants' values are recovered {clauses}." if clauses else "The true values do not vary."
    messages = [summary]
    if "trade_offs" in tables:
        rows = tables["trade_offs"][["first", "second", "correlation"]].to_numpy()
        if pairs := [f"{x} with {y} ({r:.2f})" for x, y, r in rows if abs(r) >= CORRELATION_THRESHOLD]:
            messages.append(f"These trade off: {format_list(pairs, 4)}.")
    if "effects" in tables:
        messages.append(_describe_effects(tables["effects"]))
    return messages


def _describe_effects(effects: pd.DataFrame) -> str:
    if (effects["verdict"] == metrics.VERDICT_TOO_FEW).all():
        return (
            f"Classifying an effect as recovered takes {_MIN_SIZE_DESCRIPTION}. The credible intervals "
            f"covered {effects['coverage'].mean():.0%} of the true effects."
        )
    failures = effects[effects["verdict"] != metrics.VERDICT_RECOVERED]
    summary = f"Of {len(effects)} effects, {len(effects) - len(failures)} are recovered."
    labels = list(map("{} ({})".format, format_effect_names(failures), failures["verdict"]))
    if len(labels) > 3:
        labels[3:] = ["and others"]
    return f"{summary} Not recovered: {'; '.join(labels)}." if labels else summary


def _format_significant_digits(value: float) -> str:
    """Format with significant figures, since parameters differ in scale by orders of magnitude."""
    if pd.isna(value):
        return ""
    return f"{value:.0f}" if abs(value) >= 100 else f"{value:z.{3 if abs(value) >= 0.1 else 2}g}"


def _format_percent(value: float) -> str:
    return "" if pd.isna(value) else f"{value:.0%}"


def _format_bias(rows: pd.DataFrame) -> list[str]:
    texts = rows[["bias", "bias_se"]].map(_format_significant_digits).to_numpy()
    return [f"{bias}\n(SE {se})" for bias, se in texts]


def build_model_section(
    confusion: pd.DataFrame, choices: pd.DataFrame, status: ExperimentStatus, is_hierarchical: bool
) -> Section:
    names = list(confusion["chosen"].unique())
    labels = confusion[["model"]].rename(columns={"model": "simulated by"})
    intervals = (format_percent_interval(*row) for row in confusion[["share", "lower", "upper"]].to_numpy())
    study_cells = pivot_wide(labels, intervals, names)
    participant_cells = pivot_wide(labels, map(_format_percent, confusion["individual_share"]), names)
    criterion = "Each study favors the model with the lowest sum of BIC."
    if is_hierarchical:
        unreliable_count = choices["unreliable"].sum() / len(names[:-1])
        unreliable_rate = unreliable_count / (unreliable_count + choices["best_for"].sum())
        criterion = (
            "Each study favors the model that best predicts held-out participants, as in `compare`. The "
            f"importance weights were unreliable for {unreliable_rate:.1%} of the participants. A study is "
            "undecided if excluding those would change its choice."
        )
    caveat = "A richer model can be distinguished from a simpler one only if its added parameters matter."
    blocks = (
        Paragraph(f"{criterion} {caveat}"),
        Plot(partial(plots.plot_confusion_matrix, status, confusion), "Model recovery"),
        DisplayTable("Studies that favor each model", study_cells, note="With 95% Monte Carlo intervals."),
        DisplayTable("Participants whom each model fits best", participant_cells.iloc[:, :-1]),
    )
    return Section("Model recovery", blocks, show_in_terminal=True)


def build_parameter_sections(tables: Tables, status: ExperimentStatus, title_suffix: str) -> list[Section]:
    sections = [_build_individual_section(tables, status, f"Participants' values{title_suffix}")]
    if "trade_offs" in tables:
        sections.append(_build_trade_off_section(tables, status, f"Trade-offs{title_suffix}"))
    if "effects" in tables:
        sections.append(_build_effect_section(tables, status, f"Effects{title_suffix}"))
    if "groups" in tables:
        sections.append(_build_group_section(tables["groups"], f"Group medians{title_suffix}"))
    return sections


def _build_individual_section(tables: Tables, status: ExperimentStatus, title: str) -> Section:
    rows = tables["individuals"]
    columns = {
        "recovery": rows["quality"],
        "rank r": rows["rank_correlation"].apply(format_number, decimals=2),
        "true SD": rows["true_sd"].map(_format_significant_digits),
        "RMSE": rows["rmse"].map(_format_significant_digits),
    }
    cells = rows[["parameter"]].assign(**columns, bias=_format_bias(rows))
    text = "Each point is one participant's session or block in one simulated study."
    # Only hierarchical fits have groups and credible intervals.
    if "groups" in tables:
        cells["95% coverage"] = rows["coverage"].map(_format_percent)
        text += " The estimate is the posterior median, which shrinks toward the group's if data are weak."
    note = (
        f"Rank r is the mean within a study. Recovery is good from {metrics.MIN_GOOD_CORRELATION}, and fair "
        f"from {metrics.MIN_FAIR_CORRELATION}. It depends on how much participants truly differ, simulated "
        "effects included. Bias is estimate minus truth, with its standard error. All use the natural scale."
    )
    table = DisplayTable(title, cells, 2, note, np.flatnonzero(rows["quality"] == "poor").tolist())
    plot = Plot(partial(plots.plot_individuals, status, tables["estimates"], rows), title)
    return Section(title, [Paragraph(text), plot, table], show_in_terminal=True)


def _build_trade_off_section(tables: Tables, status: ExperimentStatus, title: str) -> Section:
    text = (
        "The rank correlation of two parameters' errors. If it is negative, overestimating one comes with "
        "underestimating the other. If it is positive, the errors have the same sign. From an absolute "
        f"value of {CORRELATION_THRESHOLD}, interpret the two jointly."
    )
    names = list(tables["individuals"]["parameter"])
    plot = Plot(partial(plots.plot_error_correlations, status, tables["trade_offs"], names), title)
    return Section(title, [Paragraph(text), plot])


def _build_effect_section(tables: Tables, status: ExperimentStatus, title: str) -> Section:
    rows = tables["effects"]
    cells = rows[EFFECT_LABEL_COLUMNS].assign(
        truth=[format_number(value, 2) for value in rows["truth"]],
        bias=[f"{bias:z.2f}\n(SE {se:.2f})" for bias, se in rows[["bias", "bias_se"]].to_numpy()],
        coverage=rows["coverage"].map(_format_percent),
        width=rows["width"].map("{:.2f}".format),
        **{"excludes 0": rows["excludes_zero"].map(_format_percent)},
        verdict=rows["verdict"],
    )
    text = (
        f"An effect is recovered if, over {_MIN_SIZE_DESCRIPTION}, its 95% credible intervals cover the "
        f"truth at a rate consistent with 95%, and are under {metrics.MAX_RELATIVE_WIDTH:.2f} of the prior's "
        f"width. Up to 1 effect in {1 / metrics.COVERAGE_ALPHA:.0f} misses that coverage by chance. Being "
        "recovered is not being detected: `trialwise power` measures that."
    )
    failed_rows = np.flatnonzero(~rows["verdict"].isin((metrics.VERDICT_RECOVERED, metrics.VERDICT_TOO_FEW)))
    table = DisplayTable(f"{title}, on the link scale", cells, 4, highlighted_rows=failed_rows.tolist())
    plot = Plot(partial(plots.plot_effects, status, tables["effect_estimates"]), title)
    return Section(title, [Paragraph(text), plot, table])


def _build_group_section(groups: pd.DataFrame, title: str) -> Section:
    rows = groups.iloc[np.argsort(pd.factorize(groups["parameter"])[0], kind="stable")]
    cells = rows[["parameter", "cell"]].assign(
        truth=rows["truth"].map(_format_significant_digits),
        bias=_format_bias(rows),
        coverage=rows["coverage"].map(_format_percent),
    )
    text = "The value of each design cell's median participant, on the natural scale."
    return Section(title, [Paragraph(text), DisplayTable(title, cells, label_column_count=2)])
