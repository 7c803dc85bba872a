"""The error analysis: Figure 2 and Tables 1, 2, A3 and A4."""

from functools import partial

import numpy as np
import pandas as pd

from trialwise.report.figures import PALETTE
from trialwise.report.formatting import format_number
from trialwise.report.sections import Section, build_data_section
from trialwise.reproduction.papers.common import build_comparison_table, plot_cell_means
from trialwise.reproduction.papers.steinke2020 import design
from trialwise.stats.bayes_factors import format_bayes_factor
from trialwise.study.clinical import compute_participant_means, summarize_cells
from trialwise.study.statistics import run_score_anovas
from trialwise.study.summary import compute_unit_scores
from trialwise.workflows.estimation.fit import Fit

ERROR_RATE_LABELS = {"perseveration": "Perseveration errors", "set_loss": "Set-loss errors"}
_FACTOR_LABELS = {
    "error_type": "Error type",
    "group": "Disease",
    "medication": "Medication",
    "session": "Session",
}
_SUMMARY_COLUMNS = ["n", "mean", "lower", "upper"]


def compute_error_rates(fit: Fit) -> pd.DataFrame:
    return compute_unit_scores(fit.study)[list(ERROR_RATE_LABELS)]


def build_anova_tables(fit: Fit) -> dict[str, Section]:
    """Build the three ANOVA tables, by their number in the paper."""
    published = design.load_published_table("anova", "table", "analysis", "effect", "p_inclusion")
    slopes = "with random slopes" if fit.config.anova.random_slopes else "without random slopes"
    rates, sections = compute_error_rates(fit), {}
    for number, rows in published.groupby("table"):
        analysis = rows["analysis"].iloc[0]
        anova, messages = run_score_anovas(fit.study, rates, fit.config.anova, [analysis])
        anova = anova[["effect", "n", "p_inclusion_data", "bf_inclusion", "error"]]
        rows = rows.drop(columns="table").merge(anova.astype({"effect": "str"}), how="left")
        terms, probabilities = (effect.split(":") for effect in rows["effect"]), rows["p_inclusion_data"]
        columns = {
            "Effect": [" x ".join(_FACTOR_LABELS[factor] for factor in term) for term in terms],
            "p(incl.)": rows["p_inclusion"],
            "p(incl. | data)\nours": [">0.999" if p > 0.999 else format_number(p) for p in probabilities],
            "p(incl. | data)\npublished": rows["published_p_inclusion_data"],
            "BF inclusion\nours (error)": [
                "" if pd.isna(bf) else f"{format_bayes_factor(bf)} ({error:.1%})"
                for bf, error in rows[["bf_inclusion", "error"]].to_numpy()
            ],
            "BF inclusion\npublished": rows["published_bf_inclusion"],
        }
        sample_size = "" if rows["n"].isna().all() else f" of {rows['n'].max():.0f} participants"
        title = f"Effects of error type and {_FACTOR_LABELS[analysis].lower()} on error rates"
        note = " ".join([f"A Bayesian repeated-measures ANOVA{sample_size}, {slopes}.", *messages])
        table = build_comparison_table(columns)
        sections[str(number)] = build_data_section(f"Table {number}", title, note, rows, table)
    return sections


def build_table_a3(fit: Fit) -> Section:
    first_session = design.FactorLevels.from_plan(fit.plan).first_session
    rates = compute_participant_means(fit.study, compute_error_rates(fit), ["session"])
    sessions = np.where(rates.index.get_level_values("session") == first_session, "1", "2")
    means = summarize_cells(rates, pd.DataFrame({"session": sessions})).rename(columns={"quantity": "score"})
    means = means.assign(lower=means["mean"] - 1.96 * means["se"], upper=means["mean"] + 1.96 * means["se"])
    published = design.load_published_table("error-rates", "score", "session")
    rows = published.merge(means[["score", "session", *_SUMMARY_COLUMNS]])
    labels = {"Error type": rows["score"].map(ERROR_RATE_LABELS), "Session": rows["session"]}
    table = build_comparison_table(labels | design.format_interval_columns(rows, "mean", "lower", "upper"), 2)
    note = (
        "Means, with the paper's intervals of 1.96 standard errors. They are narrower than the 95% t "
        "intervals of Figure 2 and `trialwise behavior`."
    )
    return build_data_section("Table A3", "Error rates in each session", note, rows, table)


def build_figure_2(fit: Fit) -> Section:
    levels = design.FactorLevels.from_plan(fit.plan)
    rates = compute_participant_means(fit.study, compute_error_rates(fit), ["group", "medication"])
    states, labels = levels.get_state_indices(rates.index.to_frame()), levels.state_labels
    rows = summarize_cells(rates, pd.DataFrame({"state": states}))
    rows = rows.assign(cell=np.array(labels)[rows["state"]], score=rows["quantity"])
    rates, axis_label = rates.rename(columns=ERROR_RATE_LABELS), "Conditional error probability"
    plot = partial(plot_cell_means, fit, rates, states, labels, PALETTE[: len(labels)], axis_label)
    title = "Error rates by group and medication"
    note = "Only ours are drawn: the paper prints no numbers for this figure."
    return build_data_section("Figure 2", title, note, rows[["cell", "score", *_SUMMARY_COLUMNS]], plot=plot)
