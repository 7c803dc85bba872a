"""A fit's tables, formatted for the HTML page and the terminal."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd

from trialwise.inference.posterior.messages import select_violations
from trialwise.inference.posterior.summary import PosteriorSummary
from trialwise.inference.posterior.tables import CONTRAST_COLUMNS, excludes_zero, format_effect_title
from trialwise.report.figures import format_cell_labels
from trialwise.report.formatting import (
    DisplayTable,
    format_estimates,
    format_interval,
    format_number,
    pivot_wide,
    truncate_table,
)
from trialwise.stats.bayes_factors import format_bayes_factor, format_evidence
from trialwise.study.summary import summarize_by_group

_MAX_VIOLATION_ROWS = 12

type Row = Mapping[Any, Any]


def _format_significant_digits(value: float) -> str:
    return f"{value:#.2g}" if value < 9.95 else f"{float(f'{value:.2g}'):g}"


def mark_near_prior(row: Row, marker: str) -> str:
    """Return an effect's parameter, followed by ``marker`` if the posterior is close to the prior."""
    return f"{row['parameter']}{marker if row['near_prior'] else ''}"


def format_directional_bf(row: Row) -> str:
    """Format a row's directional Bayes factor, with its bound or its Monte Carlo error."""
    error = row["bf_direction_mcse"]
    text = format_bayes_factor(row["bf_direction"], row["bf_direction_bound"])
    return text if pd.isna(error) else f"{text} ({_format_significant_digits(error)})"


def format_bf10(row: Row, separator: str = "\n") -> str:
    """Format a row's BF10 with its bound, followed by its label."""
    value = format_bayes_factor(row["bf_nonzero"], row["bf_nonzero_bound"])
    return f"{value}{separator}{format_evidence(row['evidence_nonzero'])}".strip()


def _format_effect_row(row: Row) -> dict[str, str]:
    bound = row["bf_nonzero_bound"]
    return {
        "Parameter": mark_near_prior(row, " †"),
        "Median": format_number(row["median"], 2),
        "95% credible interval": format_interval(row["lower"], row["upper"], 2),
        "BF10": format_bayes_factor(row["bf_nonzero"], bound),
        "Evidence": format_evidence(row["evidence_nonzero"]),
        "BF10\nprior half as wide": format_bayes_factor(row["bf_nonzero_half_prior"], bound),
        "BF10\ntwice as wide": format_bayes_factor(row["bf_nonzero_double_prior"], bound),
        "Odds of + against -\nsign only (MC error)": format_directional_bf(row),
    }


def format_effect_tables(fit: PosteriorSummary) -> Iterator[DisplayTable]:
    for _, rows in fit.effects.groupby(CONTRAST_COLUMNS, sort=False):
        cells = pd.DataFrame(map(_format_effect_row, rows.to_dict("records")))
        note = "† The posterior is close to the prior." if rows["near_prior"].any() else ""
        highlighted_rows = np.flatnonzero(excludes_zero(rows)).tolist()
        yield DisplayTable(format_effect_title(rows), cells, note=note, highlighted_rows=highlighted_rows)


def format_terminal_effect_tables(fit: PosteriorSummary) -> Iterator[DisplayTable]:
    def format_compact_bf(bayes_factor: float, bound: str) -> str:
        return f"{bound}{bayes_factor:.0f}" if bayes_factor >= 10 else f"{bound}{bayes_factor:.2g}"

    for _, rows in fit.effects.groupby(CONTRAST_COLUMNS, sort=False):
        cells = [
            {
                "parameter": mark_near_prior(row, "*"),
                "median [95%]": f"{row['median']:5.2f} [{row['lower']:5.2f}, {row['upper']:5.2f}]",
                "BF10": format_compact_bf(row["bf_nonzero"], row["bf_nonzero_bound"]),
                "evidence": format_evidence(row["evidence_nonzero"]),
                "+/- odds": format_compact_bf(row["bf_direction"], row["bf_direction_bound"]),
            }
            for row in rows.to_dict("records")
        ]
        yield DisplayTable(format_effect_title(rows), pd.DataFrame(cells))


