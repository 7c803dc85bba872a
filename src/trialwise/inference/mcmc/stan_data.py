"""The data and initial values with which stan/program.stan samples a posterior."""

import numpy as np

from trialwise.base.arrays import Floats, Ints
from trialwise.inference.approximation.gaussian_posterior import Hierarchy
from trialwise.inference.approximation.initialization import create_prior_approximation
from trialwise.inference.cmdstan.program import StanArrays, StanData
from trialwise.inference.likelihood import packing
from trialwise.inference.likelihood.packing import PackedTrials
from trialwise.inference.mcmc.multimodality import MixtureAugmentation
from trialwise.inference.mcmc.proposals import Proposals
from trialwise.inference.mcmc.reparameterization import Reparameterization, build_initial_reparameterization
from trialwise.spec.model import EncodedTrials
from trialwise.study.plan import Plan


def build_initial_values(
    coefficients: Floats, sds: Floats, log_sd_contrasts: Floats, random_effects: Floats
) -> StanArrays:
    """Map raw parameter values to their Stan names."""
    names = ("raw_coefficients", "raw_sds", "spreads", "raw_own")
    return dict(zip(names, (coefficients, sds, log_sd_contrasts, random_effects), strict=True))


def _build_hierarchy_data(hierarchy: Hierarchy, unit_order: Ints) -> StanData:
    design, parameters, has_effect = hierarchy.design, hierarchy.parameters, hierarchy.has_effect
    parameter_count, (prior_mean, prior_sd) = hierarchy.free_parameter_count, hierarchy.coefficient_prior
    # An effect that is not sampled has a design code of zero, so its index is arbitrary.
    flat_indices = np.cumsum(has_effect).reshape(len(has_effect), -1, parameter_count)
    participants, effects = np.nonzero(has_effect)
    contrasts = design.sd_contrast_matrix[design.sd_group_index[participants]]
    is_intercept = effects[:, None] == np.arange(parameter_count)
    contrast_matrix = (is_intercept[:, :, None] * contrasts[:, None, :]).reshape(len(effects), -1)
    return {
        "n_free": parameter_count,
        "free_slot": np.add(parameters.free_indices, 1),
        "bounded": parameters.is_bounded.astype(int),
        "link_offset": parameters.offset,
        "link_span": parameters.sampled_span,
        "slot_constant": parameters.theta_constants,
        "coefficient_prior_mean": prior_mean,
        "coefficient_prior_sd": prior_sd,
        "sd_prior_scale": hierarchy.sd_prior_scale,
        "sd_prior_is_cauchy": hierarchy.sd_prior_is_cauchy,
        "spread_prior_sd": hierarchy.sd_contrast_prior_sd,
        "n_columns": design.fixed_effects_matrix.shape[1],
        "n_own_columns": design.random_effects_matrix.shape[1],
        "n_participants": len(has_effect),
        "n_own": len(effects),
        "n_sds": len(hierarchy.sd_prior_scale),
        "n_spreads": contrast_matrix.shape[1],
        "design": design.fixed_effects_matrix[unit_order],
        "own_design": design.random_effects_matrix[unit_order],
        "own_entry": flat_indices[design.participant_index[unit_order]].transpose(1, 2, 0),
        "own_count": has_effect.sum(axis=1),
        "own_sd": hierarchy.effect_sd_indices[effects] + 1,
        "spread_design": contrast_matrix if contrast_matrix.size else [],
    }


