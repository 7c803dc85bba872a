"""Compile every program that the tests use, in parallel, which is quicker than one test at a time."""

import runpy
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from trialwise.families.registry import FAMILIES, find_model, load_config
from trialwise.inference.cmdstan.program import load_program

example = runpy.run_path(str(Path(__file__).parents[1] / "tests" / "families" / "custom" / "example.py"))
with tempfile.TemporaryDirectory() as directory:
    config = load_config(model=example["write_example"](Path(directory)))
custom_file = find_model(config.model, config.own_model)[1].stan_file
built_in_files = list(dict.fromkeys(model.stan_file for family in FAMILIES for model in family.models))

# Each compiler takes 3 GB. The first two differ in their flags, and each builds a main.o that others reuse.
with ThreadPoolExecutor(2) as pool:
    list(pool.map(load_program, (custom_file, *built_in_files)))
