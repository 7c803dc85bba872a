"""Progress reporting for long computations."""


class Progress:
    """A no-op progress reporter. The command line overrides its methods."""

    def log_message(self, message: str) -> None:
        """Log a message that remains visible after the activity ends."""

    def start(self, activity: str, total: int | None = None) -> None:
        """Replace the current activity with one of ``total`` steps, or None if that is unknown."""

    def advance(self, steps: int = 1) -> None:
        """Count ``steps`` as completed. Must be thread-safe."""


SILENT = Progress()
