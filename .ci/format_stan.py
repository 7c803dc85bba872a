"""
Check that stanc would leave every Stan file, or those named, as it is. With --write, format them.

stanc formats only what type-checks, and a functions file may call the functions of any other in its
program. So each file is formatted after the rest of a program that includes it.
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

from trialwise.base.progress import SILENT
from trialwise.families.registry import FAMILIES
from trialwise.inference.cmdstan.cache import INCLUDE_PATTERN
from trialwise.inference.cmdstan.installation import find_or_install_cmdstan

ROOT = Path(__file__).resolve().parents[1]
STAN = ROOT / "stan"
MARKER = "void end_of_context() {\n  return;\n}\n"
MODELS = sorted({model.stan_file.relative_to(STAN) for family in FAMILIES for model in family.models})
# What a custom model defines for the files in stan/plain.
TRIAL_RULE = """
vector first_state(row_vector theta, array[] int trial) { return theta'; }
real trial_log_lik(vector state, row_vector theta, array[] int trial, row_vector measures) { return 0; }
vector next_state(vector state, row_vector theta, array[] int trial, row_vector measures) { return state; }
row_vector trial_regressors(vector state, row_vector theta, array[] int trial, row_vector measures) {
  return theta;
}
#include plain/regressors.stanfunctions
"""
PROGRAMS = [
    "#include hierarchy/priors.stanfunctions\n#include hierarchy/metropolis.stanfunctions",
    *(
        f"#include {model}\n#include hierarchy/regressors.stanfunctions\n#include cores/{cores}.stanfunctions"
        for model in MODELS
        for cores in ("one", "several")
    ),
    *(
        f"{TRIAL_RULE}#include {path.relative_to(STAN)}"
        for path in sorted(STAN.glob("*/plain.stanfunctions"))
    ),
]


def expand_includes(path: Path, text: str) -> str:
    """Expand the includes of `text`, except that of `path`."""
    return INCLUDE_PATTERN.sub(
        lambda m: m[0] if STAN / m[1] == path else expand_includes(path, (STAN / m[1]).read_text()), text
    )


def build_context(path: Path) -> str:
    for program in PROGRAMS:
        context, include_count = INCLUDE_PATTERN.subn("", expand_includes(path, program))
        if include_count:
            return context + "\n"
    return ""


def format_file(path: Path, stanc: Path, directory: Path) -> str:
    functions_only = path.suffix == ".stanfunctions"
    source_path = directory / f"draft{path.suffix}"
    source_path.write_text((build_context(path) + MARKER if functions_only else "") + path.read_text())
    command = [
        stanc,
        "--auto-format",
        "--max-line-length=100",
        f"--include-paths={STAN},{directory}",
        source_path,
    ]
    process = subprocess.run(command, check=False, capture_output=True, text=True)
    if process.returncode:
        sys.exit(f"stanc refuses {path.relative_to(ROOT)}:\n{process.stderr}")
    return process.stdout.rpartition(MARKER)[2].strip() + "\n"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="*", type=Path)
    parser.add_argument("--write", action="store_true")
    arguments = parser.parse_args()
    all_files = [*STAN.rglob("*.stan*"), *(ROOT / "benchmarks").rglob("*.stan")]
    stanc = find_or_install_cmdstan(SILENT).directory / "bin" / "stanc"
    changed = []
    with tempfile.TemporaryDirectory() as directory_name:
        directory = Path(directory_name)
        (directory / "model.stanfunctions").write_text(f"#include {MODELS[0]}\n")
        (directory / "cores.stanfunctions").write_text("#include cores/one.stanfunctions\n")
        for path in sorted(map(Path.resolve, arguments.files or all_files)):
            if (text := format_file(path, stanc, directory)) != path.read_text():
                changed.append(str(path.relative_to(ROOT)))
                if arguments.write:
                    path.write_text(text)
    if changed and not arguments.write:
        sys.exit(f"Not as stanc formats them: {', '.join(changed)}. Run .ci/format_stan.py --write.")


if __name__ == "__main__":
    main()
