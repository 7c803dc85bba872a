import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import ndtr
from scipy.stats import norm
from typer.testing import CliRunner

import trialwise
from tests.workflows.norms.synthetic_fit import (
    AGE_SLOPE,
    CHANGE_SD,
    CONTROL_ETA,
    SD,
    SESSION_EFFECT,
    build_participants,
    build_synthetic_fit,
)
from trialwise.base.errors import InputError
from trialwise.cli.app import app
from trialwise.inference.posterior.storage import write_tree

# Written by the first version that had norms, from a synthetic fit.
FORMAT_1_PATH = Path(__file__).with_name("format-1.json")


@pytest.fixture(scope="module")
def fit():
    return build_synthetic_fit(
        build_participants(13),
        formula="~ group * session + age + site",
        exclude={"participants": ["secret12"]},
        coding={"sheets": ["/home/secret"]},
    )


def test_norms_match_the_group_population_at_any_session_and_age(fit, tmp_path):
    trialwise.norms(fit, "hc", out=tmp_path / "norms.json")
    norms = trialwise.load_norms(tmp_path / "norms.json")
    design_matrix = norms.design.build_design_matrix(
        pd.DataFrame({"session": ["1", "2"], "age": 75.0, "site": "south"})
    )
    members = norms.population.draw_eta(design_matrix, 40_000, np.random.default_rng(0))
    expected = CONTROL_ETA + 15 * AGE_SLOPE + np.outer([0, 1], SESSION_EFFECT)
    assert members.mean(axis=0) == pytest.approx(expected, abs=0.005)
    assert members.mean(axis=1).std(axis=0) == pytest.approx(SD, rel=0.02)
    assert np.diff(members, axis=1).std(axis=0) == pytest.approx(CHANGE_SD, rel=0.02)
    row = norms.table.query("cell == 'session 2' and parameter == 'alpha_gain'").iloc[0]
    percentiles = norm.ppf([0.05, 0.5, 0.95], -0.4, np.hypot(SD, CHANGE_SD / 2))
    assert list(row[["p5", "median", "p95"]]) == pytest.approx(ndtr(percentiles), abs=0.005)


@pytest.mark.slow
def test_command_writes_no_data_of_participants_or_other_groups(fit, tmp_path):
    write_tree(fit.idata, tmp_path)
    arguments = ["norms", str(tmp_path), "--group", "HC", "--out", str(tmp_path / "shared" / "hc.json")]
    result = CliRunner().invoke(app, arguments)
    assert result.exit_code == 0, result.output
    texts = [path.read_text() for path in (tmp_path / "shared").iterdir()]
    assert len(texts) == 3
    assert "hc-report.html" in result.output
    assert not [word for word in ("secret", "Rare disease", str(tmp_path)) if word in "".join(texts)]
    # An intercept, session, age and site: no column is left for the other group, nor a row for a participant.
    stored = json.loads((tmp_path / "shared" / "hc.json").read_text())
    assert (np.shape(stored["coefficients"]), np.shape(stored["own_sds"])) == ((200, 4, 3), (200, 2, 3))


@pytest.mark.parametrize(
    ("participants", "config", "group", "message"),
    [
        (build_participants(), {}, "Rare disease", "has 3 participants, and norms need at least 10"),
        (build_participants(), {}, None, "with --group"),
        (build_participants(), {}, "PD", "no group 'PD'"),
        (build_participants(), {"hierarchy": "classic"}, "HC", "one SD for all groups"),
        (build_participants(), {"formula": "~ session"}, "HC", "all groups one median"),
        (
            build_participants().assign(site=[*"aaaaaaaaaabbaab"]),
            {"formula": "~ group + site"},
            "HC",
            "2 participants with site",
        ),
        (
            build_participants().assign(site=[1] + [0] * 14),
            {"formula": "~ group + site"},
            "HC",
            "1 participant with site",
        ),
        (
            build_participants().replace({"age": {50: 150}}),
            {"formula": "~ group + age", "coding": {"valid_values": {"age": [150]}}},
            "HC",
            "secret0 is so unusual",
        ),
    ],
)
def test_pooled_or_disclosive_norms_are_rejected(participants, config, group, message):
    with pytest.raises(InputError, match=message):
        trialwise.norms(build_synthetic_fit(participants, **config), group)


def test_only_earlier_norms_are_replaced(tmp_path):
    norms, study = trialwise.load_norms(FORMAT_1_PATH), tmp_path / "study.csv"
    study.write_text("user data")
    with pytest.raises(InputError, match="not part of any norms"):
        norms.save(study, overwrite=True)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["user data"]
    norms.save(tmp_path / "hc.json")
    with pytest.raises(InputError, match="add --overwrite"):
        norms.save(tmp_path / "hc.json")
    norms.save(tmp_path / "hc.json", overwrite=True)
    assert trialwise.load_norms(tmp_path / "hc.json").record == norms.record


def test_saved_file_has_the_keys_of_format_1_and_a_checksum(fit):
    stored = json.loads(trialwise.norms(fit, "HC").record.to_json())
    assert list(stored) == [*json.loads(FORMAT_1_PATH.read_text()), "checksum"]


def test_no_sibling_file_is_written_if_one_path_is_a_directory(tmp_path):
    (tmp_path / "hc-report.html").mkdir()
    with pytest.raises(InputError, match="is a directory"):
        trialwise.load_norms(FORMAT_1_PATH).save(tmp_path / "hc.json", overwrite=True)
    assert [path.name for path in tmp_path.iterdir()] == ["hc-report.html"]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format": 3}, "Update trialwise"),
        ({"kind": "other"}, "not a norms file"),
        ({"own_sds": [[[0.1]]]}, "draws do not match"),
        ({"terms": [[], ["age"]]}, "terms do not match"),
        ({"parameters": ["a", "b", "c"]}, "other parameters than its model"),
        ({"settings": {"model": "evil.toml"}}, "no model 'evil.toml'"),
    ],
)
def test_damaged_file_is_rejected_with_the_reason(change, message, tmp_path):
    (tmp_path / "norms.json").write_text(json.dumps(json.loads(FORMAT_1_PATH.read_text()) | change))
    with pytest.raises(InputError, match=message):
        trialwise.load_norms(tmp_path / "norms.json")


ARBITRARY_JSON = st.recursive(st.none() | st.floats() | st.text(max_size=3), st.lists, max_leaves=4)


@settings(max_examples=60)
@given(st.sampled_from(sorted(json.loads(FORMAT_1_PATH.read_text()))), ARBITRARY_JSON)
def test_arbitrary_field_value_gives_valid_norms_or_an_input_error(tmp_path, field, value):
    (tmp_path / "norms.json").write_text(json.dumps(json.loads(FORMAT_1_PATH.read_text()) | {field: value}))
    try:
        population = trialwise.load_norms(tmp_path / "norms.json").population
    except InputError as error:
        assert "norms.json" in str(error)  # noqa: PT017
    else:
        assert np.isfinite(population.draw_eta(np.eye(2), 3, np.random.default_rng(0))).all()
