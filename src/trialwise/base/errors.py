"""Errors that the command line prints without a traceback."""


class TrialwiseError(Exception):
    """Base class of the errors whose message is written for the user."""

    exit_status = 1


class InputError(TrialwiseError):
    """The user's files or settings are invalid. Each of ``errors`` gives a location and a correction."""

    exit_status = 2

    def __init__(self, *errors: str) -> None:
        self.errors = errors
        bullet_list = "".join(f"\n- {error}" for error in errors)
        super().__init__(errors[0] if len(errors) == 1 else f"{len(errors)} problems:{bullet_list}")


class SetupError(TrialwiseError):
    """CmdStan failed to install, build or run a model, or an optional dependency is missing."""
