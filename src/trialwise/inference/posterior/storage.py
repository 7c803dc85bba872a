"""posterior.nc: a fit's draws, tables and settings as a DataTree."""

import json
import tomllib
from importlib.metadata import version
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr

from trialwise.base.errors import InputError
from trialwise.inference.approximation.gaussian_posterior import Hierarchy
from trialwise.inference.mcmc.labeling import build_posterior_dataset, build_sample_stats
from trialwise.inference.mcmc.sampling import SamplingResult
from trialwise.inference.posterior.derived_priors import get_effect_priors, simulate_derived_priors
from trialwise.io.checksums import CHECKSUM_KEY, ChecksumError, compute_trailer, verify_trailer
from trialwise.io.directories import POSTERIOR_FILENAME
from trialwise.spec.config import Config
from trialwise.spec.family import AnyFamily
from trialwise.study.plan import Plan
from trialwise.study.storage import STUDY_FIELDS_BY_TABLE, get_study_tables, restore_study
from trialwise.study.study import Study

_FORMAT_VERSION = 1
# The posterior means of the regressors, for a model whose report plots them.
TRIAL_MEANS_GROUP = "trial_means"


def frame_to_dataset(frame: pd.DataFrame, dim: str) -> xr.Dataset:
    """Encode text as codes into a ``labels`` attribute (-1 if missing), and nullable numbers as floats."""
    variables = {}
    for index, (name, column) in enumerate(frame.items()):
        attributes = {"column": str(name), "type": str(column.dtype), "place": index}
        if not pd.api.types.is_numeric_dtype(column):
            categorical = column.astype("category")
            attributes["labels"] = json.dumps([str(label) for label in categorical.cat.categories])
            attributes["ordered"] = 1 if categorical.cat.ordered else 0
            values = categorical.cat.codes.to_numpy(dtype=np.int32)
        elif isinstance(column.dtype, np.dtype):
            values = column.to_numpy()
        else:
            values = column.to_numpy(dtype=float, na_value=np.nan)
        is_valid_name = str(name).isidentifier() and name != dim
        variables[name if is_valid_name else f"column {index}"] = xr.Variable(dim, values, attributes)
    return xr.Dataset(variables, attrs={"rows": len(frame)})


def dataset_to_frame(dataset: xr.Dataset) -> pd.DataFrame:
    columns = {}
    for variable in sorted(dataset.data_vars.values(), key=lambda variable: variable.attrs["place"]):
        column = pd.Series(variable.to_numpy())
        if "labels" in variable.attrs:
            labels = pd.Index(json.loads(variable.attrs["labels"]), dtype="str")
            column = pd.Series(pd.Categorical.from_codes(column, labels, bool(variable.attrs.get("ordered"))))
        columns[variable.attrs["column"]] = column.astype(variable.attrs["type"])
    return pd.DataFrame(columns, index=pd.RangeIndex(dataset.attrs["rows"]))


def build_effect_metadata(plan: Plan, derived_priors: xr.Dataset) -> pd.DataFrame:
    """Tabulate each effect of each reported parameter, with the SD of its prior."""
    design, names = plan.design, plan.parameters.names
    coefficient_sd = Hierarchy(design, plan.parameters).coefficient_prior[1].reshape(-1, len(names))
    prior_sds = {
        name: [float(np.linalg.norm(effect.weights * sds)) for effect in design.effects]
        for name, sds in zip(names, coefficient_sd.T, strict=True)
    } | {
        name: [prior.sd for prior in get_effect_priors(derived_priors, name)]
        for name in plan.reported_parameters.derived_names
    }
    labels = [
        (effect.name, effect.contrast, effect.held_levels, *map(effect.describe_direction, (True, False)))
        for effect in design.effects
    ]
    rows = [
        (name, *effect_labels, sd)
        for name in plan.reported_parameters.names
        for effect_labels, sd in zip(labels, prior_sds[name], strict=True)
    ]
    text_columns = ["parameter", "effect", "contrast", "at", "if_positive", "if_negative"]
    table = pd.DataFrame(rows, columns=[*text_columns, "prior_sd"])
    return table.astype(dict.fromkeys(text_columns, "str") | {"prior_sd": "float"})


