import pandas as pd
import pytest

from trialwise.io.tables import write_csv


@pytest.mark.parametrize("dtype", ["str", "object", "category"])
def test_labels_that_look_like_formulas_stay_text(dtype, tmp_path):
    labels = pd.Series(["=1+1", "+a", "-b", "@c", "'=d", "PD - HC", None], dtype=dtype)
    table = pd.DataFrame({"=label": labels, "mean": -1.5})
    write_csv(table, tmp_path / "table.csv")
    expected = ["'=1+1", "'+a", "'-b", "'@c", "''=d", "PD - HC", ""]
    assert (tmp_path / "table.csv").read_text().splitlines() == [
        "'=label,mean",
        *(f"{label},-1.5" for label in expected),
    ]
    assert table.iloc[0, 0] == "=1+1"


@pytest.mark.parametrize(("name", "prefix"), [("Miller", b"id"), ("Müller", b"\xef\xbb\xbfid")])
def test_only_non_ascii_text_gets_a_byte_order_mark(name, prefix, tmp_path):
    write_csv(pd.DataFrame({"id": [name]}), tmp_path / "table.csv")
    assert (tmp_path / "table.csv").read_bytes() == prefix + f"\n{name}\n".encode()


def test_numbers_keep_every_digit(tmp_path):
    table = pd.DataFrame({"value": [1 / 3, -1e-300, 1e300]})
    write_csv(table, tmp_path / "table.csv")
    assert list(map(float, (tmp_path / "table.csv").read_text().split()[1:])) == table["value"].tolist()


def test_an_empty_table_keeps_its_header(tmp_path):
    write_csv(pd.DataFrame(columns=["effect", "mean"]), tmp_path / "table.csv")
    assert (tmp_path / "table.csv").read_text() == "effect,mean\n"
