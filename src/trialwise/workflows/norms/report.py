"""The report of participants who are scored against norms, with one printed page for each."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from scipy.special import ndtri

from trialwise.report import figures, sections
from trialwise.report.formatting import DisplayTable, format_estimates
from trialwise.report.result import RunStatus
from trialwise.report.sections import Block, BulletList, Paragraph, Section
from trialwise.workflows.norms.norms import DIAGNOSIS_CAVEAT, Norms
from trialwise.workflows.norms.scoring import LOWER_PERCENTILE, UPPER_PERCENTILE, NormativeScore

# Below this rank correlation between estimates and true values, a percentile is hardly informative.
MIN_RECOVERY_CORRELATION = 0.5
_WEAK_RECOVERY_NOTE = (
    "† The test hardly distinguishes the group's members in this parameter, so only an extreme value is "
    "informative."
)
_MAX_TABLE_COLUMNS = 4
# In inches. The page scales a wide figure down, so that a participant with two sessions prints on one page.
_FIGURE_WIDTH = 10.5
_PERCENTILE_TICKS = (1, LOWER_PERCENTILE, 50, UPPER_PERCENTILE, 99)


def _group_rows_by_heading(score: NormativeScore) -> dict[str, pd.DataFrame]:
    """Split the rows by unit, then by change. ``is_weak`` marks the parameters with weak recovery."""
    labels, pairs = score.participant.unit_labels, score.participant.unit_pairs
    headings = [*labels, *(f"change from {labels[first]} to {labels[second]}" for first, second in pairs)]
    rows = pd.concat([score.values, score.changes], ignore_index=True)
    rows["is_weak"] = rows.groupby("parameter")["recovery"].transform("min") < MIN_RECOVERY_CORRELATION
    rows["label"] = rows["parameter"].mask(rows["is_weak"], rows["parameter"] + " †")
    rows["estimate_text"] = format_estimates(rows, 3, " ", "estimate")
    rows["percentile_text"] = list(map(format_percentile, rows["percentile"], rows["flag"]))
    row_count = len(rows) // len(headings)
    return {heading: rows.iloc[index * row_count :][:row_count] for index, heading in enumerate(headings)}


def format_percentile(percentile: float, flag: str) -> str:
    """Round away from 50, so that a flagged percentile never displays as 5 or 95."""
    rounded = np.floor(percentile) if percentile < 50 else np.ceil(percentile)
    text = "under 1" if rounded < 1 else "over 99" if rounded > 99 else f"{rounded:.0f}"
    return f"{text} ({flag})" if flag else text


def plot_percentile_profile(score: NormativeScore, group: str, status: RunStatus) -> Figure:
    """Plot percentiles on a probit axis, which expands the tails."""
    panel_rows, names = _group_rows_by_heading(score), score.participant.plan.reported_parameters.names
    axis_label = f"Percentile among simulated members of {figures.replace_unprintable(group)}"
    figure, panels = figures.create_figure(list(panel_rows), axis_label, status, names, max_columns=3)
    figure.set_figwidth(_FIGURE_WIDTH)
    half_width = 0.25 - ndtri(0.5 / (max(score.reference_sample_size, 100) + 1))
    reference_range = ndtri([LOWER_PERCENTILE / 100, UPPER_PERCENTILE / 100])
    for panel, rows in zip(panels, panel_rows.values(), strict=True):
        panel.axvspan(*reference_range, color=figures.BAND_COLOR, alpha=0.5, linewidth=0)
        edge_colors = np.where(rows["flag"] == "", figures.TEXT_COLOR, figures.PALETTE[1]).tolist()
        face_colors = np.where(rows["is_weak"], "white", edge_colors).tolist()
        x, y = ndtri(rows["percentile"] / 100), np.arange(len(rows))
        panel.scatter(x, y, s=26, zorder=3, c=face_colors, edgecolors=edge_colors)
        panel.set_xticks(ndtri(np.divide(_PERCENTILE_TICKS, 100)), [str(tick) for tick in _PERCENTILE_TICKS])
        panel.set_xlim(-half_width, half_width)
    entries = {
        "reference range": figures.get_marker_style(figures.BAND_COLOR, 8) | {"marker": "s"},
        "outside it": figures.get_marker_style(figures.PALETTE[1]),
        "weak parameter recovery": figures.get_marker_style(figures.TEXT_COLOR, is_hollow=True),
    }
    figures.add_legend(figure, entries.items())
    return figure


def _build_terminal_blocks(score: NormativeScore) -> list[Block]:
    blocks: list[Block] = []
    headers = {"label": "parameter", "estimate_text": "estimate [95%]", "percentile_text": "percentile"}
    for heading, rows in _group_rows_by_heading(score).items():
        cells = rows[list(headers)].rename(columns=headers)
        blocks.append(DisplayTable(f"{score.participant.name}, {heading}", cells))
    messages = [_WEAK_RECOVERY_NOTE] if rows["is_weak"].any() else []
    return [*blocks, BulletList(messages + [f"Note: {message}" for message in score.warning_messages])]


def _build_page_blocks(norms: Norms, score: NormativeScore, status: RunStatus) -> list[Block]:
    caveats = [DIAGNOSIS_CAVEAT]
    if score.participant.plan.study.simulated:
        caveats.append("This participant's data are simulated.")
    if norms.simulated:
        caveats.append("The norms are from simulated data.")
    if not norms.converged:
        caveats.append("The fit behind the norms did NOT converge.")
    findings, columns = [], {}
    for heading, rows in _group_rows_by_heading(score).items():
        title, trial_count = heading[0].upper() + heading[1:], rows["trials"].iloc[0]
        parameter_flags = rows[["parameter", "flag"]].to_numpy()
        flags = ", ".join(f"{name} is {flag}" for name, flag in parameter_flags if flag)
        findings.append(f"{title}: {flags or 'all are in the reference range'}.")
        header = (
            title.replace(" ", "\n", 1) if pd.isna(trial_count) else f"{title}\n{trial_count:,.0f} trials"
        )
        columns[header] = list(rows["estimate_text"] + "\npercentile " + rows["percentile_text"])
    descriptions = [parameter.description for parameter in score.participant.plan.reported_parameters.free]
    cells = pd.DataFrame(columns, index=pd.Index(rows["label"] + "\n" + descriptions, name="Parameter"))
    caption = "Estimates with 95% credible intervals, and percentiles"
    note = _WEAK_RECOVERY_NOTE if rows["is_weak"].any() else ""
    draw_figure = partial(plot_percentile_profile, score, norms.record.group, status)
    return [
        sections.Callout([" ".join(caveats)], "warning" if norms.converged else "error"),
        BulletList(findings),
        Paragraph(
            "The reference range is the 5th to the 95th percentile, so each value lies outside it for 1 in "
            f"10 of the group, and {score.flag_base_rate:.0%} of its members have some parameter outside it. "
            "Parameters trade off, so one that is truly unusual can move others."
        ),
        sections.Plot(draw_figure, "The percentile of each parameter"),
        *(
            DisplayTable(caption, cells.iloc[:, start : start + _MAX_TABLE_COLUMNS].reset_index(), note=note)
            for start in range(0, len(columns), _MAX_TABLE_COLUMNS)
        ),
        Paragraph(
            f"{norms.description} An estimate is the posterior mode under a prior that is far wider than the "
            "group, so that an unusual value is not shrunk toward it. Its percentile is among "
            f"{score.reference_sample_size:,} members, who were simulated on this participant's trials and "
            "scored in the same way. All of this assumes that the model describes the participant.",
            "note",
        ),
        *(Paragraph(message, "note") for message in score.warning_messages),
    ]


def build_score_sections(
    norms: Norms, scores: Sequence[NormativeScore], warning_messages: Sequence[str], status: RunStatus
) -> list[Section]:
    """Build the terminal output and each participant's page. ``warning_messages`` apply to all of them."""
    terminal_section = sections.build_terminal_section(
        Paragraph(norms.description),
        *(block for score in scores for block in _build_terminal_blocks(score)),
        BulletList([f"Note: {message}" for message in warning_messages]),
        Paragraph(DIAGNOSIS_CAVEAT, "strong"),
    )
    pages = []
    for index, score in enumerate(scores):
        title = f"Participant {score.participant.name}" if len(scores) > 1 else ""
        pages.append(Section(title, _build_page_blocks(norms, score, status), starts_page=index > 0))
    notes_section = Section("", [Paragraph(message, "note") for message in warning_messages])
    return [terminal_section, *pages, notes_section]
