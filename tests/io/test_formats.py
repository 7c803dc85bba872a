import unicodedata
import zipfile
from datetime import datetime

import numpy as np
import openpyxl
import pandas as pd
import pyreadstat
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.study.samples import (
    SAMPLE_GROUPS,
    assert_is_sample,
    load_study,
    make_sample,
    read_error_message,
    recode_cells,
    replace_cells,
    save_frame,
)
from trialwise.base.errors import InputError
from trialwise.io.formats import read_text
from trialwise.io.raw_table import MAX_WORKBOOK_BYTES

pytestmark = pytest.mark.slow

CSV_TEXT = make_sample().to_csv(index=False, lineterminator="\n")
HEADER, BODY = CSV_TEXT.split("\n", 1)

CSV_VARIANTS = {
    "clean": CSV_TEXT,
    "semicolons": CSV_TEXT.replace(",", ";"),
    "tabs": CSV_TEXT.replace(",", "\t"),
    "pipes": CSV_TEXT.replace(",", "|"),
    "separator line": "sep=;\n" + CSV_TEXT.replace(",", ";"),
    "crlf": CSV_TEXT.replace("\n", "\r\n"),
    "cr": CSV_TEXT.replace("\n", "\r"),
    "no last newline": CSV_TEXT.rstrip("\n"),
    "title rows": "Card sorting; wave 2\nExported,2024-03-01\n\n" + CSV_TEXT,
    "blank rows": CSV_TEXT.replace("\n", "\n\n"),
    "rows of separators": CSV_TEXT.replace("\n", "\n,,,,,,,,,\n  \n"),
    "trailing separators": CSV_TEXT.replace("\n", ",,\n"),
    "trailing separators below the header": f"{HEADER}\n" + BODY.replace("\n", ",\n"),
    "unnamed index": make_sample().to_csv(),
    "quoted": make_sample().to_csv(index=False, quoting=1),
    "header case": f"{HEADER.upper()}\n{BODY}",
    "header words": f"{HEADER.replace('_', ' ').title()}\n{BODY}",
    "padded cells": CSV_TEXT.replace(",", " , "),
    "no-break spaces": CSV_TEXT.replace(",", "\xa0,").replace("P 10", "P\xa010"),
    "decomposed accents": unicodedata.normalize("NFD", CSV_TEXT),
    "full-width digits": CSV_TEXT.replace("1", "\uff11"),
    "concatenated files": CSV_TEXT.replace("\nMüller", f"\n\ufeff{HEADER}\nMüller", 1),
    "columns reversed": make_sample().iloc[:, ::-1].to_csv(index=False),
    "rows shuffled": make_sample().sample(frac=1, random_state=1).to_csv(index=False),
    "remarks with line breaks": make_sample().assign(remark='tired,\nsaid "stop"').to_csv(index=False),
}


@pytest.mark.parametrize("variant", CSV_VARIANTS)
def test_every_csv_variant_reads_as_the_sample(variant, tmp_path):
    (tmp_path / "study.csv").write_bytes(CSV_VARIANTS[variant].encode())
    assert_is_sample(load_study(tmp_path / "study.csv"))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("name", ["Müller", "Zoë", "Ångström", "Ñ", "Šárka", "O\u2019Neil", "µ2", "ß"])
def test_ids_are_decoded_in_each_encoding(encoding, name, tmp_path):
    path = save_frame(
        recode_cells(make_sample(), "participant", {"Müller": name}), tmp_path / "s.csv", encoding=encoding
    )
    assert set(load_study(path).participants["participant"]) == {*SAMPLE_GROUPS, name} - ({"Müller"} - {name})


@pytest.mark.parametrize("text", ["37 ℃, 61 µm, 82 ㎡, № 47", "P²", "Лоди", "臂槽", "<script>", "a|b;c"])
def test_unicode_and_markup_are_preserved(text, tmp_path):
    path = save_frame(recode_cells(make_sample(), "participant", {"Müller": text}), tmp_path / "study.csv")
    assert text in set(load_study(path).participants["participant"])


