"""Studies without trials, for tests that supply each unit's scores."""

import pandas as pd

from trialwise.families.card_sorting.family import CARD_SORTING
from trialwise.study.study import Study


def convert_text_to_categories(table):
    text_columns = table.select_dtypes(exclude="number").columns.drop("participant")
    return table.astype(dict.fromkeys(text_columns, "category"))


def build_study(units, **characteristics):
    """Build a study from the columns of its units and of its participants table."""
    units = convert_text_to_categories(pd.DataFrame(units))
    participants = units.filter(["participant", "group"]).drop_duplicates().reset_index(drop=True)
    participants = convert_text_to_categories(participants.assign(**characteristics))
    return Study(CARD_SORTING, units, pd.DataFrame(), participants, pd.DataFrame(), CARD_SORTING.task_class())
