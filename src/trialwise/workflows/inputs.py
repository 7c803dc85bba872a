"""Reading a study and planning its fit, with the family and model that a config names."""

from trialwise.families.registry import FAMILIES, find_model
from trialwise.io.discovery import StudySource, TableSource
from trialwise.spec.config import Config
from trialwise.study.plan import Plan, build_model_plan
from trialwise.study.reader import read_family_study
from trialwise.study.study import Study


def read_study(
    source: StudySource,
    config: Config,
    participants: TableSource | None = None,
    *,
    compares_groups: bool = True,
) -> Study:
    """Read and validate a study, as docs/study-file.md describes it, or raise InputError with every error.

    ``participants`` defaults to a participants file in the study's directory. ``compares_groups`` is False
    if each participant is analyzed alone, so that a level may have only one participant.
    """
    families = [find_model(config.model, config.own_model)[0]] if config.model else FAMILIES
    return read_family_study(source, families, config, participants, compares_groups)


def build_plan(study: Study, config: Config) -> Plan:
    """Plan the fit of ``config.model``, or of the family's default model."""
    model = study.family.models[0] if config.model is None else find_model(config.model, config.own_model)[1]
    return build_model_plan(study, model, config)
