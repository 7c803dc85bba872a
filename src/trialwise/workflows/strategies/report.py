"""The sections and messages of a strategy analysis."""

from collections.abc import Iterable, Mapping, Sequence
from functools import partial

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from trialwise.base.text import format_list
from trialwise.families.category.models import COMPETITION, COOPERATION
from trialwise.families.category.plots import plot_decision_bounds
from trialwise.plots.model_specific import MAX_BOUND_PANELS
from trialwise.report import figures
from trialwise.report.formatting import DisplayTable, format_estimates, format_number, format_p_value
from trialwise.report.sections import (
    SIMULATED_DATA_CALLOUT,
    BulletList,
    Callout,
    Paragraph,
    Section,
    build_data_section,
    build_terminal_section,
)
from trialwise.spec.config import Config
from trialwise.study.indexing import format_unit_label
from trialwise.study.study import Study
from trialwise.study.summary import summarize_study
from trialwise.workflows.strategies.tables import CHI_SQUARED_COMPARISONS, is_in_last_block

type StrategyTables = Mapping[str, pd.DataFrame]

_AXIS_LABELS = {"rule_weight": "Rule weight", "accuracy": "Accuracy"}
# A block is too short if it has no more responses than the largest model has parameters.
_SHORT_BLOCK_THRESHOLD = 11
# A log-likelihood within this of zero counts as a perfect fit.
_PERFECT_FIT_TOLERANCE = 0.05


def select_last_block(study: Study, table: pd.DataFrame) -> pd.DataFrame:
    return table[table["block"] == study.unit_labels["block"].max()] if "block" in table else table


def _pivot_cells(table: pd.DataFrame, pivot_column: str, texts: Iterable[str]) -> pd.DataFrame:
    """Arrange ``texts`` with a row per design cell and a column per value of ``pivot_column``."""
    labels = figures.format_cell_labels(table.drop(columns=pivot_column))
    rows = pd.DataFrame({"Group": labels, "header": table[pivot_column].array, "text": list(texts)})
    cells = rows.pivot(index="Group", columns="header", values="text")
    return cells.reindex(index=rows["Group"].unique(), columns=list(rows["header"].unique())).reset_index()


def plot_block_means(study: Study, means: pd.DataFrame) -> Figure:
    titles = {name: title for name, title in _AXIS_LABELS.items() if (means["quantity"] == name).any()}
    figure, axes = figures.create_figure(list(titles.values()), "Block", study, panel_height=2.0)
    blocks = pd.Index(study.unit_labels["block"].cat.categories if "block" in means else ["all"])
    labels = pd.Series(figures.format_cell_labels(means.drop(columns="block", errors="ignore")), means.index)
    styles = {
        label: figures.get_line_style(figures.PALETTE[index % len(figures.PALETTE)], 1.3)
        for index, label in enumerate(labels.unique())
    }
    for panel, name in zip(axes, titles, strict=True):
        for index, (label, style) in enumerate(styles.items()):
            rows = means[(means["quantity"] == name) & (labels == label)]
            offset = 0.2 * ((index + 0.5) / len(styles) - 0.5)
            x = blocks.get_indexer(pd.Index(rows.get("block", blocks))) + offset
            panel.errorbar(x, rows["mean"], rows["se"].fillna(0), marker="o", markersize=3.5, **style)
        panel.set_xticks(range(len(blocks)), list(map(figures.replace_unprintable, blocks)), parse_math=False)
    figures.add_legend(figure, list(styles.items())[: len(figures.PALETTE)])
    return figure


def format_mean_and_se(mean: float, se: float, decimals: int = 2) -> str:
    return f"{format_number(mean, decimals)} ({format_number(se, 2)})".removesuffix(" ()")


def _format_numbers(values: Iterable[float], decimals: int = 2) -> list[str]:
    return [format_number(value, decimals) for value in values]


def _format_p_or_error(table: pd.DataFrame) -> list[str]:
    return [error or format_p_value(p) for p, error in table[["p", "problem"]].to_numpy()]


