"""Scoring a participant against a simulated reference sample that is estimated in the same way.

With the group's distribution as the prior, a real deficit would be shrunk into the reference range. The
prior is therefore far wider. That adds noise to the estimates, but equally to those of the reference sample.
Arrays of eta have the shape ([n_participants,] n_units, n_parameters).
"""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd
from scipy.special import ndtri
from scipy.stats import qmc, spearmanr

from trialwise.base.arrays import Floats, Ints
from trialwise.base.cores import count_usable_cores
from trialwise.inference.cmdstan.program import Program
from trialwise.inference.likelihood.evaluation import BatchedLikelihood, open_batched_likelihood
from trialwise.inference.likelihood.simulation import simulate_responses
from trialwise.stats.bfgs import maximize_batch
from trialwise.stats.importance_sampling import ImportanceSample, sample_unit_posterior
from trialwise.study.plan import Plan
from trialwise.workflows.norms.new_participants import NewParticipant
from trialwise.workflows.norms.norms import Norms

LOWER_PERCENTILE, UPPER_PERCENTILE = 5, 95
# The prior SD combines this multiple of the group's SD with the prior SD of a group effect.
PRIOR_SD_SCALE = 2
_SEARCH_POINT_COUNT, _POSTERIOR_DRAW_COUNT = 16, 20_000
# The bound of the mode search, in prior SDs.
_MAX_ABS_Z = 8.0
# In log density, and negligible for a percentile.
_MAP_GAIN_TOLERANCE = 2e-4
# Small enough that the batches can be distributed over cores.
_TRIALS_PER_BATCH = 50_000


@dataclass(frozen=True)
class DiffusePrior:
    """A normal prior on eta. It is independent across units, so that changes are not shrunk either."""

    center: Floats
    sd: Floats

    @classmethod
    def from_norms(cls, norms: Norms, design_matrix: Floats) -> Self:
        mean, sd = norms.population.compute_mean_and_sd(design_matrix)
        return cls(mean, np.hypot(PRIOR_SD_SCALE * sd, norms.parameters.get_prior_values("effect_sd")))


@dataclass(frozen=True)
class NormativeScore:
    """One participant's estimates and percentiles.

    Attributes
    ----------
    values, changes : DataFrame
        One row per reported parameter and unit, or pair of units.
    flag_base_rate : float
        Proportion of the reference sample with any value outside the reference range.
    """

    participant: NewParticipant
    values: pd.DataFrame
    changes: pd.DataFrame
    reference_sample_size: int
    flag_base_rate: float
    warning_messages: tuple[str, ...]


