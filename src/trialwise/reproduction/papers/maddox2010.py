"""Tables 1 to 3 and Application 2 of Maddox et al. (2010)."""

from functools import partial

import numpy as np
import pandas as pd
from scipy.stats import chi2_contingency

from trialwise.base.errors import InputError
from trialwise.base.text import format_list
from trialwise.families.category.models import COMPETITION, COOPERATION, MADDOX_CITATION
from trialwise.families.category.options import CooperationOptions
from trialwise.io.text import normalize_header
from trialwise.report.figures import format_cell_labels
from trialwise.report.formatting import DisplayTable, format_number, format_p_value
from trialwise.report.sections import Section, build_data_section
from trialwise.reproduction.analysis import Analysis, Paper
from trialwise.reproduction.papers.common import read_published
from trialwise.study.plan import Plan
from trialwise.workflows.context import RunContext
from trialwise.workflows.strategies import report, tables
from trialwise.workflows.strategies.api import analyze_strategies
from trialwise.workflows.strategies.result import StrategyResult

_QUANTITY_LABELS = {
    "people": "Participants",
    "accuracy": "Accuracy",
    "rule_weight": "Rule weight",
    "summed_noise": "Procedural noise, summed",
    "rule_noise": "Rule noise",
}


class MaddoxAnalysis(Analysis[StrategyResult]):
    paper = Paper("maddox2010", "Maddox et al. (2010)", MADDOX_CITATION)
    simulation_note = (
        "The study has the paper's groups and its mean rule weights in the last block. The categories, all "
        "other values and the cognitive decline are invented. The paper's Application 2 is a separate study "
        "of 17 patients, whereas here every participant has a decline."
    )

    def validate_plan(self, plan: Plan) -> None:
        required = {"optimal", "quadratic", COOPERATION, COMPETITION}
        if isinstance(plan.options, CooperationOptions):
            required.add(plan.options.rule)
        requested = plan.config.strategies and plan.config.strategies.models
        if requested and (missing := sorted(required - set(requested))):
            raise InputError(f"The paper's tables need {format_list(missing)}. Add to `strategies.models`.")

    def fit(self, plan: Plan, context: RunContext) -> StrategyResult:
        return analyze_strategies(plan.study, plan.config, context)

    def build_sections(self, fit: StrategyResult) -> list[Section]:
        builders = (_build_table_1, _build_test_table, _build_table_2, _build_table_3, _build_application_2)
        return [section for build_section in builders if (section := build_section(fit))]


def _normalize_group(label: str) -> str:
    """Map spellings such as "PD controls" and "pd-control" to one key."""
    return normalize_header(label).removesuffix("s")


def _select_last_block_cells(fit: StrategyResult, table_name: str) -> pd.DataFrame:
    rows = report.select_last_block(fit.study, fit.raw_tables[table_name])
    rows = rows.drop(columns="block", errors="ignore")
    return rows.assign(who=format_cell_labels(rows))


def _build_table_1(fit: StrategyResult) -> Section:
    means, counts = (_select_last_block_cells(fit, name) for name in ("means", "comparisons"))
    means = means.rename(columns={"mean": "value"})
    group_sizes = means[means["quantity"] == "accuracy"]
    group_sizes = group_sizes.assign(quantity="people", value=group_sizes["n"], se=np.nan)
    counts = counts.rename(columns={"comparison": "quantity", "count": "value"})
    reproduced = pd.concat([group_sizes, counts, means])[["who", "quantity", "value", "se"]]
    published = read_published("maddox2010", "table-1").astype({"value": float, "se": float})
    published = published.rename(columns={"value": "published_value", "se": "published_se"})
    published["group"] = published["group"].map(_normalize_group)
    rows = reproduced.assign(group=reproduced["who"].map(_normalize_group)).merge(published, "left")
    decimals = np.where(rows["quantity"].isin(means["quantity"]), 2, 0)
    reproduced_texts, published_texts = (
        map(report.format_mean_and_se, rows[f"{prefix}value"], rows[f"{prefix}se"], decimals)
        for prefix in ("", "published_")
    )
    texts = [
        f"{text}\npublished: {published_text}" if published_text else text
        for text, published_text in zip(reproduced_texts, published_texts, strict=True)
    ]
    cells = rows.assign(text=texts).pivot(index="quantity", columns="who", values="text")
    cells = cells.reindex(index=rows["quantity"].unique(), columns=rows["who"].unique())
    cells = cells.rename(index=lambda name: _QUANTITY_LABELS.get(name, name.capitalize()))
    note = (
        "Counts of participants, and means with their standard errors. Published values stand under groups "
        "that have the paper's names. Its noises are in other units, so compare only their order. Its tests "
        "of nested models take a chi-squared reference that is not valid, and may pass too often: set "
        "`bootstrap` under [strategies] for valid ones. strategies.html has the rest of the analysis."
    )
    table = DisplayTable("Ours, with the published values", cells.reset_index(names="Last block"))
    title, rows = "Static COVIS in the last block", rows.drop(columns="group")
    return build_data_section("Table 1", title, note, rows, table, show_in_terminal=True)