def format_weight_table(means: pd.DataFrame) -> DisplayTable | None:
    if (rows := means[means["quantity"] == "rule_weight"]).empty:
        return None
    rows = rows if "block" in rows else rows.assign(block="all")
    cells = _pivot_cells(rows, "block", map(format_mean_and_se, rows["mean"], rows["se"]))
    return DisplayTable("Rule weight in each block: mean (SE)", cells)


def format_decline_table(steps: pd.DataFrame) -> pd.DataFrame:
    columns = {
        "Term entered": steps["term"],
        "n": steps["n"],
        "r alone": _format_numbers(steps["r"]),
        "R-squared": _format_numbers(steps["r_squared"]),
        "Gain": _format_numbers(steps["gain"]),
        "Gain over\naccuracy alone": _format_numbers(steps["gain_over_accuracy"]),
        "p of the gain": _format_p_or_error(steps),
    }
    return pd.DataFrame(columns)


def _build_counts_section(counts: pd.DataFrame) -> Section:
    keys = list(counts.columns.drop(["strategy", "count", "n"]))
    rows = counts.groupby(keys, sort=False, observed=True, dropna=False)["count"].sum().reset_index()
    note = "The number of participants whose lowest BIC is of each kind. counts.csv lists each model."
    cells = _pivot_cells(rows, "kind", rows["count"].astype(str))
    table = DisplayTable("Participants by the kind of their best model", cells)
    return build_data_section("Strategies", "Best strategies", note, counts, table, show_in_terminal=True)


def _build_comparisons_section(rows: pd.DataFrame) -> Section:
    texts = [f"{count} of {total}" for count, total in rows[["count", "n"]].to_numpy()]
    note = (
        "A model beats one nested in it if G-squared has a bootstrap p < 0.05. The two versions of COVIS are "
        "compared by likelihood. tests.csv has every test."
    )
    table = DisplayTable("Participants for whom each holds", _pivot_cells(rows, "comparison", texts))
    return build_data_section("Comparisons", "Comparisons of models", note, rows, table)


def _build_blocks_section(study: Study, means: pd.DataFrame) -> Section:
    title, plot = "Rule weight and accuracy by block", partial(plot_block_means, study, means)
    note = f"Means with their standard errors. The weight is that of {COOPERATION}."
    return build_data_section("Blocks", title, note, means, format_weight_table(means), plot, True)


def _build_groups_section(tests: pd.DataFrame) -> Section:
    columns = {
        "Groups": tests["first"].astype(str) + " - " + tests["second"].astype(str),
        "Quantity": tests["quantity"],
        "Difference [95%]": format_estimates(tests, 2, " ", "estimate"),
        "t": _format_numbers(tests["t"]),
        "df": _format_numbers(tests["df"], 0),
        "p": [format_p_value(p) for p in tests["p"]],
    }
    note = "Student's t tests in the last block, unadjusted for multiplicity. group_tests.csv has all blocks."
    table = DisplayTable("t tests", pd.DataFrame(columns), 2)
    return build_data_section("Groups", "Differences between groups", note, tests, table)


def _build_accuracy_section(rows: pd.DataFrame) -> Section:
    columns = {
        "Group": rows["group"],
        "Term": rows["term"],
        "n": rows["n"],
        "Slope [95%]": format_estimates(rows, 4, " ", "estimate"),
        "R-squared": _format_numbers(rows["r_squared"]),
        "p": _format_p_or_error(rows),
    }
    note = (
        "Last-block accuracy on the optimal model's negative log-likelihood, which the paper takes for poor "
        "learning of the rule, and on the quadratic model's criterial noise, for its variable application. "
        "All three come from the same responses, so a high R-squared is to be expected."
    )
    table = DisplayTable("Regressions", pd.DataFrame(columns), 2)
    return build_data_section("Accuracy", "What predicts accuracy", note, rows, table)


def _build_decline_section(steps: pd.DataFrame) -> Section:
    note = (
        f"`{steps['outcome'].iloc[0]}` on the last block's values and any covariates, entered in this "
        "order and adjusted for group."
    )
    table = DisplayTable("Steps", format_decline_table(steps))
    return build_data_section("Decline", "What predicts the outcome", note, steps, table)


