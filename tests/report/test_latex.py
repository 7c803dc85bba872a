import re

import numpy as np
import pandas as pd
from hypothesis import given
from hypothesis import strategies as st

from trialwise.report.latex import escape_latex, format_latex_table


@given(st.text(st.sampled_from("\\{}$&#^_%~<>|[]*\n\r\x00 aé")))
def test_every_special_character_is_escaped(text):
    remainder = re.sub(r"\\text[a-z]+\{\}|\\[&%$#_{}]|\{[][*]\}", "", escape_latex(text))
    assert set(remainder) <= set(" aé")


def test_cells_headers_and_caption_are_escaped():
    text = format_latex_table(pd.DataFrame({"a_b": [r"\input{x}", "[1]"]}), "50% & more")
    assert r"\caption{50\% \& more}" in text
    assert r"a\_b \\" in text
    assert "\\textbackslash{}input\\{x\\} \\\\\n{[}1{]} \\\\" in text


def test_numbers_keep_their_magnitude_and_missing_values_are_blank():
    table = pd.DataFrame(
        {"id": ["007", None, "c"], "n": [3.0, np.nan, 12], "bf": [-0.12345, 1.128e9, 2.5e-7], "k": [1, 2, 3]}
    )
    lines = format_latex_table(table, "").splitlines()
    assert r"\begin{longtable}{lrrr}" in lines
    assert lines[-5:-2] == [
        r"007 & $3$ & $-0.123$ & 1 \\",
        r" &  & $1.13 \times 10^{9}$ & 2 \\",
        r"c & $12$ & $2.50 \times 10^{-7}$ & 3 \\",
    ]