def build_tree(
    plan: Plan,
    sample: SamplingResult,
    replicates: xr.DataArray | None,
    warning_messages: tuple[str, ...],
    cmdstan_version: str,
) -> xr.DataTree:
    """Assemble everything that a saved fit contains, in the groups that docs/results.md lists."""
    cells, derived_names = plan.design.cells, plan.reported_parameters.derived_names
    derived_priors = simulate_derived_priors(plan) if derived_names else xr.Dataset()
    frames = get_study_tables(plan.study) | {
        "effects": build_effect_metadata(plan, derived_priors),
        "cells": cells.levels.assign(participants=cells.participant_counts),
        "diagnostics": sample.diagnostics,
    }
    posterior = build_posterior_dataset(plan, sample.draws)
    attributes = {
        "format": _FORMAT_VERSION,
        "trialwise_version": version("trialwise"),
        "cmdstan_version": cmdstan_version,
        "seed": plan.config.seed,
        "config": plan.resolve_config().to_toml(),
        "notes": json.dumps(warning_messages),
        **sample.sampler_statistics,
    }
    groups = {
        "/": xr.Dataset(attrs=attributes),
        "posterior": posterior,
        "sample_stats": build_sample_stats(sample.draws),
    } | {name: frame_to_dataset(frame, "row") for name, frame in frames.items()}
    if derived_priors:
        groups["derived_priors"] = derived_priors
    if replicates is not None:
        groups["replicates"] = replicates.assign_coords(unit=posterior["unit"]).to_dataset(name="scores")
    return xr.DataTree.from_dict(groups)


def read_stored_frame(tree: xr.DataTree, name: str) -> pd.DataFrame:
    return dataset_to_frame(tree[name].to_dataset())


def read_stored_config(tree: xr.DataTree) -> Config:
    return Config.parse(tomllib.loads(tree.attrs["config"]))


def read_stored_study(tree: xr.DataTree, family: AnyFamily, config: Config) -> Study:
    tables = {name: read_stored_frame(tree, name) for name in STUDY_FIELDS_BY_TABLE if name in tree}
    return restore_study(tables, family, config, tuple(json.loads(tree.attrs["notes"])))


def write_tree(tree: xr.DataTree, directory: Path) -> None:
    """Write posterior.nc, followed by a checksum."""
    stored_tree = tree.copy()
    # The attribute distinguishes a file that lost its trailer from one that was saved without.
    stored_tree.attrs = {**tree.attrs, CHECKSUM_KEY: "sha256"}
    # Written from memory, because HDF5 can crash the process when a disk is full.
    payload = stored_tree.to_netcdf(engine="h5netcdf")
    with (directory / POSTERIOR_FILENAME).open("wb") as file:
        file.writelines([payload, compute_trailer(payload)])


def read_tree(directory: Path) -> xr.DataTree:
    """Read posterior.nc, and verify its checksum if it was saved with one."""
    path = directory / POSTERIOR_FILENAME
    try:
        # Verified first, because HDF5 can crash or hang on damaged metadata.
        has_trailer = verify_trailer(path.read_bytes())
        tree = xr.load_datatree(path, engine="h5netcdf")
        stored_format = tree.attrs["format"]
        if tree.attrs.pop(CHECKSUM_KEY, None) and not has_trailer and stored_format <= _FORMAT_VERSION:
            raise ChecksumError("The checksum is missing.")
    except ChecksumError as error:
        raise InputError(
            f"{path} is damaged, or another program changed it. {error} Restore it from a copy, or fit again."
        ) from None
    except PermissionError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    except (OSError, KeyError, ValueError, RuntimeError):
        raise InputError(f"{path} is damaged, or not from trialwise. Restore it, or fit again.") from None
    if stored_format > _FORMAT_VERSION:
        raise InputError(
            f"{path} has format {stored_format}, and this trialwise reads up to format {_FORMAT_VERSION}. "
            "Update trialwise."
        )
    return tree
