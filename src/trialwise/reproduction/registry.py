"""The papers that ``reproduce`` supports."""

from typing import Any

from trialwise.base.errors import InputError
from trialwise.base.text import format_list
from trialwise.reproduction.analysis import Analysis
from trialwise.reproduction.papers.culbreth2023.analysis import CulbrethAnalysis
from trialwise.reproduction.papers.maddox2010 import MaddoxAnalysis
from trialwise.reproduction.papers.mccoy2019 import McCoyAnalysis
from trialwise.reproduction.papers.sadeghi2018.analysis import SadeghiAnalysis
from trialwise.reproduction.papers.sadeghi2018.result import GroupFit
from trialwise.reproduction.papers.steinke2020.analysis import SteinkeAnalysis
from trialwise.reproduction.papers.vigneswaran2024.analysis import VigneswaranAnalysis, VigneswaranResult
from trialwise.workflows.estimation.fit import Fit
from trialwise.workflows.strategies.result import StrategyResult

# Each of these classes has the attributes `study` and `verdict`.
type PaperFit = Fit | StrategyResult | GroupFit | VigneswaranResult

ANALYSES: tuple[Analysis[Any], ...] = (
    SteinkeAnalysis(),
    McCoyAnalysis(),
    CulbrethAnalysis(),
    MaddoxAnalysis(),
    SadeghiAnalysis(),
    VigneswaranAnalysis(),
)


def get_analysis(paper_name: str) -> Analysis[PaperFit]:
    by_name = {analysis.paper.name: analysis for analysis in ANALYSES}
    if analysis := by_name.get(paper_name.strip().lower()):
        return analysis
    valid_names = format_list(by_name, len(by_name))
    raise InputError(f"There is no paper {paper_name!r} to reproduce. Choose from {valid_names}.")
