"""Explorer status and its predictors."""

from functools import partial
from itertools import product

import numpy as np
import pandas as pd

from trialwise.report.figures import PALETTE
from trialwise.report.formatting import DisplayTable
from trialwise.report.sections import Section, build_data_section
from trialwise.reproduction.papers.common import plot_cell_means
from trialwise.reproduction.papers.culbreth2023 import participant_data, tables
from trialwise.reproduction.papers.culbreth2023.participant_data import ParticipantData
from trialwise.stats.regression import fit_regression, format_regression_formula
from trialwise.study.clinical import summarize_cells


def build_explorer_table(participants: ParticipantData) -> Section:
    """Export each participant's status, and display each group's counts."""
    fit, labels = participants.fit, participants.group_labels
    threshold, records = fit.config.thresholds["epsilon"], []
    rows = participants.values[["epsilon"]].assign(
        explorer=participants.is_explorer.astype("boolean"),
        threshold=threshold,
        p_explorer=participants.values["p_explorer"],
        converged=fit.converged,
    )
    rows.insert(0, "group", participants.roles.map(labels))
    draws_by_role = participants.split_by_role(participant_data.classify_explorer_draws(fit))
    for role, subset in participants.split_by_role(rows).items():
        counts = draws_by_role[role].sum()
        median, lower, upper = np.quantile(counts, [0.5, 0.025, 0.975], method="inverted_cdf")
        observed = f"{subset['explorer'].sum()} of {subset['explorer'].count()}"
        records.append((labels[role], observed, f"{median} [{lower}, {upper}] of {len(subset)}"))
    headers = ["Group", "Least squares\nepsilon > 0", f"Hierarchical, median [95%]\nepsilon > {threshold:g}"]
    note = (
        "The paper's explorer has a least-squares epsilon above 0, which noise alone gives about half of the "
        f"time. The hierarchical fit gives the probability that epsilon exceeds {threshold:g} ms, a size set "
        "under `[thresholds]` in the config. The CSV file has both for each participant."
    )
    if participants.predictors.columns.empty:
        note += " No column of a participants table is named as IQ: list any in `clinical.predictors`."
    if participants.imaging.columns.empty:
        note += " No imaging measure is named: list any in `clinical.imaging`."
    table = DisplayTable("The number of explorers", pd.DataFrame(records, columns=headers))
    return build_data_section("Explorers", "Who explores", note, rows.reset_index(), table)


def build_table_s6(participants: ParticipantData) -> Section | None:
    predictors, imaging = participants.predictors, participants.imaging
    measures, has_group = predictors.join(imaging), participants.has_two_groups
    # Each entry has a model's measures, and whether they interact with group.
    specs: list[tuple[list[str], bool]] = [([], False)] if has_group else []
    specs += [([name], True) for name in measures.columns]
    specs += [(list(pair), False) for pair in product(predictors.columns, imaging.columns)]
    fit_model = partial(fit_regression, participants.is_explorer, logistic=True)
    models = {
        format_regression_formula("explorer", names, has_group, has_interactions): fit_model(
            measures[names], participants.is_patient, has_interactions=has_interactions
        )
        for names, has_interactions in specs
    }
    note = (
        "Logistic regressions of least-squares explorer status. Estimates are log odds, and the statistic is "
        "z for a term and chi-squared for the whole model."
    )
    return tables.build_regression_table(participants, "Table S6", "What predicts exploring", note, models)


def build_figure_4(participants: ParticipantData) -> Section | None:
    is_explorer = participants.is_explorer.dropna()
    measures = participants.predictors.join(participants.imaging).loc[is_explorer.index]
    if measures.empty:
        return None
    groups = participants.group_labels.values()
    labels = [f"{group}, {status}" for group in groups for status in ("non-explorers", "explorers")]
    colors = [PALETTE[index // 2] for index in range(len(labels))]
    is_patient = participants.roles[is_explorer.index] == "patients"
    cell_indices = 2 * is_patient.to_numpy(dtype=int) + is_explorer.to_numpy(dtype=int)
    rows = summarize_cells(measures, pd.DataFrame({"cell": cell_indices}))
    rows = rows.assign(cell=np.array(labels)[rows["cell"]], measure=rows["quantity"])
    rows = rows[["cell", "measure", "n", "mean", "lower", "upper"]]
    title, note = "Explorers and non-explorers", "By least-squares status. Only ours are drawn."
    plot = partial(plot_cell_means, participants.fit, measures, cell_indices, labels, colors, "The measure")
    return build_data_section("Figure 4", title, note, rows, plot=plot)