def _build_bounds_section(study: Study, bounds: pd.DataFrame) -> Section:
    units = np.flatnonzero(is_in_last_block(study))[:MAX_BOUND_PANELS].tolist()
    note = "The last block, with each participant's best model. decision_bounds.pdf shows every block."
    plot = partial(plot_decision_bounds, study, bounds[bounds["best"]], units)
    return build_data_section("Bounds", "Responses and fitted bounds", note, bounds, plot=plot)


def build_sections(study: Study, tables: StrategyTables, notes: Sequence[str]) -> list[Section]:
    method = f"Every model was fitted to every {study.family.unit} by maximum likelihood."
    verdict = Callout(describe_fit_quality(tables), "warning", "verdict")
    callouts = [SIMULATED_DATA_CALLOUT, verdict] if study.simulated else [verdict]
    header = Section("", [Paragraph(f"{summarize_study(study)} {method}", "lead"), *callouts])
    sections, comparisons = [header, _build_counts_section(tables["counts"])], tables["comparisons"]
    if len(comparisons := comparisons[~comparisons["comparison"].isin(CHI_SQUARED_COMPARISONS)]):
        sections.append(_build_comparisons_section(comparisons))
    sections.append(_build_blocks_section(study, tables["means"]))
    if len(tests := select_last_block(study, tables["group_tests"])):
        sections.append(_build_groups_section(tests))
    if tables["accuracy_regression"]["n"].any():
        sections.append(_build_accuracy_section(tables["accuracy_regression"]))
    if len(tables["decline_regression"]):
        sections.append(_build_decline_section(tables["decline_regression"]))
    sections.append(_build_bounds_section(study, tables["decision_bounds"]))
    notes_section = Section("Notes", [BulletList(notes)], label="Notes")
    return [*sections, notes_section, build_terminal_section(BulletList(verdict.messages))]


def describe_fit_quality(tables: StrategyTables) -> list[str]:
    messages, tests, fits = [], tables["tests"], tables["fits"]
    if missing_count := (tests["p"].isna() & tests["g_squared"].notna()).sum():
        messages.append(
            f"For {missing_count:,} of {len(tests):,} tests the chi-squared reference is not valid, so their "
            "`p` is blank. To get it, set `bootstrap = 199` under [strategies], and choose few blocks to "
            "keep the time down."
        )
    if len(mixtures := fits[fits["model"].isin([COOPERATION, COMPETITION])]):
        messages.append(
            f"A noise lies on a bound in {mixtures['on_bound'].str.contains('noise').sum()} of "
            f"{len(mixtures)} fits of static COVIS. Such fits draw sharp bounds around single responses, "
            "which inflates their likelihood and biases the rule weight. To compare groups, prefer a "
            "hierarchical fit."
        )
        if perfect_count := (mixtures["log_lik"] > -_PERFECT_FIT_TOLERANCE).sum():
            messages.append(
                f"In {perfect_count} of them every response is predicted with certainty. Many bounds and "
                "weights fit such a block equally well, so its weight means little."
            )
    if COMPETITION in set(fits["model"]):
        messages.append(
            "Competition's likelihood has many maxima, so another seed can change its fits. Repeat the "
            "analysis with one before you report them."
        )
    return messages or ["Every test has a valid p."]


def collect_warnings(study: Study, tables: StrategyTables, config: Config) -> list[str]:
    messages, fits = [], tables["fits"]
    if len(short_units := fits.index[fits["n"] <= _SHORT_BLOCK_THRESHOLD].unique()):
        names = format_list(format_unit_label(study.unit_labels.iloc[unit]) for unit in short_units)
        messages.append(
            f"These blocks have {_SHORT_BLOCK_THRESHOLD} responses or fewer, too few to tell strategies "
            f"apart: {names}."
        )
    if config.fixed or config.bounds:
        messages.append("[fixed] and [bounds] are ignored here. They apply to `trialwise estimate`.")
    if tables["decline_regression"].empty:
        messages.append(
            "There is no regression of decline. Name a column of the participants table as `outcome` under "
            "[clinical]."
        )
    if len(study.exclusions):
        messages.append(f"{study.exclusions['trials'].sum():,} trials were excluded: see exclusions.csv.")
    return messages