def compare_proportions(counts: pd.DataFrame) -> tuple[float, float]:
    """Return Pearson's chi-squared and p for two rows of ``count`` of ``n``, uncorrected as in the paper."""
    observed = np.column_stack([counts["count"], counts["n"] - counts["count"]])
    if len(observed) < 2 or not (observed.sum(axis=0).all() and observed.sum(axis=1).all()):
        return np.nan, np.nan
    test = chi2_contingency(observed, correction=False)
    return float(test.statistic), float(test.pvalue)


def _build_test_table(fit: StrategyResult) -> Section | None:
    published = read_published("maddox2010", "results").rename(columns={"result": "published_result"})
    by_groups = {frozenset(map(_normalize_group, name.split(" - "))): name for name in published["analysis"]}
    counts = _select_last_block_cells(fit, "comparisons")
    counts = counts[counts["comparison"] == tables.COOPERATION_BY_CHI_SQUARED]
    t_tests, records = report.select_last_block(fit.study, fit.raw_tables["group_tests"]), []
    for _, pair_tests in t_tests.groupby(["first", "second"], sort=False):
        groups = list(pair_tests[["first", "second"]].iloc[0])
        analysis = by_groups.get(frozenset(map(_normalize_group, groups)), "")
        # The paper subtracts controls from patients.
        is_reversed = analysis and _normalize_group(groups[0]) != _normalize_group(analysis.split(" - ")[0])
        sign = -1 if is_reversed else 1
        labels = (analysis, " - ".join(groups[::sign]))
        for test in pair_tests.to_dict("records"):
            records.append((*labels, "t", test["quantity"], sign * test["t"], test["df"], test["p"]))
        statistic, p = compare_proportions(counts[counts["who"].isin(groups)])
        records.append((*labels, "chi-squared", tables.COOPERATION_BY_CHI_SQUARED, statistic, 1, p))
    if not records:
        return None
    rows = pd.DataFrame(records, columns=["analysis", "groups", "test", "quantity", "statistic", "df", "p"])
    rows = rows.merge(published, "left")
    is_published = rows.pop("analysis") != ""
    rows = rows[is_published] if is_published.any() else rows
    columns = {
        "Groups": rows["groups"],
        "Quantity": rows["quantity"].map(_QUANTITY_LABELS).fillna("Cooperation beats single systems"),
        "Ours": [
            "" if pd.isna(value) else f"{test}({df:g}) = {format_number(value, 2)}"
            for test, df, value in rows[["test", "df", "statistic"]].to_numpy()
        ],
        "p\nours": rows["p"].map(format_p_value),
        "Published": rows["published_result"],
    }
    note = "The last block, unadjusted for multiplicity. An F with one degree of freedom is the square of t."
    table = DisplayTable("Tests", pd.DataFrame(columns), 2)
    return build_data_section("Tests", "Patients against controls", note, rows, table)


def _build_table_2(fit: StrategyResult) -> Section:
    fits, is_last = fit.raw_tables["fits"], tables.is_in_last_block(fit.study)
    cooperation, competition = (
        -fits.loc[fits["model"] == name, "log_lik"][is_last] for name in (COOPERATION, COMPETITION)
    )
    rows = fit.study.unit_labels[is_last].assign(cooperation=cooperation, competition=competition)
    cells = tables.get_design_cells(fit.study)[is_last].drop(columns="block", errors="ignore")
    columns = {
        "Participant": rows["participant"],
        "Group": format_cell_labels(cells),
        "Cooperation": [format_number(value) for value in cooperation],
        "Competition": [format_number(value) for value in competition],
    }
    note = (
        "Negative log-likelihoods in the last block, so lower is better. Rows in which cooperation is "
        "lower are shaded. Ours alone: the published values were not available."
    )
    highlighted = np.flatnonzero(cooperation < competition - tables.TIE_TOLERANCE).tolist()
    table = DisplayTable("Each participant's fits", pd.DataFrame(columns), 2, highlighted_rows=highlighted)
    return build_data_section("Table 2", "Cooperation against competition", note, rows, table)


def _build_table_3(fit: StrategyResult) -> Section:
    means = fit.raw_tables["means"]
    note = (
        "Means with their standard errors. Ours alone: the published values were not available. The paper "
        "says that the patients' weights stay high, and that the controls' decline."
    )
    table, plot = report.format_weight_table(means), partial(report.plot_block_means, fit.study, means)
    weights = means[means["quantity"] == "rule_weight"]
    return build_data_section("Table 3", "The rule weight by block", note, weights, table, plot)


def _build_application_2(fit: StrategyResult) -> Section | None:
    if (steps := fit.raw_tables["decline_regression"]).empty:
        return None
    published = read_published("maddox2010", "results").query("analysis == 'decline'")
    rows = steps.assign(published_result=steps["term"].map(published.set_index("quantity")["result"]))
    note = (
        f"`{steps['outcome'].iloc[0]}` on last-block accuracy, then the rule weight, then any covariates, "
        "adjusted for group. The paper predicts the decline on the Mattis Dementia Rating Scale over 1.6 "
        "years, in 17 patients."
    )
    cells = report.format_decline_table(steps).assign(Published=rows["published_result"])
    title, table = "Predicting cognitive decline", DisplayTable("Steps", cells)
    return build_data_section("Application 2", title, note, rows, table, show_in_terminal=True)
