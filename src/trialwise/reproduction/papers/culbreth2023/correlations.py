"""Correlations among scores, estimates, and clinical and imaging measures."""

from dataclasses import replace

import pandas as pd
from matplotlib.figure import Figure

from trialwise.report.figures import PALETTE, add_legend, create_figure, get_marker_style
from trialwise.report.formatting import format_estimates
from trialwise.report.sections import Section, build_data_section
from trialwise.reproduction.papers.culbreth2023 import tables
from trialwise.reproduction.papers.culbreth2023.participant_data import ParticipantData
from trialwise.stats.classical_tests import run_one_sample_t_test, run_two_sample_t_test
from trialwise.stats.regression import fit_regression, format_regression_formula

_MAX_PANELS = 8
_SHRINKAGE_NOTE = "Hierarchical estimates shrink toward their group, so their p values overstate certainty."


def build_figure_3(participants: ParticipantData) -> Section | None:
    role, group = list(participants.group_labels.items())[-1]
    measures = participants.split_by_role(participants.measures)[role]
    measures = measures.dropna(axis="columns", how="all").iloc[:, :_MAX_PANELS]
    slowing = participants.split_by_role(participants.values)[role]["iev_slowing"]
    if measures.empty or slowing.isna().all():
        return None

    def plot_slowing() -> Figure:
        fit, style = participants.fit, get_marker_style(PALETTE[1], 3.5)
        titles = [f"IEV slowing (ms) by {name}" for name in measures]
        figure, axes = create_figure(titles, "The measure", fit, panel_height=1.8, is_model_free=True)
        for panel, name in zip(axes, measures, strict=True):
            panel.plot(measures[name], slowing, **style)
        add_legend(figure, [(f"one participant in {group}", style)])
        return figure

    pairs = {name: pd.DataFrame({"value": measures[name], "iev_slowing": slowing}) for name in measures}
    rows = pd.concat(pairs, names=["measure"]).reset_index()
    note = f"Only ours are drawn, for up to {_MAX_PANELS} measures. Table 3 has the correlations."
    return build_data_section("Figure 3", "IEV slowing and clinical measures", note, rows, plot=plot_slowing)


def build_table_3(participants: ParticipantData) -> Section | None:
    values = participants.values[["dev_speeding", "iev_slowing", "rate_contrast"]]
    title, note = "Learning and clinical measures", "The learning rates are least-squares estimates."
    return tables.build_correlation_table(participants, "Table 3", title, note, values, participants.measures)


def build_table_4(participants: ParticipantData) -> Section | None:
    values = participants.values[["dev_swing_nonwin", "iev_swing_nonwin", "epsilon", "p_explorer"]]
    title = "Exploration and clinical measures"
    note = f"Epsilon is the least-squares estimate. {_SHRINKAGE_NOTE} In the paper, epsilon rises with IQ."
    return tables.build_correlation_table(participants, "Table 4", title, note, values, participants.measures)


def build_table_s4(participants: ParticipantData) -> Section | None:
    contrasts = participants.values[["rate_contrast", "posterior_rate_contrast"]]
    scores = participants.values[["speeding_minus_slowing"]]
    title = "The learning-rate contrast against behaviour"
    note = "The paper's contrast is of least-squares estimates, and the other of posterior means. "
    note += _SHRINKAGE_NOTE
    section = tables.build_correlation_table(participants, "Table S4", title, note, contrasts, scores)
    return section and replace(section, show_in_terminal=True)


def build_table_s7(participants: ParticipantData) -> Section | None:
    scores = participants.values[["dev_speeding", "iev_slowing", "epsilon"]]
    measures = pd.concat([scores, participants.measures], axis=1)
    title = "Imaging measures against behaviour and clinical measures"
    return tables.build_correlation_table(participants, "Table S7", title, "", participants.imaging, measures)


def build_roi_table(participants: ParticipantData) -> Section | None:
    if participants.imaging.empty:
        return None
    tests = [run_one_sample_t_test(participants.imaging).assign(test="mean", of="everyone")]
    if participants.has_two_groups:
        by_role = participants.split_by_role(participants.imaging)
        for role, group in participants.group_labels.items():
            tests.append(run_one_sample_t_test(by_role[role]).assign(test=role, of=group))
        difference = run_two_sample_t_test(by_role["patients"], by_role["controls"])
        tests.append(difference.assign(test="difference", of=participants.contrast_label))
    rows = pd.concat(tests).sort_index(kind="stable")
    columns: tables.DisplayColumns = {"Measure": rows["quantity"], "Of": rows["of"], "n": rows["n"]}
    columns["Mean [95% CI]"] = format_estimates(rows, separator=" ", center_column="estimate")
    columns |= tables.format_t_columns(rows)
    note = "One-sample t tests against zero, and Student's t test between any two groups."
    keys = ["quantity", "test"]
    return tables.build_section("ROI tests", "The imaging measures", note, rows, keys, columns)


def build_table_s8(participants: ParticipantData) -> Section | None:
    models = {
        format_regression_formula(str(region), [str(iq)], participants.has_two_groups): fit_regression(
            betas, participants.predictors[[iq]], participants.is_patient, logistic=False
        )
        for region, betas in participants.imaging.items()
        for iq in participants.predictors
    }
    title = "What predicts the imaging measures"
    note = "Linear regressions. The statistic is t for a term and F for the whole model."
    return tables.build_regression_table(participants, "Table S8", title, note, models)
