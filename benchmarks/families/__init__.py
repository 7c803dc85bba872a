"""The families' textbook Stan programs and their data.

A program NAME.stan has the classic hierarchy, with the parameters ``coefficients``, ``sds`` and ``z``, and
outputs ``eta``. Its module NAME.py defines:

``build_trial_data(plan)``
    The family-specific part of the program's data.
``CASES``
    The cases in which both programs run to convergence. Each maps the check data directory to a study's
    path and its config.
"""

from pathlib import Path

from benchmarks.families import adaptation, card_sorting, category, clock, selection

MODULES = {
    "adaptation": adaptation,
    "card sorting": card_sorting,
    "category": category,
    "clock": clock,
    "selection": selection,
}
FAMILY_CASES = {name: case for module in MODULES.values() for name, case in module.CASES.items()}


def get_program_path(plan):
    return Path(MODULES[plan.study.family.name].__file__).with_suffix(".stan")
