"""The card-sorting family."""

from trialwise.families.card_sorting.importers import IMPORTERS
from trialwise.families.card_sorting.models import MODELS
from trialwise.families.card_sorting.schema import CardSortingSchema
from trialwise.families.card_sorting.scores import SCORES, compute_scores, describe_scores
from trialwise.families.card_sorting.task import CardSortingTask
from trialwise.spec.family import Family, ScoreFactor


class CardSortingFamily(Family[CardSortingTask]):
    name = "card sorting"
    task_class = CardSortingTask
    schema = CardSortingSchema()
    importers = IMPORTERS
    models = MODELS
    scores = SCORES
    score_factor = ScoreFactor("error_type", ("perseveration", "set_loss"))
    compute_scores = staticmethod(compute_scores)
    describe_scores = staticmethod(describe_scores)


CARD_SORTING = CardSortingFamily()
