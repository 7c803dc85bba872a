"""The resource directories that ship with the package: stan, configs and data."""

from pathlib import Path

_PACKAGE_DIRECTORY = Path(__file__).parent


def bundled(name: str) -> Path:
    """Return the resource directory ``name``: "stan", "configs" or "data".

    Parameters
    ----------
    name : str

    Returns
    -------
    Path
        Inside the package in a wheel, and beside src/ in a checkout.
    """
    path = _PACKAGE_DIRECTORY / name
    return path if path.is_dir() else _PACKAGE_DIRECTORY.parents[1] / name
