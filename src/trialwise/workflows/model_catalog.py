"""The description of the available models that ``trialwise models`` prints."""

from collections.abc import Iterator

import pandas as pd

from trialwise.families.registry import FAMILIES, find_model, find_simulator, load_config
from trialwise.report.formatting import DisplayTable
from trialwise.report.result import Reportable
from trialwise.report.sections import Block, BulletList, Paragraph, Report, build_terminal_section
from trialwise.spec.family import AnyFamily
from trialwise.spec.model import Model, Parameter, Prior


def _format_parameter(parameter: Parameter) -> dict[str, str]:
    description = parameter.description
    if parameter.fixed_value is not None:
        description += f"; fixed at {parameter.fixed_value:g} unless listed in `free`"
    return {"parameter": parameter.name, "meaning": description, "bounds": parameter.format_bounds()}


def _format_prior(prior: Prior) -> str:
    template = "intercept {}, effects {}, SD of random intercepts {}, SD of random slopes {}"
    return template.format(*prior.format_distributions().values())


def _describe_model(family: AnyFamily, model: Model) -> Iterator[Block]:
    qualifier = ", the default" if model is family.models[0] else ""
    yield Paragraph(f"{model.name} ({family.name}{qualifier})", "heading")
    is_probit = all(parameter.bounds for parameter in model.parameters)
    yield Paragraph(model.summary)
    yield DisplayTable("", pd.DataFrame(map(_format_parameter, model.all_parameters)))
    names_by_prior: dict[str, list[str]] = {}
    for parameter in model.parameters:
        names_by_prior.setdefault(_format_prior(parameter.prior), []).append(parameter.name)
    lines = []
    for prior, names in names_by_prior.items():
        subject = "every parameter" if len(names) == len(model.all_parameters) else ", ".join(names)
        lines.append(f"Priors on the {'probit' if is_probit else 'link'} scale for {subject}: {prior}.")
    yield BulletList([*lines, f"Cite: {model.citation}"] if model.citation else lines)


class ModelCatalog(Reportable):
    """Every model and simulator, or only ``name``, which may be the path of a custom model."""

    def __init__(self, name: str | None = None) -> None:
        self._models = [(family, model) for family in FAMILIES for model in family.models]
        self._simulators = [(family, simulator) for family in FAMILIES for simulator in family.simulators]
        config = load_config(model=name)
        if match := find_simulator(config.model):
            self._models, self._simulators = [], [match]
        elif config.model is not None:
            self._models, self._simulators = [find_model(config.model, config.own_model)], []

    @property
    def simulated(self) -> bool:
        return False

    def build_report(self) -> Report:
        blocks = [block for family, model in self._models for block in _describe_model(family, model)]
        for family, simulator in self._simulators:
            blocks.append(Paragraph(f"{simulator.name} ({family.name}, for `simulate` only)", "heading"))
            blocks.append(Paragraph(f"{simulator.summary} {simulator.caveat}\nCite: {simulator.citation}"))
        return Report("Models", [build_terminal_section(*blocks)], self.simulated)
