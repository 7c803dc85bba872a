"""Figure 4: the effect of single parameters on the learned values over seven trials."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from trialwise.base.arrays import Floats
from trialwise.families.card_sorting.models import MODELS
from trialwise.families.card_sorting.trial_arrays import KEY_COLUMNS
from trialwise.inference.cmdstan.program import load_program
from trialwise.inference.likelihood.evaluation import open_likelihood
from trialwise.report.figures import BAND_COLOR, PALETTE, add_legend, create_figure, get_marker_style
from trialwise.report.sections import Section, build_data_section
from trialwise.reproduction.papers.steinke2020.design import compute_state_draws
from trialwise.spec.config import Config
from trialwise.spec.parameters import resolve_parameters
from trialwise.workflows.estimation.fit import Fit

# The color, shape and number keys, the response and the feedback. The first three trials follow the paper's
# Figure 1. After them neither shape nor key 3 is chosen, and key 4 never is.
_EXAMPLE_TRIALS = [(2, 3, 1, 3, 1), (1, 2, 3, 3, 0), (4, 1, 2, 2, 0), *[(1, 2, 4, 1, 1)] * 4]
# For each target: two responses to one card that differ in it, the second response's value, and the learning
# rates to set to 0 so that nothing else differs between them.
_VALUE_PROBES = {
    "shape": ((1, 2, 3, 2, 1), (1, 2, 3, 4, 0), -1.0, ("alpha_s_pos", "alpha_s_neg")),
    "key 3": ((3, 4, 1, 3, 1), (3, 4, 1, 4, 0), 0.0, ("alpha_c_pos", "alpha_c_neg")),
}
_PANELS = (("b", "shape", "gamma_c"), ("c", "key 3", "gamma_s"), ("d", "shape", "alpha_c_pos"))
_PARAMETER_LEVELS = {"low": 0.2, "high": 0.6}


def compute_value_trajectories(target: str, parameter_sets: pd.DataFrame) -> Floats:
    """Return the value of ``target``, "shape" or "key 3", before each trial, with shape (n_sets, n_trials).

    Only the Stan program has the learning rule. At a temperature of 1, two responses to one card differ in
    log-likelihood by the difference of their values, so the values can be recovered from the likelihood.
    """
    model, (*probes, baseline, disabled_rates) = MODELS[0], _VALUE_PROBES[target]
    parameters = resolve_parameters(model, Config())
    units = [[*_EXAMPLE_TRIALS[:count], probe] for count in range(len(_EXAMPLE_TRIALS)) for probe in probes]
    records = [(unit, *trial) for unit, unit_trials in enumerate(units) for trial in unit_trials]
    trials = pd.DataFrame(records, columns=["unit", *KEY_COLUMNS, "response", "feedback"])
    values = parameter_sets.assign(tau=1.0, **dict.fromkeys(disabled_rates, 0.0))[parameters.names].to_numpy()
    encoded, program = model.encode_trials(trials, model.options()), load_program(model.stan_file)
    with open_likelihood(program, parameters, encoded, trials["unit"].to_numpy()) as likelihood:
        log_lik, _ = likelihood.evaluate_values(values[:, None].repeat(len(units), axis=1))
    return log_lik[:, ::2] - log_lik[:, 1::2] + baseline


def _plot_trajectories(fit: Fit, trajectories: pd.DataFrame) -> Figure:
    titles = [f"({letter}) Value of {target},\nvarying {name}" for letter, target, name in _PANELS]
    figure, axes = create_figure(titles, "Trial", fit, panel_height=1.6)
    styles: list[dict[str, Any]] = [get_marker_style(color, 3.5) | {"linestyle": "-"} for color in PALETTE]
    for panel, (_, rows) in zip(axes, trajectories.groupby("panel"), strict=True):
        panel.axhline(0, color=BAND_COLOR, linewidth=0.8)
        panel.set_xticks(rows["trial"].unique())
        for (_, curve), style in zip(rows.groupby("setting"), styles, strict=False):
            panel.plot(curve["trial"], curve["value"], **style)
    labels = [f"{level}: {value}" for level, value in _PARAMETER_LEVELS.items()]
    add_legend(figure, zip(labels, styles, strict=False))
    return figure


def build_figure_4(fit: Fit) -> Section:
    control_medians = np.median(compute_state_draws(fit)[0].mean(axis=0), axis=0)
    levels, tables = list(_PARAMETER_LEVELS.values()), []
    defaults = pd.DataFrame([control_medians] * len(levels), columns=fit.parameters.names)
    for letter, target, name in _PANELS:
        curves = compute_value_trajectories(target, defaults.assign(**{name: levels}))
        for curve, level in zip(curves, levels, strict=True):
            labels = {"panel": letter, "value_of": target, "varied": name, "setting": level}
            tables.append(pd.DataFrame({**labels, "trial": np.arange(1, len(curve) + 1), "value": curve}))
    note = (
        "The values that the model holds before each trial of the paper's panel (a): shape is applied "
        "with key 3 and rewarded, number is applied with key 3 and punished, and neither shape nor key 3 is "
        "chosen again. One parameter is set low and high, and the others stay at our medians for controls. "
        "The paper used arbitrary values and does not print them, so there is nothing published to compare."
    )
    title = "How parameters shape the learned values"
    rows = pd.concat(tables, ignore_index=True).assign(converged=fit.converged)
    return build_data_section("Figure 4", title, note, rows, plot=lambda: _plot_trajectories(fit, rows))