def format_sensitivity_tables(fit: PosteriorSummary) -> Iterator[DisplayTable]:
    for _, rows in fit.sensitivity.groupby(CONTRAST_COLUMNS, sort=False):
        weaker, stronger = (
            rows.rename(columns={f"{name}_{power}": name for name in ("median", "lower", "upper")})
            for power in ("weaker", "stronger")
        )
        fitted = pd.Series(format_estimates(fit.effects.loc[rows.index], 2, " "), rows.index)
        sensitivity, noise = rows["sensitivity"].map(format_number), rows["noise"].map(format_number)
        cells = {
            "Parameter": rows["parameter"] + np.where(rows["changes_finding"], " ‡", ""),
            "Sensitivity\n(noise)": sensitivity + " (" + noise + ")",
            "Mostly to\nthe priors of": rows["mostly_to"],
            "Weaker priors\nmedian [95%]": format_estimates(weaker, 2, " "),
            "As fitted\nwith its evidence": fitted + "\n" + rows["evidence_nonzero"].map(format_evidence),
            "Stronger priors": format_estimates(stronger, 2, " "),
        }
        note = "‡ Whether the interval excludes zero changes. " if rows["changes_finding"].any() else ""
        if weaker["median"].isna().any() or stronger["median"].isna().any():
            note += "A column is blank because its importance weights were unreliable."
        caption = f"Sensitivity of {format_effect_title(rows)}"
        yield DisplayTable(caption, pd.DataFrame(cells), 1, note, np.flatnonzero(rows["sensitive"]).tolist())


def format_parameters_table(fit: PosteriorSummary) -> DisplayTable:
    parameters = fit.parameters.model.all_parameters
    descriptions = {parameter.name: parameter.description for parameter in parameters}
    for name in descriptions.keys() & fit.parameters.fixed.keys():
        descriptions[name] += f"; fixed at {fit.parameters.fixed[name]:g}"
    note = ""
    if derived_names := fit.reported_parameters.derived_names:
        note = (
            f"Derived from the others: {', '.join(derived_names)}. A group's value is that of a participant "
            "at the group's median in every sampled parameter. Only those have priors and random-effect SDs."
        )
    cells = pd.DataFrame(descriptions.items(), columns=["Parameter", "Meaning"])
    return DisplayTable("The model's parameters", cells, 2, note)


def format_groups_table(fit: PosteriorSummary) -> DisplayTable:
    labels = pd.DataFrame({"Cell": format_cell_labels(fit.groups), "n": fit.groups["participants"]})
    cells = pivot_wide(labels, format_estimates(fit.groups), fit.reported_parameters.names)
    note = ""
    if (labels["n"] == 0).any():
        note = "A cell with n = 0 was not observed: its values follow from the effects alone."
    return truncate_table("Group medians with 95% credible intervals", cells, "groups.csv", note=note)


def format_contrasts_table(fit: PosteriorSummary) -> DisplayTable:
    rows = fit.contrasts[fit.contrasts["scale"] == "natural"]
    labels = pd.DataFrame({"Difference": rows["first"] + "\nminus " + rows["second"]})
    texts = format_estimates(rows)
    for index, row in enumerate(rows.to_dict("records")):
        if row["evidence_nonzero"]:
            # The label takes two lines, so that a column per parameter fits the page.
            texts[index] += "\nBF10 " + format_bf10(row).replace(" for ", "\nfor ")
    cells = pivot_wide(labels, texts, fit.reported_parameters.names)
    caption = "Differences between group medians, with 95% credible intervals"
    return truncate_table(caption, cells, "contrasts.csv")


