"""The NumPyro baseline for card sorting: all sessions in one `scan`, in 64 bits, with default adaptation."""

import time

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jax.scipy.special import ndtr
from numpyro.infer import NUTS
from numpyro.infer.util import initialize_model

from benchmarks.baseline import (
    CHAIN_COUNT,
    WARMUP_DRAW_COUNT,
    build_posterior,
    build_stan_data,
    sample_until_converged,
)

numpyro.enable_x64()


def _pad_trials(data):
    """Pad sessions to one length, with trials first and sessions last, which XLA vectorizes best."""
    rows = data["first"] - 1 + np.arange((data["last"] - data["first"]).max() + 1)[:, None]
    is_present = rows < data["last"]
    rows = np.where(is_present, rows, 0)
    is_match = (data["card"][rows][:, :, None, :] == np.arange(1, 5)[:, None]).astype(float)
    is_response = np.eye(4)[data["response"][rows] - 1]
    is_applied = np.einsum("tjk,tjkc->tjc", is_response, is_match)
    trial_arrays = (
        is_match,
        1.0 - is_match.any(axis=3),
        is_response,
        is_applied,
        data["feedback"][rows],
        is_present,
    )
    return [np.moveaxis(array, 1, -1) for array in trial_arrays]


def _build_model(data):
    trials = _pad_trials(data)

    def model():
        normal = dist.Normal()
        coefficients = numpyro.sample("coefficients", normal.expand([data["n_columns"], 7]))
        sds = numpyro.sample("sds", dist.HalfNormal(data["sd_scale"]))
        z = numpyro.sample("z", normal.expand([int(data["n_people"]), data["n_own"], 7]))
        random_effects = jnp.einsum("jq,jqk->jk", data["own_design"], (sds * z)[data["person"] - 1])
        theta = ndtr(numpyro.deterministic("eta", data["design"] @ coefficients + random_effects))
        alpha_c_pos, alpha_c_neg, gamma_c, alpha_s_pos, alpha_s_neg, gamma_s, tau = theta.T

        def run_trial(values, trial):
            (
                (category_values, key_values),
                (is_match, is_odd, is_response, is_applied, feedback, is_present),
            ) = values, trial
            logits = (
                sum(is_match[:, category] * category_values[category] for category in range(3))
                - is_odd
                + key_values
            ) / tau
            log_lik = jnp.sum(is_present * (jax.nn.log_softmax(logits, axis=0) * is_response).sum(axis=0))
            category_values, key_values, outcome = (
                gamma_c * category_values,
                gamma_s * key_values,
                2 * feedback - 1,
            )
            category_values += (
                is_applied * jnp.where(feedback, alpha_c_pos, alpha_c_neg) * (outcome - category_values)
            )
            key_values += is_response * jnp.where(feedback, alpha_s_pos, alpha_s_neg) * (outcome - key_values)
            return (category_values, key_values), log_lik

        initial_values = jnp.zeros((3, data["n_sessions"])), jnp.zeros((4, data["n_sessions"]))
        numpyro.factor("responses", jax.lax.scan(run_trial, initial_values, trials)[1].sum())

    return model


def time_gradient(plan, _seed, gradient_count=500):
    model = initialize_model(jax.random.key(0), _build_model(build_stan_data(plan)))
    evaluate = jax.jit(jax.value_and_grad(model.potential_fn))
    jax.block_until_ready(evaluate(model.param_info.z))
    start_time = time.process_time()
    for _ in range(gradient_count):
        jax.block_until_ready(evaluate(model.param_info.z))
    return {"gradient_ms": 1000 * (time.process_time() - start_time) / gradient_count}


def fit_model(plan, seed):
    """Advance the chains with one compiled transition until they converge."""
    kernel = NUTS(_build_model(build_stan_data(plan)))
    states = [
        kernel.init(key, WARMUP_DRAW_COUNT, None, (), {})
        for key in jax.random.split(jax.random.key(seed), CHAIN_COUNT)
    ]
    transition = jax.jit(lambda state: kernel.sample(state, (), {}))
    constrain = jax.jit(kernel.postprocess_fn((), {}))
    chains, step_counts = [[] for _ in states], []

    def advance_chains(iteration_count):
        for index, chain in enumerate(chains):
            for _ in range(iteration_count):
                states[index] = state = transition(states[index])
                step_counts.append(int(state.num_steps))
                if state.i > WARMUP_DRAW_COUNT:
                    chain.append(jax.device_get(constrain(state.z)))

    def extend_chains(draw_count):
        advance_chains(draw_count)
        names = ("coefficients", "sds", "eta")
        return build_posterior(
            plan, *(np.array([[draw[name] for draw in chain] for chain in chains]) for name in names)
        )

    advance_chains(WARMUP_DRAW_COUNT)
    return sample_until_converged(extend_chains) | {"gradients": sum(step_counts)}


TASKS = {"gradient": time_gradient, "fit": fit_model}
