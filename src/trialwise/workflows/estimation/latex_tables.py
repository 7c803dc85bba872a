"""A fit's tables, with the columns and captions of their LaTeX versions."""

from collections.abc import Mapping

import pandas as pd

from trialwise.inference.posterior.tables import CONTRAST_COLUMNS, format_contrast
from trialwise.report.formatting import DisplayTable, format_estimates
from trialwise.stats.bayes_factors import NONZERO_COLUMNS, format_bayes_factor, format_evidence
from trialwise.workflows.estimation.report_tables import format_bf10, format_directional_bf, mark_near_prior

_CAPTIONS = {
    "effects": "Effects on the {scale}. BF10 compares an effect with no effect, and the evidence is its "
    "label. BF direction gives an effect's sign, not its existence. * marks a posterior that is close to "
    "its prior",
    "sensitivity": "Power-scaling sensitivity of each effect to the priors, with a threshold of 0.05",
    "contrasts": "Differences between group medians, with 95% credible intervals",
    "groups": "Group medians with 95% credible intervals",
    "individuals": "Individual medians with 95% credible intervals",
    "sds": "Random-effect SDs on the {scale}, with 95% credible intervals",
    "predictive": "Observed scores, with their posterior predictive medians and 95% intervals",
    "exclusions": "Exclusions",
    "descriptives": "The participants",
    "splits": "The parameters split by the participants' characteristics, pooled over posterior draws",
    "correlations": "Population correlations (rho) of the parameters with clinical measures, with 95% "
    "credible intervals and BF10, allowing for the uncertainty of individual estimates",
}
# Omitted so that the tables fit the width of a page.
_CSV_ONLY_COLUMNS = ["q25", "q75", "se", "log10_bf", "outside", "min", "max"]


def format_latex_tables(tables: Mapping[str, pd.DataFrame], scale_name: str) -> dict[str, DisplayTable]:
    """Return the nonempty tables that have a LaTeX version, by relative path."""
    return {
        f"tables/{name}": DisplayTable(_CAPTIONS[name].format(scale=scale_name), _select_columns(name, table))
        for name, table in tables.items()
        if name in _CAPTIONS and len(table)
    }


def _format_effects(effects: pd.DataFrame) -> pd.DataFrame:
    table = effects.iloc[effects.groupby(CONTRAST_COLUMNS, sort=False).ngroup().argsort(kind="stable")]
    rows = table.to_dict("records")
    return pd.DataFrame(
        {
            "effect": table["effect"],
            "contrast": [format_contrast(row["contrast"], row["at"]) for row in rows],
            "parameter": [mark_near_prior(row, "*") for row in rows],
            "median [95%]": format_estimates(table, 2, " "),
            "BF10": [format_bayes_factor(row["bf_nonzero"], row["bf_nonzero_bound"]) for row in rows],
            "evidence": table["evidence_nonzero"].map(format_evidence),
            "BF direction (MC error)": [format_directional_bf(row) for row in rows],
        }
    )


def _select_columns(name: str, table: pd.DataFrame) -> pd.DataFrame:
    if name == "effects":
        return _format_effects(table)
    if name == "sensitivity":
        evidence = table["evidence_nonzero"].map(format_evidence)
        return table.loc[:, "parameter":"noise"].assign(evidence=evidence)
    if name == "contrasts":
        bayes_factors = [format_bf10(row, ", ") for row in table.to_dict("records")]
        table = table.drop(columns=NONZERO_COLUMNS).assign(BF10=bayes_factors)
    if name == "correlations":
        table = table[["group", "measure", "quantity", "n", "rho", "lower", "upper", "bf", "evidence"]]
    if name in ("contrasts", "groups", "individuals", "sds"):
        table = table.drop(columns=["mean", "sd"])
    return table.drop(columns=_CSV_ONLY_COLUMNS, errors="ignore")