def compute_map_estimate(plan: Plan, program: Program, prior: DiffusePrior) -> Floats:
    """Find the posterior mode of eta, deterministically, for participants who each have the prior's units."""
    parameters, (units_per_participant, parameter_count) = plan.parameters, prior.center.shape
    unit_count = int(plan.study.trials["unit"].max()) + 1
    with BatchedLikelihood(plan, program) as likelihood:

        def compute_log_density(units: Ints, z: Floats) -> tuple[Floats, Floats]:
            sd = prior.sd[units % units_per_participant]
            eta = prior.center[units % units_per_participant] + sd * z
            log_lik, gradient = likelihood.evaluate_pairs(units, parameters.to_sampled_values(eta))
            gradient = gradient * parameters.compute_derivative(eta) * sd - z
            return log_lik - np.square(z).sum(axis=1) / 2, gradient

        # Each unit has two starts: the prior mean, and the best point of a quasi-random search.
        points = ndtri(qmc.Halton(parameter_count, rng=0).random(_SEARCH_POINT_COUNT))
        point_units = np.arange(unit_count).repeat(len(points))
        log_density, _ = compute_log_density(point_units, np.tile(points, (unit_count, 1)))
        best_points = points[np.nan_to_num(log_density, nan=-np.inf).reshape(unit_count, -1).argmax(axis=1)]
        optima, log_density = maximize_batch(
            lambda start_indices, z: compute_log_density(start_indices // 2, z),
            np.stack([np.zeros_like(best_points), best_points], axis=1).reshape(-1, parameter_count),
            (np.full(parameter_count, -_MAX_ABS_Z), np.full(parameter_count, _MAX_ABS_Z)),
            1.0,
            gain_tolerance=_MAP_GAIN_TOLERANCE,
        )
    modes = optima[2 * np.arange(unit_count) + log_density.reshape(unit_count, 2).argmax(axis=1)]
    return prior.center + prior.sd * modes.reshape(-1, *prior.center.shape)


def resimulate_study(plan: Plan, program: Program, eta: Floats, seed: int) -> Plan:
    """Simulate responses to the trials of the plan's one participant, once for each row of ``eta``."""
    study, (sample_size, unit_count, parameter_count) = plan.study, eta.shape
    trials = pd.concat([study.trials] * sample_size, ignore_index=True)
    trials["unit"] += unit_count * np.arange(sample_size).repeat(len(study.trials))
    values = plan.parameters.to_sampled_values(eta).reshape(1, -1, parameter_count)
    arguments = (program, plan.parameters, plan.options, study.family, study.task, trials, values, seed)
    (trials,) = simulate_responses(*arguments, fixed_length=True)
    return replace(plan, study=replace(study, trials=trials))


def simulate_reference_sample(
    norms: Norms, participant: NewParticipant, program: Program, sample_size: int, rng: np.random.Generator
) -> tuple[Floats, Floats]:
    """Return the true and estimated eta of group members who are simulated on the participant's trials."""
    true_eta = norms.population.draw_eta(participant.design_matrix, sample_size, rng)
    plan, prior = participant.plan, DiffusePrior.from_norms(norms, participant.design_matrix)
    batch_count = min(sample_size, 1 + sample_size * len(plan.study.trials) // _TRIALS_PER_BATCH)

    def estimate_batch(eta: Floats, seed: int) -> Floats:
        return compute_map_estimate(resimulate_study(plan, program, eta, seed), program, prior)

    batches, seeds = np.array_split(true_eta, batch_count), rng.integers(2**31, size=batch_count).tolist()
    # Threads suffice, because nearly all of the time is spent in Stan subprocesses.
    with ThreadPoolExecutor(count_usable_cores()) as pool:
        return true_eta, np.concatenate(list(pool.map(estimate_batch, batches, seeds)))


def compute_percentiles(values: Floats, reference_values: Floats) -> Floats:
    """Rank ``values`` along axis 0 of ``reference_values``. Ties and the value itself count one half."""
    rank = (reference_values < values).sum(axis=0) + (reference_values == values).sum(axis=0) / 2
    return np.asarray(100 * (rank + 0.5) / (len(reference_values) + 1))


def _sample_standardized_posterior(
    plan: Plan, program: Program, prior: DiffusePrior, unit: int, mode: Floats, rng: np.random.Generator
) -> ImportanceSample:
    center, sd = prior.center[unit], prior.sd[unit]
    with open_batched_likelihood(plan, program, np.array([unit])) as evaluate_log_lik:

        def evaluate_z_log_lik(z: Floats) -> tuple[Floats, Floats]:
            log_lik, gradient = evaluate_log_lik((center + sd * z)[:, None])
            return log_lik[:, 0], gradient[:, 0] * sd

        return sample_unit_posterior(evaluate_z_log_lik, (mode - center) / sd, rng)


def _compute_rank_correlation(first: Floats, second: Floats) -> Floats:
    """Compute Spearman's correlation along axis 0. It is 0 where either array is constant."""
    correlations = np.zeros(first.shape[1:])
    for index in np.ndindex(correlations.shape):
        if np.ptp(x := first[:, *index]) and np.ptp(y := second[:, *index]):
            correlations[index] = spearmanr(x, y).statistic
    return correlations


def _compute_score_columns(
    estimate: Floats, draws: Floats, eta: Floats, reference_eta: Floats
) -> dict[str, Floats]:
    lower, median, upper = np.quantile(draws, [0.025, 0.5, 0.975], axis=0)
    percentile = compute_percentiles(eta, reference_eta)
    flag = np.select([percentile < LOWER_PERCENTILE, percentile > UPPER_PERCENTILE], ["low", "high"], "")
    mcse = np.sqrt(percentile * (100 - percentile) / len(reference_eta))
    columns = {"estimate": estimate, "median": median, "lower": lower, "upper": upper}
    return columns | {"percentile": percentile, "percentile_mcse": mcse, "flag": flag}


def _build_score_table(labels: pd.DataFrame, names: list[str], columns: dict[str, Floats]) -> pd.DataFrame:
    rows = labels.merge(pd.DataFrame({"parameter": names}), how="cross")
    return rows.assign(**{name: values.ravel() for name, values in columns.items()})


def _build_score_warnings(
    norms: Norms, participant: NewParticipant, posteriors: list[ImportanceSample]
) -> tuple[str, ...]:
    labels, messages = participant.unit_labels, list(participant.warning_messages)
    messages += [
        f"The credible intervals for {label} are imprecise, because the posterior was hard to sample. "
        "Percentiles do not use them."
        for label, posterior in zip(labels, posteriors, strict=True)
        if not posterior.is_reliable
    ]
    messages += [
        f"The norms do not estimate how much members truly change from {labels[first]} to {labels[second]}. "
        "That change is compared with the test's noise alone, and so may look more unusual than it is."
        for first, second in participant.unit_pairs
        if not norms.population.has_change_variance(*participant.design_matrix[[first, second]])
    ]
    return tuple(messages)


def score_participant(
    norms: Norms, participant: NewParticipant, program: Program, sample_size: int, seed: int
) -> NormativeScore:
    """Score the participant against a reference sample of ``sample_size`` simulated members."""
    plan, prior = participant.plan, DiffusePrior.from_norms(norms, participant.design_matrix)
    reported, (reference_rng, rng) = plan.reported_parameters, np.random.default_rng(seed).spawn(2)
    (modes,) = compute_map_estimate(plan, program, prior)
    posteriors = [
        _sample_standardized_posterior(plan, program, prior, unit, mode, rng)
        for unit, mode in enumerate(modes)
    ]
    z = np.stack([posterior.resample_points(_POSTERIOR_DRAW_COUNT, rng) for posterior in posteriors], axis=1)
    reference_sample = simulate_reference_sample(norms, participant, program, sample_size, reference_rng)
    true_eta, reference_eta = map(reported.compute_eta, reference_sample)
    eta = reported.compute_eta(modes)
    estimate, draws = map(reported.to_values, (eta, reported.compute_eta(prior.center + prior.sd * z)))

    limits = np.percentile(reference_eta, [LOWER_PERCENTILE, 50, UPPER_PERCENTILE], axis=0)
    columns = _compute_score_columns(estimate, draws, eta, reference_eta)
    columns |= dict(zip(("group_p5", "group_median", "group_p95"), reported.to_values(limits), strict=True))
    columns["recovery"] = _compute_rank_correlation(true_eta, reference_eta)
    labels = plan.study.unit_labels.drop(columns="group", errors="ignore").astype("str")
    trial_counts = np.bincount(plan.study.trials["unit"], plan.encoded_trials.is_scored).astype(int)
    values = _build_score_table(labels.assign(trials=trial_counts), reported.names, columns)

    first, second = np.array(participant.unit_pairs, dtype=int).reshape(-1, 2).T

    def compute_change(by_unit: Floats) -> Floats:
        return by_unit[..., second, :] - by_unit[..., first, :]

    # Changes are ranked on the link scale, where their distribution does not depend on the baseline.
    columns = _compute_score_columns(*map(compute_change, (estimate, draws, eta, reference_eta)))
    columns["p_increase"] = (compute_change(draws) > 0).mean(axis=0)
    unit_labels = np.array(participant.unit_labels)
    pairs = {"participant": participant.name, "from": unit_labels[first], "to": unit_labels[second]}
    changes = _build_score_table(pd.DataFrame(pairs), reported.names, columns)
    is_flagged = ((reference_eta < limits[0]) | (reference_eta > limits[2])).any(axis=(1, 2))
    messages = _build_score_warnings(norms, participant, posteriors)
    return NormativeScore(participant, values, changes, sample_size, float(is_flagged.mean()), messages)
