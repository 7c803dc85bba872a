"""Files that were concatenated, with headers that differ."""

import openpyxl
import pandas as pd
import pytest

from tests.study.family_samples import make_selection_study
from tests.study.samples import (
    SAMPLE_GROUPS,
    assert_is_sample,
    load_study,
    make_sample,
    read_error_message,
    replace_cells,
    to_csv_text,
)

TRANSFORMS = {
    "extra column": lambda part: part.assign(latency="900"),
    "extra known column": lambda part: part.assign(rt="900"),
    "reordered": lambda part: part.iloc[:, ::-1],
    "upper case": lambda part: part.rename(columns=str.upper),
}


def write_parts(path, parts):
    if path.suffix == ".csv":
        path.write_text("".join(part.to_csv(index=False) for part in parts), encoding="utf-8")
        return path
    workbook = openpyxl.Workbook()
    for part in parts:
        for row in (part.columns, *part.to_numpy()):
            workbook.active.append(list(row))
    workbook.save(path)
    return path


@pytest.mark.parametrize("transform", TRANSFORMS)
@pytest.mark.parametrize("part_index", [0, 1])
@pytest.mark.parametrize("name", ["study.csv", "study.xlsx"])
@pytest.mark.slow
def test_each_part_is_read_under_its_own_header(transform, part_index, name, tmp_path):
    parts = [make_sample()[:12], make_sample()[12:]]
    parts[part_index] = TRANSFORMS[transform](parts[part_index])
    assert_is_sample(load_study(write_parts(tmp_path / name, parts)))


@pytest.mark.parametrize("split_index", [498, 499, 500, 501])
@pytest.mark.slow
def test_a_header_after_many_rows_preserves_values_and_row_numbers(split_index, tmp_path):
    frame = pd.concat([make_selection_study(seed).assign(session=seed) for seed in (1, 2)], ignore_index=True)

    def write_split_table(table):
        return write_parts(tmp_path / "study.csv", [table[:split_index], table[split_index:].iloc[:, ::-1]])

    assert to_csv_text(load_study(write_split_table(frame))) == to_csv_text(load_study(frame))
    assert "column `response`, row 553:" in read_error_message(
        write_split_table(replace_cells(frame, 550, response=7))
    )


def test_a_concatenated_participants_table_retains_every_participant(tmp_path):
    participants = pd.DataFrame(SAMPLE_GROUPS.items(), columns=["participant", "group"])
    path = write_parts(
        tmp_path / "participants.csv", [participants[:2], participants[2:].assign(site="north")]
    )
    assert_is_sample(load_study(make_sample().drop(columns="group"), path))


@pytest.mark.parametrize("options", [{"header": False}, {"sep": ";"}], ids=str)
def test_data_above_the_first_header_is_rejected(options, tmp_path):
    text = make_sample()[:12].to_csv(index=False, **options) + make_sample()[12:].assign(rt="9").to_csv(
        index=False
    )
    (tmp_path / "study.csv").write_text(text, encoding="utf-8")
    assert "looks like data" in read_error_message(tmp_path / "study.csv")


def test_metadata_with_known_names_is_not_read_as_the_header(tmp_path):
    text = "Subject,all,Session,1,Group,both\n" + make_sample().to_csv(index=False)
    (tmp_path / "study.csv").write_text(text, encoding="utf-8")
    assert_is_sample(load_study(tmp_path / "study.csv"))


def test_unread_sheets_raise_an_error_or_warning(tmp_path):
    path = tmp_path / "study.xlsx"
    with pd.ExcelWriter(path) as writer:
        make_sample()[:24].to_excel(writer, sheet_name="first", index=False)
        make_sample()[24:].to_excel(writer, sheet_name="rest", index=False, header=False)
    assert "sheet 'rest' looks like more rows" in read_error_message(path)
    workbook = openpyxl.load_workbook(path)
    workbook["rest"].sheet_state = "hidden"
    workbook.save(path)
    assert "hidden sheets rest" in " ".join(load_study(path).notes)
