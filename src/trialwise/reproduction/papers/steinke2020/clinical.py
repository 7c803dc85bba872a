"""The participants and their clinical measures: Tables A1 and A7."""

import numpy as np
import pandas as pd
from scipy.ndimage import gaussian_filter1d

from trialwise.base.arrays import Floats
from trialwise.io.text import normalize_header
from trialwise.report.formatting import format_number
from trialwise.report.sections import Section, build_data_section
from trialwise.reproduction.papers.common import build_comparison_table
from trialwise.reproduction.papers.steinke2020.design import FactorLevels, load_published_table
from trialwise.reproduction.papers.steinke2020.error_rates import ERROR_RATE_LABELS, compute_error_rates
from trialwise.stats.correlations import correlate_pearson
from trialwise.study.clinical import compute_participant_means, get_clinical_measures, get_participant_groups
from trialwise.workflows.estimation.fit import Fit

_KDE_BIN_COUNT = 1024
_NOT_MEASURED, _NOT_PUBLISHED = "not measured", "none published"


def _load_measure_labels() -> dict[str, str]:
    published = load_published_table("participants", "measure", "label")
    return ERROR_RATE_LABELS | dict(published[["measure", "label"]].to_numpy())


def _get_clinical_measures(fit: Fit) -> pd.DataFrame:
    """Return the participants table's measures, under the paper's names where the headers match."""
    table, labels = get_clinical_measures(fit.study, fit.config.clinical), _load_measure_labels()
    by_header = {normalize_header(text): name for name, label in labels.items() for text in (name, label)}
    names: list[str] = []
    for column in table.columns:
        name = by_header.get(normalize_header(column), column)
        is_duplicate = name in (*ERROR_RATE_LABELS, *names) or (name != column and name in table)
        names.append(f"{column} (participants table)" if is_duplicate else name)
    return table.set_axis(names, axis="columns")


def _get_group_roles(fit: Fit) -> "pd.Series[str]":
    levels = FactorLevels.from_plan(fit.plan)
    roles = {levels.controls: "controls", levels.patients: "patients"}
    return get_participant_groups(fit.study).astype("str").map(roles)


def _join_published_rows(published: pd.DataFrame, reproduced: pd.DataFrame, keys: list[str]) -> pd.DataFrame:
    """Outer-join the tables: the published rows in their order, then those that only the study has."""
    reproduced = reproduced.astype(dict.fromkeys(keys, "str"))
    rows = pd.concat([published[keys], reproduced[keys]]).drop_duplicates()
    return rows.merge(reproduced, how="left").merge(published, how="left")


def build_table_a1(fit: Fit) -> Section:
    groups, labels = _get_group_roles(fit), _load_measure_labels()
    records = [
        (name, group, values.mean(), values.std(), values.count())
        for name, column in _get_clinical_measures(fit).items()
        for group, values in column.dropna().groupby(groups)
    ]
    reproduced = pd.DataFrame(records, columns=["measure", "group", "mean", "sd", "n"])
    published = load_published_table("participants", "measure", "label", "group").drop(columns="label")
    rows = _join_published_rows(published, reproduced, ["measure", "group"])
    texts: dict[str, dict[str, str]] = {}
    for row in rows.to_dict("records"):
        text, published_text = _NOT_MEASURED, _NOT_PUBLISHED
        if pd.notna(row["mean"]):
            text = f"{row['mean']:.2f} ({row['sd']:.2f}), {row['n']:.0f}".replace(" (nan)", "")
        if pd.notna(row["published_mean"]):
            published_text = f"{row['published_mean']} ({row['published_sd']}), {row['published_n']}"
        group, measure = row["group"].capitalize(), labels.get(row["measure"], row["measure"])
        texts.setdefault(measure, {}).update({f"{group}\nours": text, f"{group}\npublished": published_text})
    counts = groups.value_counts()
    note = (
        f"Mean (SD), n. We have {counts['controls']} controls and {counts['patients']} patients, and the "
        "paper 34 and 16. Our measures come from the participants table."
    )
    cells = pd.DataFrame.from_dict(texts, orient="index").reindex(list(texts)).reset_index(names="Measure")
    return build_data_section("Table A1", "The participants", note, rows, build_comparison_table(cells))


