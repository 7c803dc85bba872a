"""Importers, on synthetic exports written from each format's documentation."""

import pytest

from trialwise import InputError, import_study

PSYTOOLKIT = """\
17 3 0 1 shape cross 4 green 1530 1 3 0 0 0
5 1 0 2 shape circle 2 yellow 10000 3 1 1 0 1
9 4 0 3 shape star 1 blue 10000 3 0 1 0 1
30 4 2 1 color triangle 3 yellow 2100 2 2 1 1 0
"""
PEBL = """\
subnum,trial,run,rule,lastrule,color,shape,number,resp,corr,last_corr,corr_col,corr_shape,corr_num,\
persev,persev_err,abstime,rt
007,1,0,1,0,2,3,4,2,1,0,1,0,0,0,0,9100,1200
007,2,1,3,1,1,4,2,4,0,0,0,1,0,0,0,9900,800
"""
JSPSYCH = """\
stimulus,trial_index,subject,session,is_trial,correct,button_pressed,color_rule,shape_rule,number_rule
"<p>Welcome,
sort the ""cards""</p>",0,s1,1,,,0,,,
card,2,s1,1,true,true,0,0,1,2
feedback,3,s1,1,false,,null,,,
card,10,s1,1,true,false,2,1,0,2
"""
HBAYESDM = "choice\toutcome\tsubjID\ttrial\n4\t0\t1\t3\n1\t1\t1\t1\n3\t1\t2\t2\n"
DECK = "\t1\t2\t3\nColor\t1\t2\t3\nForm\t2\t3\t4\nNumber\t4\t1\t2\n"


@pytest.fixture
def import_rows(tmp_path):
    def run_import(export_format, text, deck=None, **options):
        (tmp_path / "p01.txt").write_text(text, encoding="utf-8", newline="")
        if deck is not None:
            (tmp_path / "cards.txt").write_text(deck)
            options["stimuli"] = tmp_path / "cards.txt"
        return (
            import_study(export_format, tmp_path / "p01.txt", **options)
            .to_frame()
            .to_csv(index=False)
            .split()
        )

    return run_import


@pytest.mark.parametrize(
    "text",
    [
        PSYTOOLKIT,
        "\ufeff" + PSYTOOLKIT.replace("\n", " \r\n\r\n"),
        PSYTOOLKIT.replace(" ", "\t"),
        PSYTOOLKIT.replace(" ", ";").replace("\n", ";;\n"),
    ],
    ids=["plain", "windows", "tabs", "spreadsheet"],
)
def test_psytoolkit_deck_is_decoded_and_timeouts_are_missed_trials(import_rows, text):
    assert import_rows("psytoolkit", text) == [
        "participant,trial,color_key,shape_key,number_key,response,feedback,rule",
        "p01,1,2,3,4,3,1,shape",
        "p01,2,4,1,2,,,shape",
        "p01,3,3,4,1,,,shape",
        "p01,4,4,2,3,2,0,color",
    ]


def test_psytoolkit_files_take_participant_and_session_from_their_names(tmp_path):
    for name in ("sub-01_ses-10.txt", "sub-01_ses-2.txt", "sub-02_ses-2.txt"):
        (tmp_path / name).write_text(PSYTOOLKIT)
    (tmp_path / "participants.csv").write_text("id,group\n02,PD\n01,HC\n")
    labels = import_study("PsyToolkit", tmp_path).unit_labels.to_numpy().tolist()
    assert labels == [["01", "HC", "2"], ["01", "HC", "10"], ["02", "PD", "2"]]


def test_pebl_export_is_imported(import_rows):
    assert import_rows("pebl", PEBL)[1:] == ["007,1,2,3,4,2,1,color", "007,2,1,4,2,4,0,number"]


def test_pebl_with_shuffled_keys_requires_a_key_coding(import_rows):
    shuffled = PEBL.replace("2,3,4,2,1", "2,3,4,1,1")
    with pytest.raises(InputError, match="matches the card on no category"):
        import_rows("pebl", shuffled)
    config = {"coding": {"keys": {"color": [2, 1, 3, 4]}}}
    assert import_rows("pebl", shuffled, config=config)[1] == "007,1,1,3,4,1,1,color"


@pytest.mark.parametrize("header", ["button_pressed", "button_press"])
def test_jspsych_keys_are_zero_based_even_if_one_is_unused(import_rows, header):
    rows = import_rows("jspsych", JSPSYCH.replace("button_pressed", header))
    assert rows[1:] == ["s1,1,1,1,2,3,1,1", "s1,1,2,2,1,3,3,0"]


@pytest.mark.parametrize(
    "deck",
    [
        DECK,
        DECK.removeprefix("\t"),
        DECK.split("\n", 1)[1],
        "V3,V1,V2\nNumber,2,4,1\nColour,3,1,2\nShape,4,2,3\n",
    ],
    ids=["plain", "as R writes it", "no header", "reordered"],
)
def test_hbayesdm_joins_the_deck_by_trial_number(import_rows, deck):
    rows = import_rows("hbayesdm", HBAYESDM, deck)
    assert rows[1:] == ["1,1,1,2,4,1,1", "1,3,3,4,2,4,0", "2,2,2,3,1,3,1"]


@pytest.mark.parametrize(
    ("export_format", "text", "deck", "message"),
    [
        ("eprime", PEBL, None, "Choose from psytoolkit, pebl, jspsych, hbayesdm"),
        ("psytoolkit", "", None, "is empty"),
        ("psytoolkit", PSYTOOLKIT + "1 2 3\n", None, "row 5 has 3"),
        ("psytoolkit", PSYTOOLKIT.replace("blue", "pink"), None, "column `color`, row 3: 'pink'"),
        ("pebl", JSPSYCH, None, "lacks the columns subnum"),
        ("pebl", PEBL.replace("abstime", "Trial"), None, "one column twice"),
        ("pebl", PEBL, DECK, "Leave out `--stimuli`"),
        ("jspsych", JSPSYCH.replace("1,false,,null", "1,maybe,,null"), None, "neither true nor false"),
        ("jspsych", JSPSYCH + "card,2,s1,1,true,true,1,1,2,3\n", None, "is repeated"),
        ("jspsych", JSPSYCH.replace("button_pressed", "key"), None, "the column `response`"),
        ("hbayesdm", HBAYESDM, None, "need `--stimuli FILE`"),
        ("hbayesdm", HBAYESDM + "1\t0\t2\t4\n", DECK, "row 5: .* has no card for trial '4'"),
        ("hbayesdm", HBAYESDM, DECK.replace("Form\t2", "Form\t5"), "row 3, trial 1: '5' is not a key"),
        ("hbayesdm", HBAYESDM, DECK.replace("Form\t2", "Form"), "2 keys, not 3"),
        ("hbayesdm", HBAYESDM, "1\nColor\nForm\nNumber\n", "not a table of cards"),
    ],
    ids=range(15),
)
def test_invalid_export_is_rejected(import_rows, export_format, text, deck, message):
    with pytest.raises(InputError, match=message):
        import_rows(export_format, text, deck)


def test_unused_column_mapping_is_rejected(import_rows):
    with pytest.raises(InputError, match="which the pebl format does not read"):
        import_rows("pebl", PEBL, config={"columns": {"participant": "run"}})
