"""Measure how often each Bayes factor exceeds 3 under the null, with approximate fits at the papers' sizes.

    python validation/null_rates.py [CASE...] [--out DIR] [--replicates N] [--scheduler ADDRESS]

The cases are those of recovery.py, with their effects removed. There is no pass criterion.
"""

from recovery import CASES, PAPER_SIZED_CASES, build_parser, print_table, run_workflow

import trialwise
from trialwise.families.registry import load_config
from trialwise.workflows.power.api import remove_true_effects


def main():
    arguments = build_parser(__doc__, PAPER_SIZED_CASES, 100).parse_args()
    for case in arguments.cases or PAPER_SIZED_CASES:
        result = run_workflow(
            trialwise.power, remove_true_effects(load_config(CASES[case])), f"{case}-null", arguments
        )
        print_table(result.null)
        print_table(result.power.pivot_table("null", "parameter", "criterion", sort=False).reset_index())


if __name__ == "__main__":
    main()
