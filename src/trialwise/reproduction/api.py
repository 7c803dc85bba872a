"""The ``reproduce`` workflow."""

import tomllib
from collections.abc import Iterator, Mapping
from contextlib import suppress
from os import PathLike
from pathlib import Path
from typing import Any

from trialwise.base.errors import InputError
from trialwise.base.progress import SILENT, Progress
from trialwise.bundled import bundled
from trialwise.families.registry import load_config
from trialwise.io.discovery import StudySource, TableSource
from trialwise.reproduction.registry import get_analysis
from trialwise.reproduction.result import Reproduction
from trialwise.spec.config import Config, ConfigSource
from trialwise.workflows.context import RunContext, run_workflow


def reproduce(
    paper: str,
    *,
    data: StudySource | None = None,
    participants: TableSource | None = None,
    config: ConfigSource = None,
    quick: bool = False,
    seed: int | None = None,
    out: str | PathLike[str] | None = None,
    overwrite: bool = False,
    progress: Progress = SILENT,
) -> Reproduction:
    """Run a paper's analysis and compare its results with the published ones. See docs/reproduce.md.

    Parameters
    ----------
    paper : str
        The first author and year, such as "steinke2020".
    data : path or DataFrame, optional
        A study in the paper's design. By default, one is simulated from the published estimates.
    participants : path or DataFrame, optional
        One row per participant of ``data``, joined on ID.
    config : path or dict, optional
        Settings that override the paper's.
    quick : bool
        Apply the paper's quick preset before ``config``.
    seed : int, optional
        Overrides the config's seed, for both the simulation and the fit.
    out : path, optional
        The output directory. With it, repeating an interrupted call resumes the run.
    overwrite : bool
        Replace the output of an earlier run, but never a fit that ``reproduce`` did not write.
    progress : Progress
        Receives progress messages. By default, nothing is printed.

    Returns
    -------
    Reproduction
    """
    analysis = get_analysis(paper)
    name = analysis.paper.name
    if data is None and participants is not None:
        raise InputError("A participants table needs its study. Add --data, or leave out --participants.")
    preset_path = bundled("configs") / f"{name}-quick.toml"
    if quick and not preset_path.exists():
        raise InputError(f"{name} has no quick preset. Leave out --quick.")
    published = _read_raw_config(bundled("configs") / f"{name}.toml")
    defaults = _merge_configs(published, _read_raw_config(preset_path)) if quick else published
    merged = _merge_configs(defaults, _read_raw_config(config))
    settings = load_config(merged, seed=seed)
    changes = tuple(_diff_configs(published, merged))

    def run_analysis(context: RunContext) -> Reproduction:
        return Reproduction(analysis, *analysis.run(data, participants, settings, context), changes)

    return run_workflow(Reproduction, run_analysis, out, overwrite, progress, seed=settings.seed)


def _read_raw_config(source: ConfigSource) -> dict[str, Any]:
    """Read a config without validating it, since a set of overrides need not be complete."""
    if source is None or isinstance(source, Mapping):
        return dict(source or {})
    if not isinstance(source, Config):
        with suppress(OSError, ValueError):
            return tomllib.loads(Path(source).read_text(encoding="utf-8-sig"))
    # For an unreadable file, this raises the usual InputError.
    return load_config(source).model_dump(exclude_unset=True)


def _merge_configs(base: Mapping[str, Any], overrides: Mapping[str, Any]) -> dict[str, Any]:
    """Merge tables key by key. Any other value in ``overrides`` replaces the one in ``base``."""
    merged = dict(base)
    for key, value in overrides.items():
        are_tables = isinstance(value, Mapping) and isinstance(base.get(key), Mapping)
        merged[key] = _merge_configs(base[key], value) if are_tables else value
    return merged


def _diff_configs(base: Mapping[str, Any], values: Mapping[str, Any], prefix: str = "") -> Iterator[str]:
    for key, value in values.items():
        if isinstance(value, Mapping):
            yield from _diff_configs(base.get(key) or {}, value, f"{prefix}{key}.")
        elif value != base.get(key):
            yield f"{prefix}{key} = {value}"
