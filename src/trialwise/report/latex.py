"""Tables as LaTeX, for a document that loads the booktabs and longtable packages."""

import math
import re

import pandas as pd

_LATEX_ESCAPES = str.maketrans(
    {
        **{character: "\\" + character for character in "&%$#_{}"},
        # After the \\ that ends a row, [ and * would be read as its arguments.
        **{character: "{" + character + "}" for character in "[]*`"},
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
    }
)
_SPACE_OR_CONTROL_PATTERN = re.compile(r"[\s\x00-\x1f\x7f-\x9f]+")


def escape_latex(text: object) -> str:
    """Escape ``text`` so that LaTeX prints it literally, on one line."""
    return _SPACE_OR_CONTROL_PATTERN.sub(" ", str(text)).translate(_LATEX_ESCAPES)


def _format_latex_number(value: float, decimals: int) -> str:
    if math.isinf(value):
        return r"$\infty$" if value > 0 else r"$-\infty$"
    if value == 0 or 10**-decimals <= abs(value) < 1e5:
        return f"${value:.{decimals}f}$"
    mantissa, exponent = f"{value:.2e}".split("e")
    return rf"${mantissa} \times 10^{{{int(exponent)}}}$"


def _format_latex_cells(column: "pd.Series[float]") -> list[str]:
    if not pd.api.types.is_float_dtype(column):
        return ["" if pd.isna(value) else escape_latex(value) for value in column]
    decimals = 0 if (column.dropna() % 1 == 0).all() else 3
    return ["" if pd.isna(value) else _format_latex_number(value, decimals) for value in column]


def format_latex_table(table: pd.DataFrame, caption: str) -> str:
    """Format ``table`` without its index. Floats get three decimals, or scientific notation if extreme."""
    columns = [column for _, column in table.items()]
    alignment = "".join("r" if pd.api.types.is_numeric_dtype(column) else "l" for column in columns)
    header = [r"\toprule", " & ".join(map(escape_latex, table.columns)) + r" \\", r"\midrule"]
    lines = [
        r"% Needs \usepackage{booktabs,longtable}",
        rf"\begin{{longtable}}{{{alignment}}}",
        rf"\caption{{{escape_latex(caption)}}} \\",
        *header,
        r"\endfirsthead",
        *header,
        r"\endhead",
        *(" & ".join(row) + r" \\" for row in zip(*map(_format_latex_cells, columns), strict=True)),
        r"\bottomrule",
        r"\end{longtable}",
    ]
    return "\n".join(lines) + "\n"
