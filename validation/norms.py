"""Check that normative percentiles are calibrated, and that they detect a deficit.

    python validation/norms.py [CASE...] [--out DIR] [--studies N] [--own-tests]

A case is a config in validation/norms/, in which patients vary twice as much as controls. Each study
simulates it with the seed 1, 2, and so on, fits it, and saves the controls' norms. Fits that are already in
--out are reused. New simulated controls are then scored against those norms, and so are controls
whose first parameter under [simulation.parameters] is lower by three SDs.

`score` simulates a reference sample for each participant. To make scoring hundreds feasible, a study's new
participants here share one stimulus sequence and one reference sample. With --own-tests, further participants
each get a separate sequence, which ends by the task's stopping rule, and a reference sample of 19.

The exit status is 1 unless 2.5% to 7.5% of the controls' values lie below the 5th percentile, and over half
of the deficits do.
"""

import argparse
import sys
from pathlib import Path

import numpy as np
import pandas as pd
from cached_fits import load_or_fit

import trialwise
from trialwise.families.registry import load_config
from trialwise.inference.cmdstan.program import load_program
from trialwise.spec.settings import SimulatedGroup
from trialwise.workflows.norms.new_participants import iterate_new_participants, read_new_participants
from trialwise.workflows.norms.scoring import (
    DiffusePrior,
    compute_map_estimate,
    compute_percentiles,
    resimulate_study,
    simulate_reference_sample,
)

CASES = {path.stem: path for path in sorted(Path(__file__).with_suffix("").glob("*.toml"))}
PARTICIPANT_COUNT, REFERENCE_SIZE = 400, 1000
SEPARATE_TEST_PARTICIPANT_COUNT, SEPARATE_TEST_REFERENCE_SIZE = 200, 19
DEFICIT_SDS = 3


def simulate_controls(config, participant_count, seed):
    """Simulate controls from the config's true population, not from the norms."""
    groups = {"HC": SimulatedGroup(participants=participant_count)}
    truths = {
        name: truth.model_copy(
            update={"effects": {key: size for key, size in truth.effects.items() if "group" not in key}}
        )
        for name, truth in config.simulation.parameters.items()
    }
    settings = config.simulation.model_copy(update={"groups": groups, "parameters": truths})
    return trialwise.simulate(config.model_copy(update={"simulation": settings}), seed=seed)


def tabulate_low_percentiles(sample_name, percentiles, names):
    """Tabulate the percentage below 5. ``percentiles`` has shape (participants, units, parameters)."""
    return pd.DataFrame(
        {"sample": sample_name, "parameter": names, "below": 100 * (percentiles < 5).mean(axis=(0, 1))}
    )


def score_shared_test(config, norms, seed):
    study, parameters = simulate_controls(config, PARTICIPANT_COUNT, 1000 + seed), norms.parameters
    first_trials = study.trials[study.trials["participant"] == study.trials["participant"][0]]
    (participant,) = iterate_new_participants(norms, read_new_participants(norms, first_trials, None, None))
    program = load_program(participant.plan.model.stan_file)
    prior = DiffusePrior.from_norms(norms, participant.design_matrix)
    _, reference_sample = simulate_reference_sample(
        norms, participant, program, REFERENCE_SIZE, np.random.default_rng(seed)
    )
    control_eta = parameters.to_eta(study.truth[parameters.names].to_numpy()).reshape(
        PARTICIPANT_COUNT, *reference_sample.shape[1:]
    )
    name, truth = next(iter(config.simulation.parameters.items()))
    deficit_eta = control_eta - DEFICIT_SDS * truth.sd * np.equal(parameters.names, name)
    for sample_name, eta in {"controls": control_eta, f"low {name}": deficit_eta}.items():
        estimates = compute_map_estimate(
            resimulate_study(participant.plan, program, eta, seed), program, prior
        )
        yield tabulate_low_percentiles(
            sample_name,
            np.array([compute_percentiles(estimate, reference_sample) for estimate in estimates]),
            parameters.names,
        )
        if sample_name == "controls" and participant.unit_pairs:
            changes = [
                compute_percentiles(np.diff(estimate, axis=0), np.diff(reference_sample, axis=1))
                for estimate in estimates
            ]
            yield tabulate_low_percentiles("controls, change", np.array(changes), parameters.names)


def score_separate_tests(config, norms, seed):
    plan = read_new_participants(
        norms, simulate_controls(config, SEPARATE_TEST_PARTICIPANT_COUNT, 2000 + seed).trials, None, None
    )
    program, rng = load_program(plan.model.stan_file), np.random.default_rng(seed)
    participants = list(iterate_new_participants(norms, plan))
    estimates = compute_map_estimate(
        plan, program, DiffusePrior.from_norms(norms, participants[0].design_matrix)
    )
    percentiles = [
        compute_percentiles(
            estimate,
            simulate_reference_sample(norms, participant, program, SEPARATE_TEST_REFERENCE_SIZE, rng)[1],
        )
        for participant, estimate in zip(participants, estimates, strict=True)
    ]
    return tabulate_low_percentiles("controls, separate tests", np.array(percentiles), norms.parameters.names)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("cases", nargs="*", choices=list(CASES), help="All, unless some are named.")
    parser.add_argument("--out", type=Path, default=Path("results-norms"))
    parser.add_argument("--studies", type=int, default=1)
    parser.add_argument("--own-tests", action="store_true", help="Also score participants on separate tests.")
    arguments, failed_cases = parser.parse_args(), []
    for case in arguments.cases or CASES:
        config, tables, unconverged_count = load_config(CASES[case]), [], 0
        for seed in range(1, arguments.studies + 1):
            trials = trialwise.simulate(config, seed=seed).trials
            norms = trialwise.norms(load_or_fit(trials, config, seed, arguments.out / f"{case}-{seed}"), "HC")
            unconverged_count += not norms.converged
            tables += score_shared_test(config, norms, seed)
            tables += [score_separate_tests(config, norms, seed)] if arguments.own_tests else []
        rows = pd.concat(tables)
        table = rows.pivot_table(
            "below", "parameter", "sample", sort=False, margins=True, margins_name="mean"
        )
        print(
            f"\n{case}: {arguments.studies} simulated studies, of which {unconverged_count} did not converge."
        )
        print("Percent of new simulated participants below the 5th percentile:")
        print(table.drop(columns="mean").round(1).to_string())
        control_rates = rows[rows["sample"] == "controls"]["below"]
        print(
            f"For one parameter in one study, controls range from {control_rates.min():.1f} to "
            f"{control_rates.max():.1f}."
        )
        name = next(iter(config.simulation.parameters))
        is_calibrated = table.filter(like="controls").loc["mean"].between(2.5, 7.5).all()
        if not is_calibrated or table.loc[name, f"low {name}"] <= 50:
            failed_cases.append(case)
    sys.exit(f"Failed: {', '.join(failed_cases)}" if failed_cases else 0)


if __name__ == "__main__":
    main()
