"""The model-free results: adaptation at the end of each phase, and in the bins of Probe 2."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from trialwise.base.arrays import Ints
from trialwise.families.adaptation.task import SADEGHI_GROUPS
from trialwise.report import figures
from trialwise.report.formatting import DisplayTable, format_estimates, format_number, format_p_value
from trialwise.report.sections import Section, build_data_section
from trialwise.reproduction.papers.common import build_comparison_table
from trialwise.reproduction.papers.sadeghi2018.design import get_trial_indices, load_published_values
from trialwise.reproduction.papers.sadeghi2018.result import GroupFit
from trialwise.stats.classical_tests import find_grubbs_outliers, run_one_way_anova
from trialwise.study.clinical import summarize_cells

_BIN_SIZE, _BIN_LABELS = 12, [str(number) for number in range(1, 7)]
_PHASE_BEFORE_PROBE = {"Probe 1": "Baseline", "Probe 2": "Washout 2"}


def _get_group_labels(fit: GroupFit) -> "pd.Series[str]":
    return pd.Series(np.array(SADEGHI_GROUPS)[fit.problem.means.group_index], name="group")


def _average_adaptation(fit: GroupFit, trial_indices: Ints) -> "pd.Series[float]":
    """Return each participant's mean over the trials, as a fraction of full compensation."""
    adaptation, options = fit.problem.means.measures[:, trial_indices, 0], fit.problem.plan.options
    return pd.DataFrame(adaptation / options.model_dump()["full_adaptation"]).mean(axis="columns")


def _bin_adaptation(fit: GroupFit, probe: str) -> pd.DataFrame:
    """Return each participant's Return adaptation on the last trial before a probe, and in its six bins."""
    probe_indices = get_trial_indices(probe, "return")
    bins = {"Pre": get_trial_indices(_PHASE_BEFORE_PROBE[probe], "return")[-1:]}
    for index, label in enumerate(_BIN_LABELS):
        bins[label] = probe_indices[_BIN_SIZE * index : _BIN_SIZE * (index + 1)]
    return pd.DataFrame({label: _average_adaptation(fit, indices) for label, indices in bins.items()})


def _build_levels_section(fit: GroupFit) -> Section:
    def average_last_bin(phase: str, direction: str) -> "pd.Series[float]":
        return _average_adaptation(fit, get_trial_indices(phase, direction)[-_BIN_SIZE:])

    probe_bins, published = _bin_adaptation(fit, "Probe 2"), load_published_values("levels")
    levels = {
        "End of Probe 1, Out": average_last_bin("Probe 1", "out"),
        "End of Probe 1, Return": average_last_bin("Probe 1", "return"),
        "End of training, Return": average_last_bin("Training", "return"),
        "End of washout, Return": probe_bins["Pre"],
        "Last bin of Probe 2, Return": probe_bins[_BIN_LABELS[-1]],
    }
    rows = summarize_cells(pd.DataFrame(levels), _get_group_labels(fit).to_frame())
    rows["published_mean"] = rows["quantity"].map(published)
    rows = rows[["quantity", "group", "n", "mean", "se", "published_mean"]]
    texts = [f"{format_number(row.mean, 2)}\n({format_number(row.se)})" for row in rows.itertuples()]
    cells = rows.assign(text=texts).pivot(index="quantity", columns="group", values="text").loc[list(levels)]
    cells = cells.assign(Published=pd.Series(published)).reset_index(names="Adaptation")
    note = "A phase's end is its last 12 trials in that direction, and the washout's its last channel trial."
    table = DisplayTable("Our group means (standard errors), beside the published ones", cells)
    return build_data_section("Levels", "Adaptation at the end of each phase", note, rows, table)


