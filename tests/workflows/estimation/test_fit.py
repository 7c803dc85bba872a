"""Tables from synthetic draws, whose answers are known without sampling."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy.special import ndtr

import trialwise
from tests.study.samples import make_sample
from trialwise.base.errors import InputError
from trialwise.inference.mcmc.convergence import diagnose_posterior
from trialwise.inference.mcmc.draws import Draws
from trialwise.inference.mcmc.labeling import build_posterior_dataset
from trialwise.inference.mcmc.sampling import SamplingResult
from trialwise.inference.posterior.storage import build_tree, write_tree
from trialwise.workflows.estimation.fit import Fit

SHAPE = (4, 800)


def build_synthetic_fit(config=None, trials=None, participants=None):
    """Return a fit and its plan. Patients are lower by 1 in the first parameter; the last has its prior."""
    config = {"model": "category-rl", "seed": 1, "formula": "~ group + medication + session"} | (config or {})
    plan = trialwise.check(
        make_sample() if trials is None else trials, config=config, participants=participants
    ).plan
    rng, design = np.random.default_rng(0), plan.design
    coefficients = rng.normal(0, [0.1, 0.1, 0.1, 1], (*SHAPE, design.fixed_effects_matrix.shape[1], 4))
    coefficients[:, :, 1:2, 0] -= 1
    eta = design.fixed_effects_matrix @ coefficients + rng.normal(
        0, 0.1, (*SHAPE, len(design.fixed_effects_matrix), 4)
    )
    sds = abs(rng.normal(size=(*SHAPE, 4 * len(design.random_term_names))))
    log_sd_contrasts = rng.normal(size=(*SHAPE, 4 * design.sd_contrast_matrix.shape[1]))
    draws = Draws(
        coefficients.reshape(*SHAPE, -1), sds, log_sd_contrasts, eta.astype(np.float32), np.zeros((*SHAPE, 7))
    )
    posterior = build_posterior_dataset(plan, draws)
    diagnostics = pd.concat(
        [diagnose_posterior(posterior, level) for level in ("group", "individual")], ignore_index=True
    )
    return Fit(build_tree(plan, SamplingResult(draws, diagnostics, {}), None, (), "2.39")), plan


@pytest.fixture(scope="module")
def fit():
    return build_synthetic_fit()[0]


def test_effects_have_the_documented_columns_and_directions(fit):
    expected_columns = (
        "parameter effect contrast at mean sd median lower upper p_positive bf_direction bf_direction_mcse "
        "bf_nonzero evidence r_hat ess_bulk"
    )
    assert list(fit.effects.columns[:16]) == expected_columns.split()
    assert list(fit.effects["contrast"][:3]) == ["PD - HC", "on - off", "2 - 1"]
    row = fit.effects.iloc[0]
    assert (row["mean"], row["sd"]) == pytest.approx((-1, np.hypot(0.1, 0.05)), abs=0.01)
    assert (row["in_words"], row["evidence"]) == ("lower in PD than in HC", "extreme negative")
    assert np.isfinite(fit.effects[["bf_direction", "bf_nonzero"]]).all(axis=None)


def test_findings_claim_only_intervals_that_exclude_zero(fit):
    summary, claim, *null_findings, warning = fit.findings
    assert summary.startswith("12 effects examined; the 95% credible interval excludes zero for 1.")
    assert "alpha_c_pos" in claim
    assert "lower in PD than in HC" in claim
    assert "BF10 > " in claim
    assert len(null_findings) == 3
    assert all("no effect" in sentence and "alpha_c_neg (BF10 0." in sentence for sentence in null_findings)
    assert not any("tau" in sentence for sentence in null_findings)
    assert ["alpha_c_pos" in sentence for sentence in null_findings if "PD - HC" in sentence] == [False]
    assert fit.uninformed == ["tau"]
    assert "tau" in warning
    assert fit.converged


def test_a_contrast_that_equals_an_effect_has_its_bf10(fit):
    contrast = fit.contrast({"group": "PD", "medication": "off"}, {"group": "HC"})
    effects = fit.effects.query("effect == 'group'")
    for _, rows in contrast.groupby("scale"):
        np.testing.assert_allclose(rows["bf_nonzero"], effects["bf_nonzero"], rtol=1e-6)
        assert list(rows["evidence_nonzero"]) == list(effects["evidence_nonzero"])
    assert fit.sensitivity["evidence_nonzero"].equals(fit.effects["evidence_nonzero"])


def test_changing_the_reference_only_flips_signs(fit):
    flipped = build_synthetic_fit({"reference": {"group": "PD"}})[0].effects
    sign = np.where(fit.effects["effect"] == "group", -1, 1)
    np.testing.assert_allclose(flipped["mean"], sign * fit.effects["mean"])
    np.testing.assert_allclose(flipped["bf_nonzero"], fit.effects["bf_nonzero"])


def test_a_contrast_transforms_each_draw_before_it_averages(fit):
    cells = ndtr(fit.idata["posterior"]["cell_eta"].sel(parameter="tau"))
    on, controls = (
        cells.sel(cell=[f"{state}, session {session}" for session in (1, 2)]).mean("cell")
        for state in ("PD on", "HC")
    )
    contrast = fit.contrast({"group": "pd", "medication": "on"}, {"group": "HC"}).set_index(
        ["parameter", "scale"]
    )
    assert contrast.loc[("tau", "natural"), "upper"] == pytest.approx(float((on - controls).quantile(0.975)))
    assert ("PD on", "HC") in set(zip(fit.contrasts["first"], fit.contrasts["second"], strict=True))
    with pytest.raises(InputError, match="No cell"):
        fit.contrast({"group": "HC", "medication": "on"}, {"group": "PD"})


def test_groups_and_individuals_are_on_the_natural_scale(fit):
    groups = fit.groups.set_index(["group", "medication", "session", "parameter"])["median"]
    assert groups["HC", "", "1", "alpha_c_pos"] == pytest.approx(ndtr(0.5), abs=0.01)
    individuals = fit.individuals.set_index(["participant", "session", "parameter"])["median"]
    assert individuals["Müller", "2", "alpha_c_pos"] == pytest.approx(ndtr(-0.5), abs=0.01)
    assert individuals["007", "1", "alpha_c_pos"] == pytest.approx(ndtr(0.5), abs=0.01)


@pytest.mark.slow
def test_a_saved_fit_round_trips(tmp_path):
    participants = pd.DataFrame(
        {"id": ["7", "007", "Müller", "P 10"], "age": [50, 61.5, None, 70], "sex": list("fmfm")}
    )
    fit, plan = build_synthetic_fit(participants=participants)
    write_tree(fit.idata, tmp_path)
    loaded = trialwise.load(tmp_path)
    assert len(fit.tables) == 11
    for name, table in fit.tables.items():
        pd.testing.assert_frame_equal(getattr(loaded, name), table)
    for name in ("units", "trials", "participants"):
        pd.testing.assert_frame_equal(getattr(loaded.study, name), getattr(plan.study, name))
    assert loaded.config == fit.config


def test_a_design_without_effects_has_empty_tables():
    fit, _ = build_synthetic_fit({"formula": "~ 1"})
    assert fit.effects.empty
    assert fit.contrasts.empty
    assert len(fit.groups) == 4
    assert "no effects" in fit.findings[0]


def test_a_missing_newer_or_damaged_file_raises(fit, tmp_path):
    with pytest.raises(InputError, match="holds no fit"):
        trialwise.load(tmp_path)
    write_tree(xr.DataTree(xr.Dataset(attrs={"format": 2})), tmp_path)
    with pytest.raises(InputError, match="Update trialwise"):
        trialwise.load(tmp_path)
    (tmp_path / "posterior.nc").write_bytes(b"truncated")
    with pytest.raises(InputError, match="damaged"):
        trialwise.load(tmp_path)