def _build_reparameterization_data(reparameterization: Reparameterization) -> StanData:
    transform, precision = reparameterization.transform, reparameterization.model.random_effect_precision
    has_effect = reparameterization.augmentation.hierarchy.has_effect
    symmetric_precision = (precision + precision.transpose(0, 2, 1)) / 2
    # Stan expects each participant's sampled effects first.
    order = np.argsort(~has_effect, axis=1, kind="stable")
    participants = np.arange(len(has_effect))[:, None, None]
    return {
        "most_own": has_effect.shape[1],
        "pilot_coefficients": transform.center,
        "pilot_whitening": transform.whitening,
        "pilot_pull": transform.random_effect_linear_term[has_effect],
        "pilot_coupling": transform.coupling[has_effect],
        "pilot_precision": symmetric_precision[participants, order[:, :, None], order[:, None, :]],
        "n_bends": transform.ridge_pairs.shape[1],
        "bend_first": transform.ridge_pairs[0] + 1,
        "bend_second": transform.ridge_pairs[1] + 1,
        "coefficient_bend": transform.coefficient_quadratic_term if transform.ridge_count else [],
        "pull_bend": transform.random_effect_quadratic_term[has_effect] if transform.ridge_count else [],
    }


def _build_partition_data(augmentation: MixtureAugmentation, unit_order: Ints) -> StanData:
    original, has_effect = augmentation.original_hierarchy, augmentation.hierarchy.has_effect
    partitions = augmentation.component_partitions
    components = np.arange(len(partitions) + 1)[:, None]
    gating_weights = np.zeros((len(partitions), len(unit_order), original.free_parameter_count))
    for index, partition in enumerate(partitions):
        gating_weights[index, augmentation.unit_components == index + 1] = partition.weights
    raw_indices = np.cumsum(original.has_effect).reshape(original.has_effect.shape)
    return {
        "n_splits": len(augmentation.partitions),
        "n_raw": original.has_effect.sum(),
        "raw_entry": raw_indices[augmentation.source_participants][has_effect],
        "side_own": components == augmentation.participant_components[np.nonzero(has_effect)[0]],
        "side_units": components == augmentation.unit_components[unit_order],
        "gate_weights": [weights[unit_order].T.ravel() for weights in gating_weights],
        "gate_offset": [partition.offset for partition in partitions],
    }


def pack_sampling_trials(
    unit_indices: Ints, augmentation: MixtureAugmentation, thread_count: int
) -> PackedTrials:
    """Pack the trials. With threads, split participants form the first shard, and the rest one per thread."""
    units, components = augmentation.source_units, augmentation.unit_components
    if thread_count == 1:
        return packing.pack_trials(unit_indices, units)
    unsplit = np.flatnonzero(components == 0)
    by_length = unsplit[np.argsort(np.bincount(unit_indices)[units[unsplit]], kind="stable")]
    shards = [by_length[thread::thread_count] for thread in range(min(thread_count, len(unsplit)))]
    return packing.pack_trial_shards(unit_indices, units, [np.flatnonzero(components), *shards])


def build_sampling_data(
    encoded: EncodedTrials, packed_trials: PackedTrials, reparameterization: Reparameterization
) -> StanData:
    hierarchy = reparameterization.augmentation.hierarchy
    theta_size = len(hierarchy.parameters.model.theta_names)
    return (
        packing.build_trial_data(packing.ProgramMode.SAMPLE, encoded, packed_trials, theta_size)
        | _build_hierarchy_data(hierarchy, packed_trials.unit_order)
        | _build_reparameterization_data(reparameterization)
        | _build_partition_data(reparameterization.augmentation, packed_trials.unit_order)
    )


def build_metropolis_data(plan: Plan, proposals: Proposals, draw_count: int) -> StanData:
    """Extend the NUTS data, of which Metropolis uses the design and priors but not the reparameterization."""
    hierarchy, packed_trials = proposals.hierarchy, packing.pack_trials(plan.study.trials["unit"].to_numpy())
    placeholder = build_initial_reparameterization(hierarchy, create_prior_approximation(hierarchy))
    data = build_sampling_data(plan.encoded_trials, packed_trials, placeholder) | proposals.to_stan_data()
    return data | {
        "mode": packing.ProgramMode.METROPOLIS,
        "n_sets": 0,
        "n_kept": draw_count,
        "participant_of_unit": hierarchy.design.participant_index[packed_trials.unit_order] + 1,
    }