def format_sds_table(fit: PosteriorSummary) -> DisplayTable:
    rows = fit.sds
    labels = [f"{term}\nin {group}" if group else term for term, group in rows[["term", "group"]].to_numpy()]
    cells = pivot_wide(pd.DataFrame({"SD of": labels}), format_estimates(rows, 2), fit.parameters.names)
    return DisplayTable(f"Random-effect SDs on the {fit.scale_name}, with 95% credible intervals", cells)


def format_individual_tables(fit: PosteriorSummary) -> list[DisplayTable]:
    """Format the individual medians, and the exceedance probabilities if the config has thresholds."""

    def label_units(rows: pd.DataFrame) -> pd.DataFrame:
        return pd.DataFrame({"Participant": rows["participant"] + "\n" + format_cell_labels(rows)})

    rows = fit.individuals
    cells = pivot_wide(label_units(rows), format_estimates(rows), fit.reported_parameters.names)
    tables = [truncate_table("Individual medians with 95% credible intervals", cells, "individuals.csv")]
    if fit.config.thresholds:
        rows = fit.thresholds
        headers = [f"{name} > {fit.config.thresholds[name]:g}" for name in rows["parameter"].unique()]
        cells = pivot_wide(label_units(rows), (format_number(value, 2) for value in rows["p_above"]), headers)
        caption = "The probability that a participant's value exceeds a threshold"
        tables.append(truncate_table(caption, cells, "thresholds.csv"))
    return tables


def format_predictive_table(fit: PosteriorSummary) -> DisplayTable:
    rows = fit.predictive
    scores = [score for score in fit.study.family.scores if score.name in set(rows["score"])]
    cells = {
        "Score": rows["score"].map({score.name: score.label for score in scores}),
        "Cell": format_cell_labels(rows),
        "n": rows["n"],
        "Observed": rows["observed"].map(format_number),
        "Predicted\nmedian [95% interval]": format_estimates(rows, separator=" "),
        "Replicates above\nthe observed": rows["p_greater"].map("{:.0%}".format, na_action="ignore"),
    }
    notes = [f"{score.label}: {score.description[0].lower()}{score.description[1:]}" for score in scores]
    note, outside = " ".join(notes), np.flatnonzero(rows["outside"]).tolist()
    return DisplayTable("Observed and posterior predictive scores", pd.DataFrame(cells), 2, note, outside)


def format_diagnostic_tables(fit: PosteriorSummary) -> list[DisplayTable]:
    """Format the worst diagnostics at each level, and the quantities that fail the convergence criteria."""
    extremes = [
        {
            "Level": level,
            "Quantities": f"{len(rows):,}",
            "Highest R-hat": f"{rows['r_hat'].max(skipna=False):.3f}",
            "Lowest bulk ESS": f"{rows['ess_bulk'].min(skipna=False):,.0f}",
            "Lowest tail ESS": f"{rows['ess_tail'].min(skipna=False):,.0f}",
        }
        for level, rows in fit.diagnostics.groupby("level")
    ]
    tables = [DisplayTable("Convergence diagnostics", pd.DataFrame(extremes))]
    if len(violations := select_violations(fit.diagnostics)):
        rows = violations.sort_values("r_hat", ascending=False, na_position="first").head(_MAX_VIOLATION_ROWS)
        cells = {
            "Quantity": rows["quantity"],
            "R-hat": rows["r_hat"].map("{:.3f}".format),
            "Bulk ESS": rows["ess_bulk"].map("{:,.0f}".format),
            "Tail ESS": rows["ess_tail"].map("{:,.0f}".format),
        }
        note = f"{len(rows)} of {len(violations):,} are shown. diagnostics.csv contains them all."
        tables.append(DisplayTable("Quantities that fail the criteria", pd.DataFrame(cells), note=note))
    return tables


def _format_headers(table: pd.DataFrame) -> pd.DataFrame:
    return table.rename(columns=lambda name: name[0].upper() + name[1:].replace("_", " "))


