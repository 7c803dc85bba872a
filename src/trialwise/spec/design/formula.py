"""Model formulas. They are parsed and never evaluated, so a formula cannot run code."""

import re
from dataclasses import dataclass

from trialwise.base.errors import InputError

type Term = tuple[str, ...]

_EXAMPLE_FORMULA = "~ group * session + age + (1 + session || participant)"
_RANDOM_TERMS_PATTERN = re.compile(r"\+?\s*\(([^()|]*)(\|\|?)([^()|]*)\)")
# Each `*` can double the number of terms.
_MAX_PRODUCT_COUNT = 8


@dataclass(frozen=True)
class Formula:
    """Fixed and random terms. The intercept is the empty term, and ``random_terms=None`` is the default."""

    terms: tuple[Term, ...]
    random_terms: tuple[Term, ...] | None = None

    @property
    def columns(self) -> tuple[str, ...]:
        terms = (*self.terms, *(self.random_terms or ()))
        return tuple(dict.fromkeys(name for term in terms for name in term))

    def __str__(self) -> str:
        terms = " + ".join(":".join(term) for term in self.terms[1:]) or "1"
        if self.random_terms is None:
            return f"~ {terms}"
        random_terms = " + ".join(":".join(term) or "1" for term in self.random_terms)
        return f"~ {terms} + ({random_terms} || participant)"


def _make_formula_error(text: str, reason: str) -> InputError:
    return InputError(f"The formula `{text}` {reason}. An example of a formula: `{_EXAMPLE_FORMULA}`.")


def _parse_terms(part: str, text: str) -> tuple[Term, ...]:
    import formulaic  # Slow to import, and most studies use the default design.

    try:
        parsed = list(formulaic.Formula(part.strip() or "1"))
    except (formulaic.errors.FormulaicError, SyntaxError, ValueError):
        raise _make_formula_error(text, "cannot be read") from None
    terms = [tuple(factor.expr for factor in term.factors) for term in parsed]
    if not terms or terms[0] != ("1",):
        raise _make_formula_error(text, "must keep its intercept")
    for name in (name for term in terms[1:] for name in term):
        if not name.isidentifier():
            reason = f"uses `{name}`, which is not a column. Compute it as a column first"
            raise _make_formula_error(text, reason)
    return ((), *terms[1:])


def parse_formula(text: str) -> Formula:
    body = text.strip().lower().removeprefix("~")
    if not body.strip():
        reason = "is empty. Remove it for the default design, or write `~ 1` for no effects"
        raise _make_formula_error(text, reason)
    if match := re.search(r"[^\w\s+\-*:()|]|\*\s*\*", body):
        raise _make_formula_error(text, f"may hold only column names, + - * : and brackets, not `{match[0]}`")
    if body.count("*") > _MAX_PRODUCT_COUNT:
        raise _make_formula_error(text, f"has more than {_MAX_PRODUCT_COUNT} products")
    random_parts = _RANDOM_TERMS_PATTERN.findall(body)
    fixed_part = _RANDOM_TERMS_PATTERN.sub("", body)
    if "|" in fixed_part or [grouping.strip() for *_, grouping in random_parts] not in ([], ["participant"]):
        raise _make_formula_error(text, "may have one part of the form `(... || participant)`")
    random_terms = None
    if random_parts:
        random_terms = _parse_terms(random_parts[0][0], text)
        if random_parts[0][1] == "|" and len(random_terms) > 1:
            reason = "requests correlated random effects. They are independent: write `||`"
            raise _make_formula_error(text, reason)
    formula = Formula(_parse_terms(fixed_part.strip().removeprefix("+"), text), random_terms)
    if "participant" in formula.columns:
        raise _make_formula_error(text, "may name `participant` only after `||`")
    return formula


def parse_formula_columns(text: str | None) -> tuple[str, ...]:
    return () if text is None else parse_formula(text).columns
