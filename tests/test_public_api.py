"""The released names. A failure here means that a program which follows the docs would break."""

import inspect
import subprocess
import sys
from importlib import import_module

import pytest
from typer.main import get_command

import trialwise
from trialwise.cli.app import app

KEYWORDS = {
    "behavior": "study config participants out overwrite",
    "calibrate": "source model replicates sampling seed out overwrite keep scheduler cores progress",
    "check": "study model config participants method out overwrite",
    "circuit": "task condition config seeds sweep observed seed out overwrite keep scheduler cores progress",
    "compare": "fits out refit folds seed scheduler cores overwrite progress",
    "estimate": "study model config participants method seed out overwrite progress",
    "import_study": "format files out stimuli participants config overwrite",
    "load": "folder",
    "load_network": "path",
    "load_norms": "file",
    "models": "",
    "norms": "fit group out overwrite",
    "power": "config model participants trials threshold replicates sampling seed out overwrite "
    "keep scheduler cores progress",
    "recover": "source model models replicates sampling seed out overwrite keep scheduler cores progress",
    "regressors": "fit out draws modulators task duration centre overwrite progress",
    "reproduce": "paper data participants config quick seed out overwrite progress",
    "score": "norms study config participants members seed out overwrite progress",
    "simulate": "config model seed out overwrite progress",
    "strategies": "study config participants blocks bootstrap seed out overwrite scheduler progress",
    "write_report": "folder figures",
    "plots.effects": "fit",
    "plots.groups": "fit",
    "plots.individuals": "fit",
    "plots.predictive": "fit",
    "plots.traces": "fit",
    "plots.courses": "fit",
    "plots.decision_bounds": "fit participants",
    "replicates.run_replicates": "work tasks seed identity folder scheduler cores progress activity",
    "families.adaptation.profiles.force_profiles": "files trials baseline direction participants config",
}
COMMAND_OPTIONS = {
    "estimate": "--out --model --config --participants --method --seed --overwrite",
    "check": "--out --model --config --participants --method --prior-plot --overwrite",
    "behavior": "--out --config --participants --overwrite",
    "strategies": "--out --config --participants --block --bootstrap --seed --scheduler --overwrite",
    "import": "--out --stimuli --participants --config --overwrite",
    "models": "",
    "simulate": "--config --out --model --seed --overwrite",
    "report": "--figures",
    "reproduce": "--out --data --participants --config --quick --seed --overwrite",
    "compare": "--out --refit --folds --seed --scheduler --cores --overwrite",
    "regressors": "--out --draws --modulator --task --duration --uncentred --overwrite",
    "recover": "--out --config --model --models --replicates --sampling --seed --keep --scheduler "
    "--cores --overwrite",
    "calibrate": "--out --config --model --replicates --sampling --seed --keep --scheduler --cores "
    "--overwrite",
    "power": "--out --config --model --participants --trials --threshold --replicates --sampling "
    "--seed --keep --scheduler --cores --overwrite",
    "norms": "--out --group --overwrite",
    "score": "--out --config --participants --members --seed --overwrite",
    "circuit": "--out --condition --config --seeds --sweep --accuracy --group-size --sd --variant "
    "--seed --keep --scheduler --cores --overwrite",
}
RESULT_ATTRIBUTES = {
    "behavior": "scores summaries anova descriptives splits correlations exclusions notes save",
    "calibrate": "verdict calibration plot",
    "check": "plot_priors",
    "circuit": "runs networks cap plot_curves",
    "compare": "table people best findings problems save",
    "load_network": "test",
    "load_norms": "table",
    "norms": "table",
    "power": "findings power null",
    "recover": "findings individuals effects trade_offs confusion",
    "regressors": "table events files notes save",
    "reproduce": "tables figures fit simulation save",
    "score": "table changes save",
    "simulate": "trials truth participants config",
    "strategies": "tables decision_bounds",
}
CLASS_ATTRIBUTES = {
    "Fit": "effects groups individuals contrasts sds diagnostics exclusions sensitivity predictive "
    "descriptives splits correlations converged verdict findings uninformed by_metropolis reported_draws "
    "study contrast natural save",
    "IndividualFit": "fits save",
}
IMPORT_PATHS = {
    "trialwise": "Config Fit IndividualFit InputError SetupError TrialwiseError models plots",
    "trialwise.plots": "effects groups individuals predictive traces courses decision_bounds",
    "trialwise.bundled": "bundled",
    "trialwise.replicates": "run_replicates",
    "trialwise.families.adaptation.profiles": "force_profiles",
    "trialwise.reproduction": "Analysis Paper",
}


def get_attribute_names(cls):
    return {*dir(cls), *(name for base in cls.__mro__ for name in inspect.get_annotations(base))}


@pytest.mark.parametrize("module", IMPORT_PATHS)
def test_import_paths_resolve(module):
    assert [name for name in IMPORT_PATHS[module].split() if not hasattr(import_module(module), name)] == []


@pytest.mark.parametrize("path", KEYWORDS)
def test_functions_keep_their_keywords(path):
    module, _, name = f"trialwise.{path}".rpartition(".")
    parameters = list(inspect.signature(getattr(import_module(module), name)).parameters)
    expected = KEYWORDS[path].split()
    assert parameters[:1] == expected[:1]
    assert set(parameters) >= set(expected)


@pytest.mark.parametrize("function", RESULT_ATTRIBUTES)
def test_results_keep_their_attributes(function):
    result_class = inspect.get_annotations(getattr(trialwise, function))["return"]
    assert get_attribute_names(result_class) >= set(RESULT_ATTRIBUTES[function].split())


@pytest.mark.parametrize("name", CLASS_ATTRIBUTES)
def test_fits_keep_their_attributes(name):
    assert get_attribute_names(getattr(trialwise, name)) >= set(CLASS_ATTRIBUTES[name].split())


@pytest.mark.parametrize("command", COMMAND_OPTIONS)
def test_commands_keep_their_options(command):
    options = {option for parameter in get_command(app).commands[command].params for option in parameter.opts}
    assert options >= set(COMMAND_OPTIONS[command].split())


def test_plots_resolve_after_a_bare_import_that_loads_no_numerical_library():
    script = "import sys, trialwise.cli.app; assert 'numpy' not in sys.modules; trialwise.plots.effects"
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0