def format_sample_table(fit: PosteriorSummary) -> DisplayTable:
    return DisplayTable("The analysed sample", _format_headers(summarize_by_group(fit.study)))


def format_exclusions_table(fit: PosteriorSummary) -> DisplayTable:
    cells = _format_headers(fit.study.exclusions.dropna(axis="columns", how="all"))
    return truncate_table("Exclusions", cells, "exclusions.csv", label_column_count=len(cells.columns))


def format_priors_table(fit: PosteriorSummary) -> DisplayTable:
    caption = f"Bounds, and priors on the {fit.scale_name}"
    cells = _format_headers(fit.plan.tabulate_priors())
    return DisplayTable(caption, cells, note="N(m, s) has mean m and SD s.")


def _format_mean_sd(mean: float, sd: float, decimals: int, separator: str = " ") -> str:
    text = format_number(mean, decimals)
    return text if pd.isna(sd) else f"{text}{separator}({format_number(sd, decimals)})"


def _format_descriptives(rows: pd.DataFrame) -> DisplayTable:
    cells_by_group: dict[str, dict[str, str]] = {}
    for row in rows.to_dict("records"):
        name, text = row["measure"], str(row["n"])
        if pd.notna(row["level"]):
            name = f"{name}: {row['level']}"
            text += f" ({row['percent']:.0f}%)" if pd.notna(row["percent"]) else ""
        elif not row["n"]:
            text = ""
        elif pd.notna(row["mean"]):
            text = _format_mean_sd(row["mean"], row["sd"], 2) + (f", n = {text}" if row["missing"] else "")
        cells_by_group.setdefault(row["group"], {})[name] = text
    cells = pd.DataFrame(cells_by_group).reset_index(names="Measure", allow_duplicates=True)
    return truncate_table("The participants: mean (SD), or count (%)", cells, "descriptives.csv")


def _format_splits(rows: pd.DataFrame, parameter_names: list[str]) -> DisplayTable:
    labels = {"Split": rows["split"] + ": " + rows["level"], "Cell": format_cell_labels(rows), "n": rows["n"]}
    texts = [_format_mean_sd(mean, sd, 3, "\n") for mean, sd in rows[["mean", "sd"]].to_numpy()]
    return truncate_table(
        "The parameters split by the participants' characteristics: mean (SD), pooled over posterior draws",
        pivot_wide(pd.DataFrame(labels), texts, parameter_names),
        "splits.csv",
        label_column_count=2,
        note="A numeric column with more than two values is split at the median of each participant's group.",
    )


def _format_correlations(correlations: pd.DataFrame, parameter_names: list[str]) -> DisplayTable:
    # A measure that a group lacks would be a blank row.
    rows = correlations[correlations["n"] > 0]
    labels = pd.DataFrame({"Measure": rows["measure"], "Group": rows["group"], "n": rows["n"]})
    texts = [
        f"{estimate}\nBF10 {format_bayes_factor(bf10)}" if estimate else ""
        for estimate, bf10 in zip(format_estimates(rows, 2, center_column="rho"), rows["bf"], strict=True)
    ]
    return truncate_table(
        "Correlations of the parameters with clinical measures: medians with 95% credible intervals",
        pivot_wide(labels, texts, parameter_names),
        "correlations.csv",
        label_column_count=2,
        note=f"BF10 compares a correlation with none. {rows['bf'].count()} correlations were examined, and "
        "their Bayes factors are not adjusted for that number. A cell is blank if there are too few "
        "participants, if the measure is constant, or if it is a covariate in the formula: see its effect.",
    )


def format_participant_tables(fit: PosteriorSummary) -> Iterator[DisplayTable]:
    if len(fit.descriptives):
        yield _format_descriptives(fit.descriptives)
    if len(fit.splits):
        yield _format_splits(fit.splits, fit.reported_parameters.names)
    if len(fit.correlations):
        yield _format_correlations(fit.correlations, fit.reported_parameters.names)
