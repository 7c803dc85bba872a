"""CSV output whose text a spreadsheet cannot evaluate as formulas."""

from pathlib import Path

import pandas as pd

# Also matches labels that already begin with an apostrophe, so that the reader can always remove exactly one.
_FORMULA_PREFIX_PATTERN = r"^('*[=+\-@\t\r])"


def _escape_formulas(labels: "pd.Series[str]") -> "pd.Series[str]":
    return labels.astype("str").str.replace(_FORMULA_PREFIX_PATTERN, r"'\1", regex=True)


def write_csv(table: pd.DataFrame, path: Path) -> None:
    """Write ``table``. Text that begins with =, +, - or @ gets a leading apostrophe."""
    escaped = table.copy()
    for name in table.select_dtypes(exclude=["number", "bool"]):
        codes, labels = pd.factorize(table[name])
        escaped[name] = _escape_formulas(pd.Series(labels)).array.take(codes, allow_fill=True)
    escaped.columns = pd.Index(_escape_formulas(table.columns.to_series()))
    # Excel reads UTF-8 only with a byte-order mark, which R mistakes for part of the first header.
    text = escaped.to_csv(index=False, lineterminator="\n")
    path.write_text(text, encoding="utf-8" if text.isascii() else "utf-8-sig", newline="")
