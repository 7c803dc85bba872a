"""The tables and figures of the model fits: Tables 1 and 2, and Figures 6 to 9."""

from collections.abc import Iterator
from functools import partial
from itertools import product

import numpy as np
import pandas as pd

from trialwise.families.adaptation import plots
from trialwise.families.adaptation.options import AdaptiveOptions
from trialwise.families.adaptation.task import PHASE_PAIR_COUNTS
from trialwise.report.formatting import format_estimates, format_number
from trialwise.report.sections import Section, build_data_section
from trialwise.reproduction.papers.common import build_comparison_table
from trialwise.reproduction.papers.sadeghi2018.design import get_trial_indices, load_published_values
from trialwise.reproduction.papers.sadeghi2018.objective import MEASUREMENT_DEFAULTS, order_rates
from trialwise.reproduction.papers.sadeghi2018.result import GroupFit
from trialwise.stats.bayes_factors import format_bayes_factor

_TRAINING_PAIRS = (1, 10, 20, 30, 40, 50, 80, 110)


def _build_table_1(fit: GroupFit) -> Section:
    published = load_published_values("table 1")
    rows = fit.comparison.assign(published_bic_difference=fit.comparison["variant"].map(published))
    coupling = rows["coupling"].str.replace(" coupling,", ",") + " (" + rows["coupled_rate"] + ")"
    columns = {
        "Variant": rows["variant"],
        "Coupling": coupling.str.removesuffix(" ()"),
        "Parameters": rows["parameters"] - len(MEASUREMENT_DEFAULTS),
        "R²\nours": rows["r_squared"].map(format_number),
        "BIC difference\nours": rows["bic_difference"].map(lambda value: format_number(value, 1)),
        "BF of the best\nours": [
            format_bayes_factor(bf) if exponent < 6 else f"10^{exponent:.0f}"
            for bf, exponent in rows[["bf_best", "log10_bf_best"]].to_numpy()
        ],
        "Wins\nours": rows["share_of_wins"].map("{:.0%}".format, na_action="ignore"),
        "BIC difference\npublished": rows["published_bic_difference"],
    }
    note = (
        f"Each variant also has {len(MEASUREMENT_DEFAULTS)} parameters that map it onto the two measures. "
        "The Bayes factor is exp(difference / 2), as the paper's own threshold implies. BIC takes the "
        "residuals of the trial means as independent, which they are not if participants differ, so it "
        "overstates the evidence."
    )
    if count := fit.selection_resample_count:
        note += f" Wins are a proportion of {count} participant resamples, each refitted from the estimates."
    note += (
        f" In the paper M8 wins {published['M8 wins']}. The numbers of the other variants, but for M10 and "
        "the block of M1 to M3, are inferred."
    )
    table = build_comparison_table(columns, 2, [int(rows["bic"].argmin())])
    return build_data_section("Table 1", "The variants compared", note, rows, table, show_in_terminal=True)


def _build_table_2(fit: GroupFit) -> Section:
    rows = fit.estimates[fit.estimates["variant"] == fit.variant]
    published = load_published_values(f"table 2, {fit.variant}")
    rows = rows.assign(published_estimate=rows["parameter"].map(published))
    columns = {
        "Parameter": rows["parameter"] + np.where(rows["on_bound"], " (on a bound)", ""),
        "Estimate [95%]\nours": format_estimates(rows, 4, " ", "estimate"),
        "Estimate\npublished": rows["published_estimate"],
    }
    note = (
        "The rates were fitted in no order, and the one that retains less is called fast. Intervals are "
        f"percentiles of {rows['resamples'].max():,} resamples of the participants. The paper's text gives "
        f"only two of its estimates. {' '.join(fit.option_descriptions)}"
    )
    title, table = f"The parameters of {fit.variant}", build_comparison_table(columns)
    return build_data_section("Table 2", title, note, rows, table, show_in_terminal=True)


def _select_columns(time_courses: pd.DataFrame, pattern: str) -> pd.DataFrame:
    keys = time_courses[["cell", "direction", "trial"]].rename(columns={"cell": "group"})
    return keys.join(time_courses.filter(regex=pattern))