@pytest.mark.parametrize(("decimal_mark", "separator"), [(".", ","), (",", ";")])
def test_integers_may_have_a_decimal_suffix(decimal_mark, separator, tmp_path):
    frame = make_sample()
    frame.iloc[:, 3:] = frame.iloc[:, 3:].map(lambda cell: cell and f"{cell}{decimal_mark}0")
    assert_is_sample(load_study(save_frame(frame, tmp_path / "study.csv", sep=separator)))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "is empty"),
        (HEADER, "no trials"),
        (BODY, "no row of column names"),
        (CSV_TEXT + "7,HC,,2,7,1\n", "row 50: it has 6 cells, but there are 10 column names"),
        (CSV_TEXT + "7,HC,,2,7,1,2,3,1,0,1\n", "row 50: it has 11 cells"),
        (CSV_TEXT.replace("\nMüller", '\n"Müller', 1), "row 26: a quote is not closed"),
        (CSV_TEXT + "Total,,,72,168,120,120,120,110,25\n", "row 50"),
    ],
    ids=["empty", "header only", "no header", "too few cells", "too many cells", "unmatched quote", "totals"],
)
def test_a_malformed_file_is_rejected_with_its_cause(text, cause, tmp_path):
    (tmp_path / "study.csv").write_text(text, encoding="utf-8")
    assert cause in read_error_message(tmp_path / "study.csv")


def test_two_unmatched_quotes_do_not_merge_rows(tmp_path):
    frame = replace_cells(replace_cells(make_sample().assign(remark=""), 2, remark="OPEN"), 5, remark="CLOSE")
    text = frame.to_csv(index=False).replace("OPEN", '"tired').replace("CLOSE", 'better"')
    (tmp_path / "study.csv").write_text(text, encoding="utf-8")
    assert "row 4: a quoted cell spans later rows" in read_error_message(tmp_path / "study.csv")


def test_row_numbers_count_title_and_blank_rows(tmp_path):
    text = replace_cells(make_sample(), 0, response="9").to_csv(index=False).replace("\n", "\n\n", 1)
    (tmp_path / "study.csv").write_text("A title\n\n" + text, encoding="utf-8")
    assert "column `response`, row 5: '9'" in read_error_message(tmp_path / "study.csv")


@pytest.mark.parametrize(
    "data", [bytes(range(256)), CSV_TEXT.encode("utf-16-le")], ids=["binary", "no byte-order mark"]
)
def test_an_unsupported_encoding_is_rejected(data, tmp_path):
    (tmp_path / "study.csv").write_bytes(data)
    assert "Save it as CSV UTF-8" in read_error_message(tmp_path / "study.csv")


@given(name=st.text(st.characters(codec="utf-8", min_codepoint=32), max_size=8))
def test_utf_8_is_never_decoded_as_another_encoding(name, tmp_path_factory):
    path, text = tmp_path_factory.getbasetemp() / "encoded.csv", CSV_TEXT.replace("Müller", name)
    path.write_bytes(text.encode())
    assert read_text(path) == text


def make_numeric_sample(dtype=None):
    frame = make_sample()
    columns = {name: pd.to_numeric(frame[name]) for name in frame.columns[3:]}
    return frame.assign(**{name: values.astype(dtype or values.dtype) for name, values in columns.items()})


def write_workbook(path, **sheets):
    with pd.ExcelWriter(path) as writer:
        for name, frame in sheets.items():
            frame.to_excel(writer, sheet_name=name, index=False)
    return path


def write_workbook_cell(path, address, value):
    book = openpyxl.load_workbook(save_frame(make_numeric_sample(), path))
    book.active[address] = value
    book.save(path)
    return path


@pytest.mark.parametrize(
    ("frame", "options"),
    [
        (make_sample(), {}),
        (make_numeric_sample(), {}),
        (make_numeric_sample(), {"index": True, "startrow": 3, "startcol": 2}),
        (
            make_numeric_sample().assign(feedback=make_numeric_sample()["feedback"].map({1: True, 0: False})),
            {},
        ),
    ],
    ids=["text cells", "number cells", "away from A1", "true and false"],
)
def test_a_workbook_reads_as_the_csv(frame, options, tmp_path):
    assert_is_sample(load_study(save_frame(frame, tmp_path / "study.xlsx", **options)))


