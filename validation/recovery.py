"""Check that each family's default model is recovered, in small studies and at the sizes of its paper.

    python validation/recovery.py [CASE...] [--out DIR] [--replicates N] [--sampling KIND]
                                  [--scheduler ADDRESS]

This runs `trialwise recover` on each case, with seed 1. Replicates are stored in --out, so a run resumes, and
approximation.py uses them too. The exit status is 1 unless every true effect is recovered.
"""

import argparse
import sys
from pathlib import Path

import trialwise
from trialwise.bundled import bundled
from trialwise.cli.terminal import open_terminal_progress
from trialwise.workflows.recovery.metrics import MIN_RECOVERY_REPLICATES, VERDICT_RECOVERED


def _find_cases(subdirectory, *bundled_names):
    paths = sorted((Path(__file__).with_suffix("") / subdirectory).glob("*.toml"))
    return {
        path.stem: path for path in (*paths, *(bundled("configs") / f"{name}.toml" for name in bundled_names))
    }


SMALL_CASES = _find_cases(".", "adaptation", "category")
PAPER_SIZED_CASES = _find_cases("paper-sized", "mccoy2019", "culbreth2023", "paper-size")
CASES = SMALL_CASES | PAPER_SIZED_CASES


def build_parser(description, default_cases, replicate_count):
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument(
        "cases", nargs="*", choices=list(CASES), help=f"By default {', '.join(default_cases)}."
    )
    parser.add_argument("--out", type=Path, default=Path("results-recovery"))
    parser.add_argument("--replicates", type=int, default=replicate_count)
    parser.add_argument("--scheduler")
    return parser


def run_workflow(workflow, source, name, arguments, **settings):
    with open_terminal_progress() as progress:
        result = workflow(
            source,
            replicates=arguments.replicates,
            seed=1,
            out=arguments.out / name,
            overwrite=True,
            keep=arguments.out / "replicates",
            scheduler=arguments.scheduler,
            progress=progress,
            **settings,
        )
    print(f"\n{name}:", *result.status_summary)
    return result


def run_recovery(case, sampling, arguments):
    return run_workflow(trialwise.recover, CASES[case], f"{case}-{sampling}", arguments, sampling=sampling)


def print_table(table):
    table = table.drop(columns=["model", "sampling", "simulated"], errors="ignore")
    print(table.round(3).to_string(index=False))


def main():
    parser = build_parser(__doc__, CASES, MIN_RECOVERY_REPLICATES)
    parser.add_argument("--sampling", default="full")
    arguments, failed_cases = parser.parse_args(), []
    for case in arguments.cases or CASES:
        result = run_recovery(case, arguments.sampling, arguments)
        print(*result.findings, sep="\n")
        print_table(result.individuals)
        print_table(result.effects)
        if (result.effects.loc[result.effects["truth"] != 0, "verdict"] != VERDICT_RECOVERED).any():
            failed_cases.append(case)
    sys.exit(f"Not recovered: {', '.join(failed_cases)}" if failed_cases else 0)


if __name__ == "__main__":
    main()
