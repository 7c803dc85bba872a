"""Finding CmdStan, or installing it with its compiler."""

import asyncio
import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import cmdstanpy

from trialwise.base.errors import SetupError
from trialwise.base.progress import Progress
from trialwise.inference.cmdstan.cache import get_cache_directory, lock_cache

# No other version is used. Before 2.39, `log_prob` silently reads a batch of points in another order.
TESTED_VERSION = "2.39"

_INSTALL_ERROR_TEMPLATE = f"""Could not install CmdStan from conda-forge: {{reason}}
If this machine is offline, install CmdStan {TESTED_VERSION} with make and a C++ compiler, for example by \
`conda install -c conda-forge cmdstan={TESTED_VERSION}` from a mirror or from a release archive, and set the \
environment variable CMDSTAN to its directory."""


@dataclass(frozen=True)
class CmdStanInstallation:
    """`activation_script` is a shell script that adds the installation's bundled compiler to PATH."""

    directory: Path
    version: str
    activation_script: Path | None = None

    def build_command(self, *arguments: str) -> list[str]:
        if self.activation_script is None:
            return list(arguments)
        return ["bash", "-c", 'source "$0" && exec "$@"', str(self.activation_script), *arguments]


def _find_system_cmdstan(progress: Progress) -> CmdStanInstallation | None:
    """Find the tested version in ``CMDSTAN`` or, if that is unset, in cmdstanpy's default directory."""
    configured_path = os.environ.get("CMDSTAN")
    try:
        directory = Path(cmdstanpy.cmdstan_path()).resolve()
        version = ".".join(map(str, cmdstanpy.cmdstan_version() or ["unknown"]))
    except (ValueError, OSError):
        if not configured_path:
            return None
        raise SetupError(
            f"The environment variable CMDSTAN={configured_path!r} is not a CmdStan directory. Set it to the "
            f"directory with the makefile of CmdStan {TESTED_VERSION}, or unset it to let trialwise install "
            "CmdStan."
        ) from None
    finally:
        if not configured_path:
            # cmdstanpy exports its default directory, which the next call would treat as the user's setting.
            os.environ.pop("CMDSTAN", None)
    if version == TESTED_VERSION:
        return CmdStanInstallation(directory, version)
    if configured_path:
        progress.log_message(
            f"CMDSTAN={configured_path!r} has the untested version {version}. "
            f"Using trialwise's managed CmdStan {TESTED_VERSION} instead."
        )
    return None


async def _download_cmdstan(prefix: Path) -> None:
    import rattler

    records = await rattler.solve(
        ["conda-forge"], [f"cmdstan {TESTED_VERSION}.*"], virtual_packages=rattler.VirtualPackage.detect()
    )
    await rattler.install(records, prefix, cache_dir=prefix.parent / "packages", show_progress=False)


def _install_cmdstan(prefix: Path, activation_script: Path) -> None:
    from rattler.shell import ActivationVariables, Shell, activate

    shutil.rmtree(prefix, ignore_errors=True)
    try:
        # A separate thread, because a notebook's main thread already runs an event loop.
        with ThreadPoolExecutor(1) as pool:
            pool.submit(asyncio.run, _download_cmdstan(prefix)).result()
    except Exception as error:  # rattler's errors share no base class.
        raise SetupError(_INSTALL_ERROR_TEMPLATE.format(reason=str(error).strip())) from None
    shutil.rmtree(prefix.parent / "packages", ignore_errors=True)
    temporary_path = activation_script.with_suffix(".tmp")
    temporary_path.write_text(activate(prefix, ActivationVariables(), Shell.bash).script, encoding="utf-8")
    # Written last, so that it marks a complete installation.
    temporary_path.replace(activation_script)


def find_or_install_cmdstan(progress: Progress) -> CmdStanInstallation:
    if os.name == "nt":
        raise SetupError("trialwise runs Stan on Linux and macOS. On Windows, install it inside WSL.")
    root = get_cache_directory() / f"cmdstan-{TESTED_VERSION}"
    # CMDSTAN may point at the managed installation, which builds only with its bundled compiler.
    if (system := _find_system_cmdstan(progress)) and not system.directory.is_relative_to(root):
        return system
    prefix, activation_script = root / "env", root / "activate.sh"
    if not activation_script.exists():
        if " " in str(root):
            raise SetupError(f"CmdStan cannot build in {root}. Set TRIALWISE_CACHE to a path without spaces.")
        with lock_cache(root, progress):
            if not activation_script.exists():
                progress.log_message(
                    f"Found no CmdStan {TESTED_VERSION}. Installing it and its "
                    f"compiler from conda-forge into {root} (about 210 MB to download, once)."
                )
                progress.start("Installing CmdStan")
                _install_cmdstan(prefix, activation_script)
    return CmdStanInstallation(prefix / "bin" / "cmdstan", TESTED_VERSION, activation_script)
