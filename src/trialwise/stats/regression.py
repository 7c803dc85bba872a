"""Linear and logistic regressions of a participant-level outcome on group and measures."""

from collections.abc import Hashable, Sequence

import numpy as np
import pandas as pd
from scipy.optimize import linprog
from statsmodels.discrete.discrete_model import Logit
from statsmodels.regression.linear_model import OLS

from trialwise.base.arrays import Floats, has_variance

_ESTIMATE_COLUMNS = ["estimate", "se", "lower", "upper"]
_COLUMNS = ["term", "n", *_ESTIMATE_COLUMNS, "statistic", "df", "df_error", "p", "problem"]
OMNIBUS_TERM = "whole model"


def format_regression_formula(
    outcome: str, measures: Sequence[Hashable], has_groups: bool, has_interactions: bool = True
) -> str:
    """Format a label such as "explorer ~ group * iq". It is never parsed."""
    main_effects = " + ".join(map(str, measures))
    if not (has_groups and measures):
        return f"{outcome} ~ {main_effects or 'group'}"
    if not has_interactions:
        return f"{outcome} ~ group + {main_effects}"
    return f"{outcome} ~ group * {main_effects if len(measures) == 1 else f'({main_effects})'}"


def _build_regression_terms(
    measures: pd.DataFrame, is_second_group: "pd.Series[bool] | None", has_interactions: bool
) -> pd.DataFrame:
    terms = measures - measures.mean()
    if is_second_group is None:
        return terms
    group = (is_second_group.reindex(terms.index).astype(float) - 0.5).rename("group")
    interactions = [terms.mul(group, axis="index").add_prefix("group:")] if has_interactions else []
    return pd.concat([group, terms, *interactions], axis="columns")


def _has_separation(design: Floats, outcome: Floats) -> bool:
    """Return whether a hyperplane separates the outcomes, so that the likelihood has no maximum."""
    signed_design, zeros = design * (2 * outcome - 1)[:, None], np.zeros(len(design))
    solution = linprog(-signed_design.sum(axis=0), A_ub=-signed_design, b_ub=zeros, bounds=(-1, 1))
    return bool(solution.fun < -1e-6)


def _diagnose_regression(design: Floats, outcome: Floats, logistic: bool) -> str:
    if len(design) <= design.shape[1]:
        return "too few people"
    if not has_variance(outcome):
        return "the outcome is the same for everyone"
    if np.linalg.matrix_rank(design) < design.shape[1]:
        return "the predictors cannot be told apart"
    if logistic and _has_separation(design, outcome):
        return "the predictors separate the outcomes, so no finite estimate exists"
    return ""


def fit_regression(
    outcome: "pd.Series[float]",
    measures: pd.DataFrame,
    is_second_group: "pd.Series[bool] | None",
    *,
    logistic: bool,
    has_interactions: bool = True,
) -> pd.DataFrame:
    """Regress ``outcome`` on group and ``measures``, in the participants who have every value.

    Measures are mean-centered and keep their units. Group is coded -1/2 and +1/2, so a measure's slope is
    the mean of both groups' slopes. All inputs are indexed by participant.

    Parameters
    ----------
    outcome : Series
        0 or 1 if ``logistic``.
    is_second_group : Series of bool, or None if there is one group
    has_interactions : bool
        Add the interaction of group with each measure.

    Returns
    -------
    DataFrame
        A row per term, and an omnibus test: by likelihood ratio if ``logistic``, otherwise by F. If no
        estimate exists, the only row gives the reason in ``problem``.
    """
    complete_measures = measures.reindex(outcome.dropna().index).dropna().astype(float)
    terms = _build_regression_terms(complete_measures, is_second_group, has_interactions)
    y = np.asarray(outcome[complete_measures.index], dtype=np.float64)
    # Scaled for the fit, since a column of tiny values would make the design numerically rank-deficient.
    scale = np.append(terms.abs().max().replace(0, 1).fillna(1).to_numpy(dtype=float), 1)
    design = np.column_stack([terms, np.ones(len(y))]) / scale
    omnibus = {"term": OMNIBUS_TERM, "n": len(y), "problem": _diagnose_regression(design, y, logistic)}
    if omnibus["problem"]:
        return pd.DataFrame([omnibus], columns=_COLUMNS)
    if logistic:
        fit = Logit(y, design).fit(disp=False, maxiter=200)
        omnibus |= {"statistic": fit.llr, "df": fit.df_model, "p": fit.llr_pvalue}
    else:
        fit = OLS(y, design).fit()
        omnibus |= {"statistic": fit.fvalue, "df": fit.df_model, "df_error": fit.df_resid, "p": fit.f_pvalue}
    estimates = np.column_stack([fit.params, fit.bse, fit.conf_int()]) / scale[:, None]
    df = np.nan if logistic else fit.df_resid
    rows = pd.DataFrame(estimates[:-1], columns=_ESTIMATE_COLUMNS).assign(term=terms.columns, n=len(y))
    rows = rows.assign(statistic=fit.tvalues[:-1], df=df, p=fit.pvalues[:-1], problem="")
    return pd.DataFrame([*rows.to_dict("records"), omnibus], columns=_COLUMNS)
