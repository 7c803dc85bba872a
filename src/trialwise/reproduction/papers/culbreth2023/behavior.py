"""Model-free analyses of response times and points."""

from functools import partial
from itertools import product

import pandas as pd
from matplotlib.figure import Figure

from trialwise.families.clock.scores import BIN_COUNT, compute_binned_rts
from trialwise.report.figures import PALETTE, add_legend, create_figure, get_marker_style
from trialwise.report.formatting import format_number, format_p_value
from trialwise.report.sections import Section, build_data_section
from trialwise.reproduction.papers.culbreth2023 import tables
from trialwise.reproduction.papers.culbreth2023.participant_data import ParticipantData
from trialwise.stats.classical_tests import run_mixed_anova
from trialwise.study.clinical import compute_participant_means, summarize_cells
from trialwise.study.study import Study

_BIN_NOTE = "A bin is a quarter of a block, and a condition's blocks are averaged."


def _bin_participant_rts(study: Study) -> dict[str, pd.DataFrame]:
    """Return mean response times as participants by bins, for each condition that the study has."""
    by_unit = compute_binned_rts(study.trials)
    by_participant = {name: compute_participant_means(study, rts) for name, rts in by_unit.items()}
    return {name: rts for name, rts in by_participant.items() if rts.notna().any(axis=None)}


def _plot_binned_rts(participants: ParticipantData, means: pd.DataFrame) -> Figure:
    conditions = means["condition"].unique()
    titles = [f"{name}: RT (ms)" for name in conditions]
    figure, axes = create_figure(titles, "Trial bin", participants.fit, panel_height=1.8, is_model_free=True)
    for panel in axes[1:]:
        panel.sharey(axes[0])
    colors = dict(zip(participants.group_labels.values(), PALETTE, strict=False))
    for panel, condition in zip(axes, conditions, strict=True):
        for index, (group, color) in enumerate(colors.items()):
            rows = means[(means["condition"] == condition) & (means["group"] == group)]
            x, half_width = rows["bin"] + 0.1 * index, rows["upper"] - rows["mean"]
            panel.errorbar(x, rows["mean"], half_width, color=color, marker="o", markersize=3, linewidth=1.2)
        panel.set_xticks(range(1, BIN_COUNT + 1))
    add_legend(figure, [(f"{group}: mean, 95% CI", get_marker_style(colors[group])) for group in colors])
    return figure


def build_figure_2(participants: ParticipantData) -> Section:
    labels, summaries = participants.group_labels, []
    for condition, rts in _bin_participant_rts(participants.fit.study).items():
        groups = participants.roles.reindex(rts.index).map(labels).to_frame("group").reset_index(drop=True)
        summaries.append(summarize_cells(rts, groups).assign(condition=condition))
    rows = pd.concat(summaries, ignore_index=True).rename(columns={"quantity": "bin"}).astype({"bin": int})
    rows = rows[["condition", "group", "bin", "n", "mean", "lower", "upper"]]
    title, note = "Response times through a block", f"{_BIN_NOTE} Only ours are drawn."
    if participants.has_two_groups:
        note += f" Throughout, {labels['controls']} is taken as the controls: it is the reference group."
    plot = partial(_plot_binned_rts, participants, rows)
    return build_data_section("Figure 2", title, note, rows, plot=plot)


def build_anova_table(participants: ParticipantData) -> Section:
    binned_rts = _bin_participant_rts(participants.fit.study)
    anovas = {name: run_mixed_anova(rts, participants.roles, "bin") for name, rts in binned_rts.items()}
    rows = pd.concat(anovas, names=["condition"]).reset_index("condition")
    columns: tables.DisplayColumns = {
        "Condition": rows["condition"],
        "Effect": [effect.replace(":", " x ") for effect in rows["effect"]],
        "n": rows["n"],
        "F (df)": map(tables.format_statistic, rows["f"], rows["df"], rows["df_error"]),
        "p": map(format_p_value, rows["p"]),
        "p\nGreenhouse-Geisser": map(format_p_value, rows["p_corrected"]),
        "Partial eta\nsquared": map(format_number, rows["partial_eta_squared"]),
    }
    note = (
        f"{_BIN_NOTE} That the paper's four levels are such bins is inferred from its degrees of freedom, "
        "which are uncorrected. Participants with no response in some bin are excluded."
    )
    return tables.build_section("ANOVA", "Group by trial bin", note, rows, ["condition", "effect"], columns)


def build_score_tables(participants: ParticipantData) -> list[Section]:
    changes = ["dev_speeding", "iev_slowing", "cev_speeding", "cevr_speeding", "speeding_minus_slowing"]
    change_note = (
        "Speeding is the mean of a block's first 10 trials minus that of its last 10, in ms, and slowing "
        "is the reverse."
    )
    levels = product(("swing", "shift"), ("dev", "iev"), ("win", "nonwin"))
    swings = [f"{condition}_{kind}_{outcome}" for kind, condition, outcome in levels]
    swing_note = (
        "A swing is the absolute change of response time from one trial to the next, in ms, and a shift "
        "is the signed one. The paper does not say which it uses: we infer swings."
    )
    specs = [
        ("RT changes", "Speeding and slowing", change_note, changes),
        ("Table S1", "Points", "Totals of a session.", ["points", "dev_points", "iev_points"]),
        ("Table S3", "Swings after wins and non-wins", swing_note, swings),
    ]
    return [tables.build_group_table(participants, *spec) for spec in specs]
