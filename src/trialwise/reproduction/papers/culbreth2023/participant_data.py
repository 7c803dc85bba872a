"""The input of the paper's analyses: one row per participant."""

from dataclasses import dataclass
from typing import Self, cast

import pandas as pd

from trialwise.base.arrays import GroupLabels
from trialwise.base.progress import SILENT
from trialwise.spec.config import Config
from trialwise.study import clinical
from trialwise.study.study import Study
from trialwise.study.summary import compute_unit_scores
from trialwise.workflows.estimation.api import fit_plan
from trialwise.workflows.estimation.fit import Fit
from trialwise.workflows.estimation.individual_fit import IndividualFit
from trialwise.workflows.inputs import build_plan

PRIMARY_PARAMETERS = ("alpha_go", "alpha_nogo", "epsilon")


def select_regression_measures(study: Study, config: Config) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the IQ predictors and the imaging measures: those that [clinical] lists, or else the paper's."""

    def select_columns(setting: str, names: list[str] | None, *default_names: str) -> pd.DataFrame:
        if names is None:
            names = [name for name in default_names if name in clinical.get_characteristics(study)]
        return clinical.select_measures(study, names, setting)

    predictors = select_columns("predictors", config.clinical.predictors, "wtar", "wasi", "iq")
    return predictors, select_columns("imaging", config.clinical.imaging, "vs_rpe", "rlpfc_ru")


def fit_sessions(study: Study, config: Config) -> pd.DataFrame:
    """Fit each session separately by least squares, as the paper does."""
    plan = build_plan(study, config.model_copy(update={"method": "individual"}))
    return cast(IndividualFit, fit_plan(plan, None, SILENT)).fits


@dataclass(frozen=True)
class ParticipantData:
    """Tables indexed by participant, except for ``session_fits``.

    Attributes
    ----------
    session_fits : DataFrame
        The least-squares fits, with the rows of ``Study.units``.
    values : DataFrame
        Scores and estimates, averaged over each participant's sessions.
    roles : Series
        "controls" for the reference group, and "patients" for the other. With one group, "all".
    group_labels : dict
        Each role's label in the study.
    measures : DataFrame
        The clinical measures, without ``imaging``.
    """

    fit: Fit
    session_fits: pd.DataFrame
    values: pd.DataFrame
    roles: GroupLabels
    group_labels: dict[str, str]
    measures: pd.DataFrame
    predictors: pd.DataFrame
    imaging: pd.DataFrame

    @classmethod
    def from_fit(cls, fit: Fit) -> Self:
        study, config = fit.study, fit.config
        session_fits = fit_sessions(study, config)
        means = fit.individuals["mean"].to_numpy().reshape(len(session_fits), -1)
        posterior = pd.DataFrame(means, columns=fit.parameters.names)
        by_unit = compute_unit_scores(study).join(session_fits[fit.parameters.names])
        by_unit["rate_contrast"] = session_fits["alpha_go"] - session_fits["alpha_nogo"]
        by_unit["posterior_rate_contrast"] = posterior["alpha_go"] - posterior["alpha_nogo"]
        values = clinical.compute_participant_means(study, by_unit)
        values["p_explorer"] = classify_explorer_draws(fit).mean(axis="columns")
        groups = clinical.get_participant_groups(study).astype("str")
        if reference := fit.plan.design.references.get("group"):
            labels = {"controls": reference, "patients": groups[groups != reference].iloc[0]}
        else:
            labels = {"all": groups.iloc[0]}
        roles = groups.map({label: role for role, label in labels.items()})
        predictors, imaging = select_regression_measures(study, config)
        measures = clinical.get_clinical_measures(study, config.clinical)
        measures = measures.drop(columns=imaging.columns, errors="ignore")
        return cls(fit, session_fits, values, roles, labels, measures, predictors, imaging)

    @property
    def has_two_groups(self) -> bool:
        return "patients" in self.group_labels

    @property
    def is_patient(self) -> "pd.Series[bool] | None":
        return self.roles == "patients" if self.has_two_groups else None

    @property
    def is_explorer(self) -> "pd.Series[float]":
        """1 or 0, or NaN without a fit. An estimate on the bound is exactly 0, so no tolerance is needed."""
        epsilon = self.values["epsilon"]
        return (epsilon > 0).astype(float).where(epsilon.notna())

    @property
    def contrast_label(self) -> str:
        return f"{self.group_labels['patients']} - {self.group_labels['controls']}"

    def split_by_role(self, table: pd.DataFrame) -> dict[str, pd.DataFrame]:
        return {role: table.loc[self.roles.index[self.roles == role]] for role in self.group_labels}


def classify_explorer_draws(fit: Fit) -> pd.DataFrame:
    """Return whether epsilon, averaged over sessions, exceeds its threshold, as participants by draws."""
    epsilon = fit.natural().sel(parameter="epsilon").to_numpy()
    by_unit = pd.DataFrame(epsilon.reshape(-1, epsilon.shape[-1]).T)
    return clinical.compute_participant_means(fit.study, by_unit) > fit.config.thresholds["epsilon"]