def _select_first_group(time_courses: pd.DataFrame) -> pd.DataFrame:
    return time_courses[time_courses["cell"].eq(time_courses["cell"].iloc[0])]


def _iterate_time_course_figures(fit: GroupFit) -> Iterator[Section]:
    table = fit.time_courses
    phases = {int(get_trial_indices(phase, "out")[0]) + 1: phase for phase in list(PHASE_PAIR_COUNTS)[1:]}
    session_plots = plots.TimeCoursePlots(table, fit.study, phases)
    legend = f"Vertical lines begin {', '.join(phases.values())}."
    if "predicted_error_sd" in table:
        legend += " Bands are ± 1.96 SDs of the bootstrap's refits."
    title = f"The group means and the fit of {fit.variant}"
    note = f"One set of parameters is fitted to all five groups. {legend}"
    rows = _select_columns(table, "^(perturbation|(predicted_)?(adaptation|error))")
    yield build_data_section("Figure 6", title, note, rows, plot=session_plots.plot_fit)
    probe = table[table["trial"].isin(get_trial_indices("Probe 2", "return") + 1)]
    yield build_data_section(
        "Figure 7",
        "The fast and the slow state on the Return trials of Probe 2",
        "In the paper, the washout leaves the two states with opposite signs, so that every group "
        "rebounds, and coupling adds to that in G1.",
        _select_columns(probe, "state|predicted_adaptation"),
        plot=plots.TimeCoursePlots(probe, fit.study, {}).plot_states,
    )
    if "coupling_fast" not in table:
        return
    published = load_published_values("figure 8")
    coupling = _select_first_group(table).set_index("trial")["coupling_fast"]
    training_mean = coupling[get_trial_indices("Training", "out")[-12:] + 1].mean()
    probe_mean = coupling[get_trial_indices("Probe 2", "out") + 1].mean()
    note = (
        f"The proportion of a trial's learning that transfers to the other direction. {legend} On G1's Out "
        f"trials the fast rate's is {training_mean:.2f} late in training (published: "
        f"{published['Training']}) and {probe_mean:.2f} in Probe 2 ({published['Probe 2']}). In the paper it "
        "stays near its baseline in G2's Probe 2. In the rebuilt equations it need not, which matters "
        "little, since those errors are small."
    )
    rows = _select_columns(table, "coupling")
    yield build_data_section("Figure 8", "The coupling factor", note, rows, plot=session_plots.plot_coupling)


def _build_figure_9(fit: GroupFit, options: AdaptiveOptions) -> Section:
    estimates, _ = order_rates(fit.minima[fit.variant].values)
    values = {name: np.array([value]) for name, value in estimates.items()}
    trials = _select_first_group(fit.time_courses).sort_values("trial")
    errors = trials["prediction_error"].to_numpy()[None] / options.perturbation_size
    directions = np.asarray(trials["direction"] == "return", dtype=np.int64)[None]
    return_indices, matrices = get_trial_indices("Training", "return"), {}
    for suffix in plots.get_matrix_suffixes(values):
        by_trial = list(plots.iterate_coupling_matrices(errors, directions, values, suffix, options))
        for pair in _TRAINING_PAIRS:
            matrices[f"Pair {pair}{suffix.replace('_', ', ')}"] = by_trial[return_indices[pair - 1]][0]
    centers = plots.compute_tuning_centers(options)
    rows = pd.DataFrame(product(matrices, centers, centers), columns=["after", "out_error", "return_error"])
    rows["weight"] = np.ravel(list(matrices.values()))
    note = (
        "G1's matrix after each number of training pairs, rebuilt from the fitted errors. Large errors pass "
        "quickly, so the weight accumulates where the errors level off."
    )
    plot = partial(plots.plot_coupling_matrices, matrices, options, fit.study)
    return build_data_section("Figure 9", "The coupling matrix", note, rows, plot=plot)


def build_model_sections(fit: GroupFit) -> list[Section]:
    sections = [_build_table_1(fit), _build_table_2(fit), *_iterate_time_course_figures(fit)]
    if isinstance(options := fit.problem.plan.options, AdaptiveOptions):
        sections.append(_build_figure_9(fit, options))
    return sections