def test_date_cells_are_sessions(tmp_path):
    dates = make_numeric_sample()["session"].map({1: datetime(2024, 1, 12), 2: datetime(2024, 12, 1)})
    assert_is_sample(
        load_study(save_frame(make_numeric_sample().assign(session=dates), tmp_path / "study.xlsx"))
    )


def test_row_numbers_match_the_spreadsheet(tmp_path):
    path = save_frame(replace_cells(make_sample(), 0, response="9"), tmp_path / "study.xlsx", startrow=3)
    assert "column `response`, row 5: '9'" in read_error_message(path)


def test_trials_and_participants_may_share_a_workbook_with_notes(tmp_path):
    participants = make_sample()[["participant", "group"]].drop_duplicates()
    notes = pd.DataFrame({"note": ["see the protocol"]})
    path = write_workbook(
        tmp_path / "s.xlsx",
        notes=notes,
        participants=participants,
        trials=make_numeric_sample().drop(columns="group"),
    )
    assert_is_sample(load_study(path, path))


def test_several_sheets_of_trials_need_the_config(tmp_path):
    path = write_workbook(
        tmp_path / "study.xlsx", HC=make_numeric_sample()[:24], PD=make_numeric_sample()[24:]
    )
    assert '`sheets = ["HC", "PD"]`' in read_error_message(path)
    assert_is_sample(load_study(path, coding={"sheets": ["hc", "PD"]}))
    assert "has no sheet 'AD'" in read_error_message(path, coding={"sheets": "AD"})


@pytest.mark.parametrize(("cell", "expected"), [("#DIV/0!", "#DIV/0!"), ("=F3", "FORMULA WITHOUT A RESULT")])
def test_a_failed_formula_is_not_a_missed_trial(cell, expected, tmp_path):
    message = read_error_message(write_workbook_cell(tmp_path / "study.xlsx", "I3", cell))
    assert "column `response`, row 3" in message
    assert expected in message


def test_a_distant_cell_is_rejected_before_the_sheet_is_allocated(tmp_path):
    assert "stray cell" in read_error_message(write_workbook_cell(tmp_path / "study.xlsx", "XFD1048576", "x"))


