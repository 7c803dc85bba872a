"""A small synthetic card-sorting study, with helpers to modify, save and read it."""

import pandas as pd
import pytest

from trialwise.base.errors import InputError
from trialwise.families.registry import load_config
from trialwise.workflows.inputs import read_study

SAMPLE_GROUPS = {"7": "HC", "007": "HC", "Müller": "PD", "P 10": "PD"}
CARD_KEY_COLUMNS = ["color_key", "shape_key", "number_key"]


def make_sample():
    """Create the study with every cell as text. Row ``i`` is row ``i + 2`` of a saved file.

    Each participant has two sessions of six trials under the color rule, and misses trial 4 of session 1.
    """
    rows = []
    for index, participant in enumerate(("007", "7", "Müller", "P 10")):
        group = SAMPLE_GROUPS[participant]
        for session in (1, 2):
            medication = "" if group == "HC" else ("off", "on")[(index + session) % 2]
            for trial in range(1, 7):
                card = [(trial + index + step * (2 * session - 1)) % 4 + 1 for step in range(3)]
                category = (0, 1, 0, 0, 2, 0, 1)[trial - 1 + index // 2]
                outcome = ("", "") if (session, trial) == (1, 4) else (card[category], int(category == 0))
                rows.append((participant, group, medication, session, trial, *card, *outcome))
    columns = [
        "participant",
        "group",
        "medication",
        "session",
        "trial",
        *CARD_KEY_COLUMNS,
        "response",
        "feedback",
    ]
    return pd.DataFrame(rows, columns=columns).astype(str)


def replace_cells(frame, row, **cells):
    frame = frame.copy()
    for name, value in cells.items():
        frame.loc[row, name] = value
    return frame


def recode_cells(frame, names, codes):
    return frame.replace(dict.fromkeys([names] if isinstance(names, str) else names, codes))


def save_frame(frame, path, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == ".xlsx":
        frame.to_excel(path, **{"index": False, **options})
    else:
        frame.to_csv(path, **{"index": False, "sep": "\t" if path.suffix == ".tsv" else ",", **options})
    return path


def load_study(source, participants=None, **config):
    return read_study(source, load_config(config), participants)


def read_error_message(source, participants=None, **config):
    with pytest.raises(InputError) as error_info:
        load_study(source, participants, **config)
    return str(error_info.value)


def to_csv_text(study):
    return study.to_frame().to_csv(index=False)


def assert_is_sample(study):
    assert to_csv_text(study) == make_sample().to_csv(index=False)
