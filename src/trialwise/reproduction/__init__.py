"""Published analyses, rerun and compared with their published values."""

from trialwise.reproduction.analysis import Analysis, Paper

__all__ = ["Analysis", "Paper"]