def _plot_probe_bins(fit: GroupFit, means: pd.DataFrame) -> Figure:
    label = f"Bin of {_BIN_SIZE} Return trials"
    figure, axes = figures.create_figure(SADEGHI_GROUPS, label, fit.study, max_columns=3, panel_height=1.4)
    colors = dict(zip(_PHASE_BEFORE_PROBE, (figures.MUTED_COLOR, figures.PALETTE[0]), strict=True))
    for panel, group in zip(axes, SADEGHI_GROUPS, strict=True):
        panel.axhline(0, color=figures.BAND_COLOR, linewidth=0.8)
        for probe, color in colors.items():
            rows = means[(means["group"] == group) & (means["probe"] == probe)]
            panel.errorbar(np.arange(len(rows)), rows["mean"], rows["se"], fmt="o-", ms=3, lw=1, color=color)
        panel.set_xticks(range(len(_BIN_LABELS) + 1), ["Pre", *_BIN_LABELS])
        if panel is not axes[0]:
            panel.sharey(axes[0])
    figures.add_legend(figure, [(probe, figures.get_line_style(color, 2)) for probe, color in colors.items()])
    return figure


def _build_figure_3(fit: GroupFit) -> Section:
    rows = pd.concat(
        summarize_cells(_bin_adaptation(fit, probe), _get_group_labels(fit).to_frame()).assign(probe=probe)
        for probe in _PHASE_BEFORE_PROBE
    )
    rows = rows.rename(columns={"quantity": "bin"})[["probe", "group", "bin", "n", "mean", "se"]]
    title = "Return adaptation in the two probes"
    note = (
        "Means and standard errors of the adaptation on Return trials, all of them in a channel. Pre is the "
        "last trial of the washout before Probe 2. The paper finds that transfer lasts in G1 alone."
    )
    return build_data_section("Figure 3", title, note, rows, plot=lambda: _plot_probe_bins(fit, rows))


def _run_probe_tests(fit: GroupFit) -> tuple[pd.DataFrame, list[str]]:
    """Test the group differences in Probe 2 with and without outliers. Also return the outliers' labels."""
    groups, ids = _get_group_labels(fit), fit.study.units["participant"]
    bins = _bin_adaptation(fit, "Probe 2")
    corrected = bins[_BIN_LABELS].sub(bins["Pre"], axis="index")
    measures = {"Last bin": corrected[_BIN_LABELS[-1]], "All bins": corrected.mean(axis="columns")}
    tables, outliers = [], []
    for measure, values in measures.items():
        flags = values.groupby(groups).transform(lambda sample: find_grubbs_outliers(sample.to_numpy()))
        outliers += [f"{ids[index]} ({groups[index]}, {measure.lower()})" for index in np.flatnonzero(flags)]
        without_outliers, with_outliers = (
            run_one_way_anova({group: sample[groups == group].to_numpy() for group in SADEGHI_GROUPS})
            for sample in (values.mask(flags.astype(bool)), values)
        )
        tables.append(without_outliers.assign(measure=measure, p_with_outliers=with_outliers["p"]))
    table = pd.concat(tables, ignore_index=True)
    return table[["measure", *table.columns.drop("measure")]], outliers


def _build_probe_section(fit: GroupFit) -> Section:
    (rows, outliers), published = _run_probe_tests(fit), load_published_values("tests")
    rows["published_p"] = (rows["measure"] + ": " + rows["test"]).map(published)
    tests = rows[rows["test"].str.startswith(("ANOVA", SADEGHI_GROUPS[0]))]
    f_texts = [f"F({test.df:.0f}, {test.df_error:.0f}) = {test.f:.2f}" for test in tests.itertuples()]
    differences = format_estimates(tests, 3, " ", "difference")
    columns = {
        "Measure": tests["measure"],
        "Test": tests["test"],
        "F, or difference [95%]\nours": np.where(tests["f"].isna(), differences, f_texts),
        "p\nours": tests["p"].map(format_p_value),
        "p\nours, outliers kept": tests["p_with_outliers"].map(format_p_value),
        "p\npublished": tests["published_p"],
    }
    note = (
        "Return adaptation in Probe 2, minus that on the washout's last trial. One-way ANOVA and "
        f"Tukey-Kramer comparisons, after Grubbs' test in each group, which removed "
        f"{', '.join(outliers) or 'no participant'}. For the last bin the paper reports "
        f"{published['Last bin: F']}, without one participant of G2."
    )
    title, table = "The groups' differences in Probe 2", build_comparison_table(columns, 2)
    return build_data_section("Probe 2", title, note, rows, table, show_in_terminal=True)


def build_behavior_sections(fit: GroupFit) -> list[Section]:
    return [_build_levels_section(fit), _build_figure_3(fit), _build_probe_section(fit)]