def test_an_archive_over_the_uncompressed_size_limit_is_rejected(tmp_path):
    path = save_frame(make_numeric_sample(), tmp_path / "study.xlsx")
    with (
        zipfile.ZipFile(path, "a", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
        archive.open("xl/worksheets/sheet2.xml", "w") as part,
    ):
        for _ in range(MAX_WORKBOOK_BYTES // 10**7 + 1):
            part.write(b" " * 10**7)
    assert "expands to more than 600 MB" in read_error_message(path)


def test_a_long_shared_string_in_many_cells_is_rejected(tmp_path):
    cell = '<c t="s"><v>0</v></c>'
    parts = {
        "xl/sharedStrings.xml": f"<sst><si><t>{'x' * 30_000}</t></si></sst>",
        "xl/worksheets/sheet1.xml": f"<worksheet><sheetData>{f'<row>{cell * 100}</row>' * 201}</sheetData>"
        "</worksheet>",
    }
    with (
        zipfile.ZipFile(save_frame(make_numeric_sample(), tmp_path / "original.xlsx")) as original,
        zipfile.ZipFile(tmp_path / "study.xlsx", "w") as archive,
    ):
        for name, content in ({name: original.read(name) for name in original.namelist()} | parts).items():
            archive.writestr(name, content)
    assert "expands to more than 600 MB" in read_error_message(tmp_path / "study.xlsx")


def test_a_csv_renamed_to_xlsx_is_rejected(tmp_path):
    assert "not an xlsx workbook" in read_error_message(
        save_frame(make_sample(), tmp_path / "s.csv").rename(tmp_path / "s.xlsx")
    )


def test_a_damaged_workbook_is_rejected_or_still_reads_the_same(tmp_path):
    path = save_frame(make_numeric_sample(), tmp_path / "study.xlsx")
    content, rng, rejected_count = path.read_bytes(), np.random.default_rng(0), 0
    for offset in rng.integers(len(content), size=40):
        path.write_bytes(content[:offset] + bytes([content[offset] ^ 0xFF]) + content[offset + 1 :])
        try:
            assert_is_sample(load_study(path))
        except InputError:
            rejected_count += 1
    assert rejected_count


def test_a_distant_cell_that_is_only_formatted_is_ignored(tmp_path):
    book = openpyxl.load_workbook(save_frame(make_numeric_sample(), tmp_path / "study.xlsx"))
    book.active["XFD1048576"].number_format = "0.00"
    book.save(tmp_path / "study.xlsx")
    assert_is_sample(load_study(tmp_path / "study.xlsx"))


def test_value_labels_apply_to_groups_and_feedback_but_not_keys(tmp_path):
    frame = make_numeric_sample(float)
    frame = frame.assign(group=frame["group"].map({"HC": 1.0, "PD": 2.0}), feedback=2 - frame["feedback"])
    labels = {
        "group": {1: "HC", 2: "PD"},
        "feedback": {1: "correct", 2: "incorrect"},
        "response": {1: "far left", 2: "left", 3: "right", 4: "far right"},
    }
    pyreadstat.write_sav(frame, tmp_path / "study.sav", variable_value_labels=labels)
    assert_is_sample(load_study(tmp_path / "study.sav"))


def test_a_declared_missing_value_is_a_missed_trial(tmp_path):
    frame = make_numeric_sample(float).fillna({"response": 99})
    pyreadstat.write_sav(frame, tmp_path / "study.sav", missing_ranges={"response": [99]})
    assert_is_sample(load_study(tmp_path / "study.sav"))


def test_a_file_that_is_not_spss_is_rejected(tmp_path):
    (tmp_path / "study.sav").write_text("participant,trial\n")
    assert "cannot be read as SPSS data" in read_error_message(tmp_path / "study.sav")


STAGE_LABELS = {1: "unilateral", 2: "bilateral", 3: "postural instability", 4: "disabled"}


def write_participants(path, name, codes, labels, measure="unknown"):
    frame = pd.DataFrame({"id": ["007", "7", "Müller", "P 10"], name: map(float, codes)})
    pyreadstat.write_sav(frame, path, variable_value_labels={name: labels}, variable_measure={name: measure})
    return path


@pytest.mark.parametrize(
    ("name", "measure"), [("hoehn_yahr", "unknown"), ("HY", "nominal"), ("disability", "ordinal")]
)
def test_a_fully_labeled_scale_stays_numeric(name, measure, tmp_path):
    path = write_participants(tmp_path / "measures.sav", name, [2, 1, 4, 3], STAGE_LABELS, measure)
    assert load_study(make_sample(), path).participants[name.lower()].tolist() == [2, 1, 4, 3]


def test_a_labeled_scale_in_the_trial_file_stays_numeric(tmp_path):
    frame = make_numeric_sample(float).assign(
        stage=[code for code in (2.0, 1.0, 4.0, 3.0) for _ in range(12)]
    )
    pyreadstat.write_sav(frame, tmp_path / "study.sav", variable_value_labels={"stage": STAGE_LABELS})
    assert load_study(tmp_path / "study.sav", formula="~ stage").units["stage"].tolist()[::2] == [2, 1, 4, 3]


def test_nominal_labels_keep_the_order_of_their_codes_unless_listed_as_a_measure(tmp_path):
    path = write_participants(tmp_path / "measures.sav", "subtype", [2, 1, 4, 3], STAGE_LABELS, "nominal")
    assert load_study(make_sample(), path).participants["subtype"].cat.categories.tolist() == [
        *STAGE_LABELS.values()
    ]
    study = load_study(make_sample(), path, clinical={"measures": ["subtype"]})
    assert study.participants["subtype"].tolist() == [2, 1, 4, 3]


def test_a_code_labeled_as_missing_is_not_a_point_of_the_scale(tmp_path):
    path = write_participants(
        tmp_path / "measures.sav", "stage", [2, 9, 4, 3], STAGE_LABELS | {9: "Not assessed"}
    )
    assert load_study(make_sample(), path).participants["stage"].fillna(0).tolist() == [2, 0, 4, 3]
