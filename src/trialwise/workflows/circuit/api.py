"""``trialwise.circuit``: training and testing basal ganglia networks."""

from collections.abc import Mapping, Sequence
from functools import partial
from itertools import product
from typing import Any

from trialwise.base.errors import InputError
from trialwise.base.progress import SILENT, Progress
from trialwise.base.text import format_count, format_list
from trialwise.families.registry import load_config
from trialwise.spec.circuit_settings import CONDITIONS, CircuitSettings, parse_condition
from trialwise.spec.config import ConfigSource
from trialwise.workflows.circuit import sweeps
from trialwise.workflows.circuit.ensemble import check_target_seconds, train_ensemble
from trialwise.workflows.circuit.result import CircuitResult
from trialwise.workflows.circuit.tasks import KINDS_BY_TASK, TASKS_BY_KIND, parse_task_name
from trialwise.workflows.context import OptionalDirectory, RunContext, run_workflow


def circuit(
    task: str,
    *,
    condition: str | Sequence[str] | None = None,
    config: ConfigSource = None,
    seeds: int | None = None,
    sweep: str | None = None,
    observed: Mapping[str, Any] | None = None,
    seed: int | None = None,
    out: OptionalDirectory = None,
    overwrite: bool = False,
    keep: OptionalDirectory = None,
    scheduler: Any = None,
    cores: int | None = None,
    progress: Progress = SILENT,
) -> CircuitResult:
    """Train basal ganglia networks on a task, and test them on held-out sequences. See docs/circuit.md.

    Parameters
    ----------
    task : {"1ax2by", "digit-span", "alphabetical", "updating", "consonants"}
        The working-memory task.
    condition : str or sequence of str, optional
        Any of "control", "pd-off" and "pd-on". By default all, or only "control" in a sweep.
    config : path or dict, optional
        A config whose ``[circuit]`` table has the networks' settings.
    seeds : int, optional
        The number of networks per condition. It overrides the config's ``[circuit]``, as ``observed`` does.
    sweep : {"lateral", "threshold", "cap"}, optional
        The setting to vary. The first two use the networks of the first condition.
    observed : mapping, optional
        A group's "accuracy" and "participants", and optionally "sd" and "variant", for the cap sweep.
    seed, out, overwrite, keep, scheduler, cores, progress : optional
        As for ``recover``.

    Returns
    -------
    CircuitResult
    """
    task_name, run_config = parse_task_name(task), load_config(config, seed=seed)
    values = (run_config.circuit or CircuitSettings()).model_dump()
    values["seeds"] = values["seeds"] if seeds is None else seeds
    values["observed"] = {**(values["observed"] or {}), **(observed or {})} or None
    settings, sweep = CircuitSettings.parse(values, "circuit"), sweep and sweep.strip().lower()
    if sweep is not None and sweep not in sweeps.SWEEP_SETTINGS:
        raise InputError(f"There is no sweep {sweep!r}. Choose from {format_list(sweeps.SWEEP_SETTINGS)}.")
    if observed and sweep != "cap":
        raise InputError("An observed accuracy requires the cap sweep. Add `--sweep cap`.")
    names = [condition] if isinstance(condition, str) else condition or CONDITIONS[: 1 if sweep else None]
    conditions, kinds = list(dict.fromkeys(map(parse_condition, names))), KINDS_BY_TASK[task_name]
    conditions_by_kind = dict.fromkeys(kinds, conditions)
    check_target_seconds(settings, conditions_by_kind)
    caps, variant = list(map(settings.get_cap, conditions)), None
    if sweep == "cap":
        caps += sweeps.get_sweep_grid(settings, sweep)
        variant = sweeps.resolve_observed_variant(settings.observed, kinds) if settings.observed else None

    def run_circuit(context: RunContext) -> CircuitResult:
        ensemble = train_ensemble(context, settings, product(kinds, caps))
        progress.start("Testing the networks")
        table = posterior = None
        if sweep:
            table = sweeps.run_sweep(ensemble, kinds, sweep, None if sweep == "cap" else caps[0])
            if sweep == "cap" and (accuracy := settings.observed):
                posterior = sweeps.compute_cap_posterior(table[table["variant"] == variant], accuracy)
        description = (
            f"The task is {task_name}, with {format_count(settings.seeds, 'seed')} and "
            f"{TASKS_BY_KIND[kinds[0]].unit_count} units in each striatal pool."
        )
        return CircuitResult(
            config=run_config.model_copy(update={"seed": context.seed, "circuit": settings}),
            simulation_description=(description,),
            replicates=ensemble.replicates,
            runs=ensemble.tabulate_runs(conditions_by_kind),
            curves=ensemble.tabulate_curves(conditions_by_kind),
            networks={
                f"{kind}-{name}-{number}": network
                for kind, name in product(kinds, conditions)
                for number, network in ensemble.select_networks(kind, settings.get_cap(name))
            },
            sweep=table,
            cap=posterior,
        )

    run_and_save = partial(run_workflow, seed=run_config.seed, keep=keep, scheduler=scheduler, cores=cores)
    return run_and_save(CircuitResult, run_circuit, out, overwrite, progress)
