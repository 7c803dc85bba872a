import pytest
from hypothesis import given
from hypothesis import strategies as st

from trialwise.base.errors import InputError
from trialwise.spec.design.formula import parse_formula


def test_products_expand_and_parentheses_give_the_random_terms():
    formula = parse_formula("~ Group * session + age + (1 + session || participant)")
    assert formula.terms == ((), ("group",), ("session",), ("age",), ("group", "session"))
    assert formula.random_terms == ((), ("session",))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        ("tau ~ group", "may hold only column names"),
        ("~ 0 + group", "must keep its intercept"),
        ("~ group +", "cannot be read"),
        ("~ log(age)", "Compute it as a column first"),
        ("~ session + (1 + session | participant)", "correlated"),
        ("~ group + (1 || site)", "one part of the form"),
        ("~ participant", "only after"),
        ("~ " + " * ".join("abcdefghijk"), "more than 8 products"),
    ],
)
def test_an_invalid_formula_is_rejected(text, message):
    with pytest.raises(InputError, match=message):
        parse_formula(text)


@pytest.mark.parametrize(
    "text", ["~ print(1)", "~ {print(1)}", "~ I(print(1))", "~ `a` + print('1')", "~ exit()"]
)
def test_a_formula_cannot_run_code(text, capsys):
    with pytest.raises(InputError):
        parse_formula(text)
    assert not capsys.readouterr().out


@given(st.lists(st.sampled_from([*"+-*:()| 012", "||", "a", "b", "é", "if", "participant"]), max_size=9))
def test_any_text_round_trips_or_raises_input_error(tokens):
    try:
        formula = parse_formula("".join(tokens))
    except InputError:
        return
    assert parse_formula(str(formula)) == formula
