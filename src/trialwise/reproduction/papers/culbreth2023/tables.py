"""The table layouts that the paper's sections share, each with a column of published results."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np
import pandas as pd

from trialwise.families.clock.scores import SCORES
from trialwise.report.formatting import DisplayTable, format_estimates, format_number, format_p_value
from trialwise.report.sections import Section, build_data_section
from trialwise.reproduction.papers.common import read_published
from trialwise.reproduction.papers.culbreth2023.participant_data import ParticipantData
from trialwise.stats.classical_tests import run_two_sample_t_test
from trialwise.stats.correlations import correlate_spearman
from trialwise.stats.regression import OMNIBUS_TERM

type DisplayColumns = dict[str, Iterable[object]]

_QUANTITY_LABELS = {score.name: score.label for score in SCORES} | {
    "rate_contrast": "alpha_go - alpha_nogo",
    "posterior_rate_contrast": "alpha_go - alpha_nogo, hierarchical",
    "p_explorer": "P(explorer), hierarchical",
}


def get_quantity_label(name: str) -> str:
    return _QUANTITY_LABELS.get(name, name)


def format_statistic(value: float, *degrees_of_freedom: float) -> str:
    """Format a test statistic as "2.98 (3, 186)"."""
    df_text = ", ".join(f"{df:.0f}" for df in degrees_of_freedom if pd.notna(df))
    return "" if pd.isna(value) else f"{format_number(value, 2)} ({df_text})".removesuffix(" ()")


def format_t_columns(rows: pd.DataFrame) -> DisplayColumns:
    return {"t (df)": map(format_statistic, rows["t"], rows["df"]), "p": map(format_p_value, rows["p"])}


def build_section(
    label: str, title: str, note: str, rows: pd.DataFrame, keys: list[str], columns: DisplayColumns
) -> Section:
    """Join ``rows`` to the published results on ``keys``. ``columns`` begins with one column per key."""
    results = read_published("culbreth2023", "results")
    by_row = results[results["exhibit"] == label].set_index("row")["result"]
    published = [by_row.get(" / ".join(map(str, key)), "") for key in rows[keys].to_numpy()]
    cells = pd.DataFrame({header: list(column) for header, column in columns.items()})
    caption, footnote, highlighted = "Ours", "", []
    if any(published):
        caption, cells["Published"] = "Ours, with the published results in the last column", published
    if "p" in rows and rows["p"].count():
        highlighted = np.flatnonzero(rows["p"] < 0.05).tolist()
        footnote = f"Rows with p < 0.05 are shaded, with no adjustment for these {rows['p'].count()} tests."
    rows = rows.reset_index(drop=True).assign(published_result=published)
    table = DisplayTable(caption, cells, len(keys), footnote, highlighted)
    return build_data_section(label, title, note, rows, table)


def build_group_table(
    participants: ParticipantData, label: str, title: str, note: str, quantities: Sequence[str]
) -> Section:
    """Tabulate each group's mean, and the t test between the groups."""
    by_role = participants.split_by_role(participants.values[list(quantities)])
    rows = pd.DataFrame({"quantity": quantities})
    columns: DisplayColumns = {"Measure": map(get_quantity_label, quantities)}
    for role, values in by_role.items():
        means, sds, counts = (column.to_numpy() for column in (values.mean(), values.std(), values.count()))
        rows = rows.assign(**{f"{role}_mean": means, f"{role}_sd": sds, f"{role}_n": counts})
        columns[f"{participants.group_labels[role]}\nmean (SD)"] = [
            f"{format_number(mean)} ({format_number(sd)})".removesuffix(" ()")
            for mean, sd in zip(means, sds, strict=True)
        ]
    if participants.has_two_groups:
        rows = rows.merge(run_two_sample_t_test(by_role["patients"], by_role["controls"]))
        rows.insert(1, "contrast", participants.contrast_label)
        columns[f"{participants.contrast_label}\n[95% CI]"] = format_estimates(rows, center_column="estimate")
        columns |= format_t_columns(rows)
        note += " The tests are Student's, and the CSV file also has Welch's p."
    return build_section(label, title, note, rows, ["quantity"], columns)


def build_correlation_table(
    participants: ParticipantData, label: str, title: str, note: str, left: pd.DataFrame, right: pd.DataFrame
) -> Section | None:
    """Tabulate the correlation of each column of ``left`` with each column of ``right``, within groups."""
    rows = correlate_spearman(left, right, participants.roles).rename(columns={"group": "role"})
    rows = rows[rows["n"] > 0]
    if rows.empty:
        return None
    rows.insert(0, "group", rows["role"].map(participants.group_labels))
    columns: DisplayColumns = {
        "Group": rows["group"],
        "Measure": rows["quantity"].map(get_quantity_label),
        "With": rows["measure"].map(get_quantity_label),
        "n": rows["n"],
        "rho": [format_number(rho, 2) for rho in rows["rho"]],
        "p": map(format_p_value, rows["p"]),
    }
    note = f"Spearman correlations within each group. {note}".strip()
    return build_section(label, title, note, rows, ["role", "quantity", "measure"], columns)


def build_regression_table(
    participants: ParticipantData, label: str, title: str, note: str, models: Mapping[str, pd.DataFrame]
) -> Section | None:
    """Tabulate ``models``, which maps each formula to its result from ``fit_regression``."""
    if not models:
        return None
    rows = pd.concat(models, names=["model"]).reset_index("model").reset_index(drop=True)
    estimates = zip(format_estimates(rows, center_column="estimate"), rows["problem"], strict=True)
    columns: DisplayColumns = {
        "Model": rows["model"].mask(rows["model"].duplicated(), ""),
        "Term": rows["term"],
        "n": rows["n"].astype("str").where(rows["term"] == OMNIBUS_TERM, ""),
        "Estimate\n[95% CI]": [estimate or error for estimate, error in estimates],
        "Statistic (df)": map(format_statistic, rows["statistic"], rows["df"], rows["df_error"]),
        "p": map(format_p_value, rows["p"]),
    }
    note += " Measures are centred, and a slope is per unit of its measure."
    if participants.has_two_groups:
        note += (
            f" Group is {participants.contrast_label}, coded +1/2 and -1/2, so a slope is the mean of both "
            "groups'. The paper does not state its coding, which matters for the main effects."
        )
    return build_section(label, title, note, rows, ["model", "term"], columns)