def estimate_mode(draws: Floats) -> float:
    """Return the peak of a Gaussian KDE with Silverman's bandwidth, reflected at the extreme draws."""
    scale = min(draws.std(), np.ptp(np.quantile(draws, [0.25, 0.75])) / 1.34)
    if scale == 0:
        return float(np.median(draws))
    counts, edges = np.histogram(draws, _KDE_BIN_COUNT)
    bandwidth = 0.9 * scale * len(draws) ** -0.2 / (edges[1] - edges[0])
    peak_index = gaussian_filter1d(counts.astype(float), max(bandwidth, 0.5), mode="reflect").argmax()
    return float(edges[peak_index : peak_index + 2].mean())


def _estimate_participant_modes(fit: Fit) -> pd.DataFrame:
    eta, modes = fit.idata["posterior"]["eta"].to_numpy(), {}
    for participant, units in fit.study.units.groupby("participant", observed=True).indices.items():
        pooled = fit.parameters.to_values(eta[:, :, units].astype(float)).mean(axis=2)
        modes[participant] = [estimate_mode(draws) for draws in pooled.reshape(-1, pooled.shape[-1]).T]
    return pd.DataFrame.from_dict(modes, orient="index", columns=fit.parameters.names)


def _format_correlation(r: float, bf: float) -> str:
    stars = "".join("*" for threshold in (3, 10, 100) if bf >= threshold)
    return f"{format_number(r, 2)} {stars}".strip()


def _load_published_correlations() -> pd.DataFrame:
    rows = load_published_table("correlations", "group", "measure")
    rows = rows.melt(["group", "measure"], ignore_index=False).sort_index(kind="stable")
    parts = rows["value"].str.partition(" ")
    return rows[["group", "measure"]].assign(
        parameter=rows["variable"].str.removeprefix("published_"),
        published_r=parts[0].astype(float),
        published_stars=parts[2],
    )


def build_table_a7(fit: Fit) -> Section:
    labels, keys = _load_measure_labels(), ["group", "measure", "parameter"]
    error_rates = compute_participant_means(fit.study, compute_error_rates(fit))
    measures = error_rates.join(_get_clinical_measures(fit))
    reproduced = correlate_pearson(_estimate_participant_modes(fit), measures, _get_group_roles(fit))
    reproduced = reproduced[reproduced["n"] > 0].rename(columns={"quantity": "parameter"})
    rows = _join_published_rows(_load_published_correlations(), reproduced[[*keys, "n", "r", "bf"]], keys)
    rows = rows.sort_values("group", kind="stable", ignore_index=True).assign(converged=fit.converged)
    records = []
    for _, subset in rows.groupby(["group", "measure"], sort=False):
        group, measure = subset[["group", "measure"]].iloc[0]
        row_labels, is_published = (labels.get(measure, measure), group), subset["published_r"].notna().any()
        if subset["n"].notna().any():
            source = "ours" if is_published else f"ours ({_NOT_PUBLISHED})"
            records.append((*row_labels, source, *map(_format_correlation, subset["r"], subset["bf"])))
        if is_published:
            texts = subset["published_r"].map("{:.2f} ".format) + subset["published_stars"]
            records.append((*row_labels, "published", *texts.str.strip()))
    cells = pd.DataFrame(records, columns=["Measure", "Group", "Source", *fit.parameters.names])
    note = (
        "Pearson correlations with each participant's posterior mode, after averaging both sessions draw by "
        "draw. Stars mark substantial (*), strong (**) and extreme (***) evidence for a correlation. A "
        f"measure without a row of ours was {_NOT_MEASURED} in our study. This is the paper's method, which "
        "treats shrunken estimates as exact and so overstates certainty. The fit's own correlations.csv "
        "allows for their uncertainty."
    )
    title = "Correlations of the parameters with error rates and clinical measures"
    table = build_comparison_table(cells, 3, np.flatnonzero(cells["Source"] != "published").tolist())
    return build_data_section("Table A7", title, note, rows, table)
