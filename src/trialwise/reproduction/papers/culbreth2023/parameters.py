"""The groups' parameters, and the comparison of the two models."""

import numpy as np
import pandas as pd

from trialwise.families.clock.models import MODELS
from trialwise.inference.posterior.tables import summarize_draws
from trialwise.report.formatting import format_estimates, format_number
from trialwise.report.sections import Section
from trialwise.reproduction.papers.culbreth2023 import participant_data, tables
from trialwise.reproduction.papers.culbreth2023.participant_data import PRIMARY_PARAMETERS, ParticipantData
from trialwise.spec.config import Config
from trialwise.workflows.estimation.fit import Fit

_CONTRASTED_QUANTITIES = ("rate_contrast", *PRIMARY_PARAMETERS)
# These parameters mean the same in both models, and so keep the config's bounds and fixed values.
_SHARED_PARAMETERS = ("k", "autocorrelation", "alpha_go", "alpha_nogo", "rho", "noise")


def build_table_s5(participants: ParticipantData) -> Section:
    fit, title = participants.fit, "The parameters, as the paper fits them"
    quantities = list(dict.fromkeys((*_CONTRASTED_QUANTITIES, *fit.parameters.names)))
    note = f"Least-squares estimates of the {fit.config.model} model, each session fitted on its own."
    if fit.parameters.model is not MODELS[0]:
        note += f" All published results on this page are for the {MODELS[0].name} model."
    return tables.build_group_table(participants, "Table S5", title, note, quantities)


def build_contrast_table(participants: ParticipantData) -> Section:
    fit, labels, draws = participants.fit, participants.group_labels, {}
    cell_values = fit.natural("cell_eta")
    go, nogo, epsilon = (cell_values.sel(parameter=name).to_numpy() for name in PRIMARY_PARAMETERS)
    cell_draws = np.stack([go - nogo, go, nogo, epsilon], axis=-1)
    for group in labels.values():
        cell_indices = fit.cells.find_indices({"group": group} if participants.has_two_groups else {})
        draws[group] = cell_draws[:, :, cell_indices].mean(axis=2)
    if participants.has_two_groups:
        draws[participants.contrast_label] = draws[labels["patients"]] - draws[labels["controls"]]
    rows = pd.concat(
        pd.DataFrame({"quantity": _CONTRASTED_QUANTITIES, "group": group, **summarize_draws(values)}).assign(
            p_positive=(values > 0).mean(axis=(0, 1)), converged=fit.converged
        )
        for group, values in draws.items()
    ).sort_index(kind="stable")
    columns: tables.DisplayColumns = {
        "Measure": rows["quantity"].map(tables.get_quantity_label),
        "Group": rows["group"],
        "Median [95%]": format_estimates(rows, separator=" "),
    }
    title = "The parameters in the hierarchical fit"
    note = (
        "The paper has no hierarchical fit. These are group medians and their differences, taken draw by "
        "draw and averaged over any sessions and medication states."
    )
    return tables.build_section("Posterior", title, note, rows, ["quantity", "group"], columns)


def _fit_alternative_model(fit: Fit) -> pd.DataFrame:
    config, model = fit.config, next(model for model in MODELS if model is not fit.parameters.model)
    alternative_config = Config(
        model=model.name,
        seed=config.seed,
        individual=config.individual,
        bounds={name: value for name, value in config.bounds.items() if name in _SHARED_PARAMETERS},
        fixed={name: value for name, value in config.fixed.items() if name in _SHARED_PARAMETERS},
        options={name: value for name, value in config.options.items() if name in model.options.model_fields},
    )
    return participant_data.fit_sessions(fit.study, alternative_config)


def build_table_s2(participants: ParticipantData) -> Section:
    primary, alternative = participants.session_fits, _fit_alternative_model(participants.fit)
    rows = pd.DataFrame(
        {
            "model": fits["model"].iloc[0],
            "sessions": fits["aic"].count(),
            "mean_rmse": np.sqrt(fits["sse"] / fits["n"]).mean(),
            "mean_aic": fits["aic"].mean(),
            "mean_bic": fits["bic"].mean(),
            "lower_aic": (fits["aic"] < other_fits["aic"] - 1e-6).sum(),
        }
        for fits, other_fits in ((primary, alternative), (alternative, primary))
    )
    columns: tables.DisplayColumns = {
        "Model": rows["model"],
        "Sessions": rows["sessions"],
        "Mean error\n(RMS, ms)": map(format_number, rows["mean_rmse"]),
        "Mean AIC": rows["mean_aic"].map("{:.1f}".format),
        "Mean BIC": rows["mean_bic"].map("{:.1f}".format),
        "Sessions with\nthe lower AIC": rows["lower_aic"],
    }
    note = "Least-squares fits of the same trials. In the paper, the two models fit about equally well."
    return tables.build_section("Table S2", "The two models", note, rows, ["model"], columns)
