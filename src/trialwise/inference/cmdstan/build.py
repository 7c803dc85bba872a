"""Assembling a model's Stan program, and compiling it into the cache."""

import hashlib
import platform
import re
import shutil
from pathlib import Path

from trialwise.base.errors import InputError, SetupError
from trialwise.base.progress import Progress
from trialwise.base.termination import open_temporary_directory
from trialwise.bundled import bundled
from trialwise.inference.cmdstan import cache
from trialwise.inference.cmdstan.cache import INCLUDE_PATTERN
from trialwise.inference.cmdstan.installation import CmdStanInstallation, find_or_install_cmdstan
from trialwise.inference.cmdstan.processes import ProcessError, ProcessJob, run_jobs

_NATIVE_CPU_FLAGS = "-march=native -mtune=native" if platform.machine() == "x86_64" else "-mcpu=native"
_OPTIMIZATION_FLAGS = f"CXXFLAGS_OPTIM={_NATIVE_CPU_FLAGS} -fno-math-errno -fno-stack-protector -DNDEBUG"
# Nothing may be written into the CmdStan directory, which other programs use with other flags.
_NO_PRECOMPILED_HEADERS = "PRECOMPILED_HEADERS=false"
_MAKE_SETTINGS = ("STANCFLAGS=--O1", f"{_OPTIMIZATION_FLAGS} -DSTAN_NO_RANGE_CHECKS", _NO_PRECOMPILED_HEADERS)
# Custom code is untested, so it keeps range checks: a wrong index must raise an error, not corrupt results.
_CUSTOM_MAKE_SETTINGS = ("STANCFLAGS=--include-paths=$(dir $<)", _OPTIMIZATION_FLAGS, _NO_PRECOMPILED_HEADERS)


def _resolve_variable_includes(functions_path: Path, is_threaded: bool) -> dict[str, Path]:
    parallel_path = bundled("stan") / "cores" / f"{'several' if is_threaded else 'one'}.stanfunctions"
    return {"model.stanfunctions": functions_path, "cores.stanfunctions": parallel_path}


def assemble_program_source(functions_path: Path, is_threaded: bool = False) -> str:
    """Return the complete Stan program for a model's functions, with all includes expanded."""
    cache.check_source_approved(functions_path)
    include_paths = _resolve_variable_includes(functions_path, is_threaded)

    def expand_includes(path: Path) -> str:
        def read_include(match: re.Match[str]) -> str:
            include_path = include_paths.get(match[1], path.parent / match[1])
            return expand_includes(include_path if include_path.exists() else bundled("stan") / match[1])

        return INCLUDE_PATTERN.sub(read_include, path.read_text(encoding="utf-8"))

    return expand_includes(bundled("stan") / "program.stan")


def _compute_build_digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]


def _get_cpu_signature() -> object:
    """Identify the CPU. Native code can crash on another one, and cluster nodes share home directories."""
    from numpy._core._multiarray_umath import __cpu_features__  # type: ignore[import-not-found]

    features = sorted(name for name, is_supported in __cpu_features__.items() if is_supported)
    return platform.system(), platform.machine(), features


def _write_custom_program(
    functions_path: Path, is_threaded: bool, installation: CmdStanInstallation, directory: Path
) -> None:
    """Write and check the program as separate files, so that errors cite the user's line numbers."""
    stan_directory = bundled("stan")
    paths = {path.relative_to(stan_directory): path for path in stan_directory.rglob("*.stanfunctions")}
    entry_paths = {"model.stan": stan_directory / "program.stan"}
    for name, path in (paths | entry_paths | _resolve_variable_includes(functions_path, is_threaded)).items():
        (directory / name).parent.mkdir(exist_ok=True)
        shutil.copyfile(path, directory / name)
    stanc_path = installation.directory / "bin" / "stanc"
    command = installation.build_command(str(stanc_path), "--include-paths=.", "model.stan")
    try:
        run_jobs([ProcessJob(command, directory)], "Checking the model's Stan code")
    except ProcessError as error:
        raise InputError(f"{error}\nmodel.stanfunctions refers to your functions file.") from None


def _compile_program(
    directory: Path, settings: tuple[str, ...], installation: CmdStanInstallation, executable: Path
) -> None:
    # CmdStan's prebuilt main.o aligns vectors differently from native code, which then crashes.
    main_object, cached_main_object = directory / "main.o", executable.parent / "main.o"
    if cached_main_object.exists():
        shutil.copy(cached_main_object, main_object)
    arguments = ("make", "-s", "-j2", *settings, f"CMDSTAN_MAIN_O={main_object}", f"{directory}/model")
    job = ProcessJob(installation.build_command(*arguments), installation.directory)
    try:
        run_jobs([job], "Compiling the model")
    except FileNotFoundError:
        raise SetupError(f"The CmdStan in {installation.directory} needs `make`. Install it.") from None
    # Other models may be compiling concurrently, so the temporary file is named after this one.
    temporary_path = executable.with_suffix(".tmp")
    for artifact, destination in ((main_object, cached_main_object), (directory / "model", executable)):
        shutil.copy(artifact, temporary_path)
        temporary_path.replace(destination)


def build_executable(
    functions_path: Path, source: str, is_threaded: bool, progress: Progress
) -> tuple[Path, CmdStanInstallation]:
    """Compile `source`, the result of `assemble_program_source`, unless its executable is cached."""
    installation, is_custom = find_or_install_cmdstan(progress), cache.is_custom_source(functions_path)
    settings: tuple[str, ...] = _CUSTOM_MAKE_SETTINGS if is_custom else _MAKE_SETTINGS
    if is_threaded:
        settings += ("STAN_THREADS=true",)
    cpu_signature = _get_cpu_signature()
    toolchain = _compute_build_digest(installation.directory, installation.version, settings, cpu_signature)
    executable = cache.get_cache_directory() / "models" / toolchain / _compute_build_digest(source)
    if executable.exists():
        return executable, installation
    with cache.lock_cache(executable.parent, progress, f"{executable.name}.lock"):
        if executable.exists():
            return executable, installation
        progress.start("Compiling the model (once, in a minute or two)")
        with open_temporary_directory() as directory:
            if " " in str(directory):
                raise SetupError(f"CmdStan cannot build in {directory}. Set TMPDIR to a path without spaces.")
            if is_custom:
                _write_custom_program(functions_path, is_threaded, installation, directory)
            else:
                (directory / "model.stan").write_text(source, encoding="utf-8")
            _compile_program(directory, settings, installation, executable)
    return executable, installation
