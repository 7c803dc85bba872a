"""The `trialwise` command. Each command imports the API only once it runs, which keeps --help quick."""

import sys
from collections.abc import Callable

import typer

from trialwise.base.errors import TrialwiseError
from trialwise.base.termination import unwind_on_termination
from trialwise.cli import analysis, simulation
from trialwise.cli.terminal import error_console, sanitize_text

app = typer.Typer(
    help="Hierarchical Bayesian estimation of cognitive models in clinical studies.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
_COMMANDS: dict[str, Callable[..., None]] = {
    "estimate": analysis.run_estimate,
    "check": analysis.run_check,
    "behavior": analysis.run_behavior,
    "strategies": analysis.run_strategies,
    "import": analysis.run_import,
    "models": analysis.run_models,
    "simulate": simulation.run_simulate,
    "report": analysis.run_report,
    "reproduce": analysis.run_reproduce,
    "compare": analysis.run_compare,
    "regressors": analysis.run_regressors,
    "recover": simulation.run_recover,
    "calibrate": simulation.run_calibrate,
    "power": simulation.run_power,
    "norms": analysis.run_norms,
    "score": analysis.run_score,
    "circuit": simulation.run_circuit,
}
for name, command in _COMMANDS.items():
    app.command(name)(command)


def main() -> None:
    try:
        with unwind_on_termination(redeliver=False):
            app()
    except TrialwiseError as error:
        error_console.print(sanitize_text(f"Error: {error}"), soft_wrap=True)
        sys.exit(error.exit_status)
