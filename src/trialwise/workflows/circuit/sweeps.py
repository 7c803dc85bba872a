"""The paper's three sweeps, and the posterior of the cap given a group's accuracy."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import softmax

from trialwise.base.errors import InputError
from trialwise.base.text import format_list
from trialwise.spec.circuit_settings import CircuitSettings, ObservedAccuracy
from trialwise.workflows.circuit.ensemble import NetworkEnsemble
from trialwise.workflows.circuit.tasks import TASKS_BY_KIND

# The setting that each sweep varies.
SWEEP_SETTINGS = {"lateral": "lateral_width", "threshold": "threshold", "cap": "cap"}
# The model misfits if every cap is more than this many standard errors from the observed accuracy.
_MISFIT_Z = 3


def get_sweep_grid(settings: CircuitSettings, sweep: str) -> list[float]:
    return [float(value) for value in getattr(settings.sweeps, sweep)]


def run_sweep(ensemble: NetworkEnsemble, kinds: Iterable[str], sweep: str, cap: float | None) -> pd.DataFrame:
    """Test at each grid value the networks trained under ``cap`` or, if it is None, under that value."""
    setting, has_noise = SWEEP_SETTINGS[sweep], sweep == "lateral"
    tables = [
        network.test(None, noise=has_noise, **{setting: value}).assign(sweep=sweep, value=value, seed=number)
        for kind in kinds
        for value in get_sweep_grid(ensemble.settings, sweep)
        for number, network in ensemble.select_networks(kind, value if cap is None else cap)
    ]
    return pd.concat(tables, ignore_index=True)


def resolve_observed_variant(observed: ObservedAccuracy, kinds: Iterable[str]) -> str:
    variants = [variant for kind in kinds for variant in TASKS_BY_KIND[kind].variants]
    if observed.variant is None and len(variants) == 1:
        return variants[0]
    name = str(observed.variant).strip().lower()
    if name not in variants:
        raise InputError(f"Set `--variant` to the observed variant: {format_list(variants)}.")
    return name


@dataclass(frozen=True, eq=False)
class CapPosterior:
    """``verdict`` is "misfit", "unconstrained", "lower limit", "upper limit" or "constrained"."""

    table: pd.DataFrame
    verdict: str
    message: str


def compute_cap_posterior(sweep: pd.DataFrame, observed: ObservedAccuracy) -> CapPosterior:
    """Compute the cap's posterior from one variant's sweep, under a uniform prior over the grid's range.

    The observed mean is normal around the networks' mean, with the standard errors of both. The SD between
    participants defaults to the maximum for proportions with that mean.
    """
    networks = sweep.groupby("value")["accuracy"].agg(["mean", "sem"]).fillna(0)
    caps, count = networks.index.to_numpy(dtype=float), observed.participants
    proportion = (observed.accuracy * count + 0.5) / (count + 1)
    sd = observed.sd or np.sqrt(proportion * (1 - proportion))
    standard_error = np.sqrt(sd**2 / count + networks["sem"].to_numpy() ** 2)
    z = (observed.accuracy - networks["mean"].to_numpy()) / standard_error
    prior = np.diff([caps[0], *(caps[1:] + caps[:-1]) / 2, caps[-1]]) / np.ptp(caps)
    log_lik = -(z**2) / 2 - np.log(standard_error)
    posterior = softmax(log_lik + np.log(prior))
    # A cap is plausible unless another has 20 times its likelihood, regardless of its prior mass.
    plausible = log_lik > log_lik.max() - np.log(20)
    table = pd.DataFrame({"cap": caps, "accuracy": networks["mean"].to_numpy(), "z": z})
    table = table.assign(prior=prior, posterior=posterior, plausible=plausible)
    lower, upper = caps[plausible][[0, -1]]
    if np.abs(z).min() > _MISFIT_Z:
        verdict, table = "misfit", table.assign(posterior=np.nan, plausible=False)
        message = (
            f"No cap on the grid gives the observed accuracy of {observed.accuracy:.1%}: the networks reach "
            f"{networks['mean'].min():.1%} to {networks['mean'].max():.1%}. So the data do not constrain "
            "the cap, and there is no posterior."
        )
    elif plausible[0] and plausible[-1]:
        verdict = "unconstrained"
        message = f"The data do not constrain the cap: both {lower:g} and {upper:g} fit them."
    elif plausible[-1]:
        verdict = "lower limit"
        message = f"The data fit caps from {lower:g} up, and do not show that dopamine is capped at all."
    elif plausible[0]:
        verdict = "upper limit"
        message = f"The data fit caps up to {upper:g}, and set no lower limit on this grid."
    else:
        verdict = "constrained"
        message = f"The data fit caps from {lower:g} to {upper:g}, if only the cap determines accuracy."
    return CapPosterior(table, verdict, message)
