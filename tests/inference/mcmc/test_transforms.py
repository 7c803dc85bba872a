from types import SimpleNamespace

import numpy as np
import pytest

from trialwise.inference.mcmc.transforms import CoefficientTransform, count_ridges, remove_ridge_trend

DRAW_COUNT = 4000


@pytest.fixture
def model():
    rng = np.random.default_rng(0)
    return SimpleNamespace(
        coefficients=np.zeros(5),
        whitening=np.tril(rng.normal(size=(5, 5)), -1) + np.eye(5),
        random_effect_linear_term=rng.normal(size=(3, 2)),
        coupling=rng.normal(size=(3, 2, 5)),
    )


def draw_curved_ridge(model):
    """Return draws on a curved ridge with 8 times the model's SD, and their ridge coordinates."""
    raw = np.random.default_rng(1).normal(size=(DRAW_COUNT, 5))
    coordinates = raw[:, 0].copy()
    raw[:, 0], raw[:, 3] = 8 * coordinates, 0.3 * raw[:, 3] + coordinates**2
    return 2 + raw @ model.whitening.T, coordinates


def test_gaussian_draws_have_no_ridge_and_no_trend(model):
    coefficients = np.random.default_rng(1).normal(size=(DRAW_COUNT, 5)) @ model.whitening.T
    eta = np.ones((4, DRAW_COUNT // 4, 2, 1))
    assert count_ridges(model, coefficients) == 0
    assert remove_ridge_trend(model, coefficients, eta) is eta


def test_quadratic_transform_straightens_ridge_and_is_invertible(model):
    coefficients, _ = draw_curved_ridge(model)
    transform = CoefficientTransform.from_ridge_regression(
        model, coefficients, np.zeros((DRAW_COUNT, 3, 2)), np.ones((DRAW_COUNT, 3))
    )
    raw = transform.to_raw_coefficients(coefficients)
    assert transform.ridge_count == 1
    assert np.linalg.eigvalsh(np.cov(raw.T)) == pytest.approx([0.09, 1, 1, 1, 1], rel=0.15)
    reconstructed = (
        transform.center
        + raw @ transform.whitening.T
        + raw[:, :1] ** 2 @ transform.coefficient_quadratic_term.T
    )
    np.testing.assert_allclose(reconstructed, coefficients, atol=1e-10)


def test_linear_term_fits_gradient_residuals_of_weighted_draws(model):
    coefficients, coordinates = draw_curved_ridge(model)
    expected = (1 + 2 * coordinates - coordinates**2)[:, None, None] * np.arange(1, 7).reshape(3, 2)
    weights, residuals = np.ones((DRAW_COUNT, 3)), expected.copy()
    weights[::2, 1], residuals[::2, 1] = 0, 1000
    transform = CoefficientTransform.from_ridge_regression(model, coefficients, residuals, weights)
    products = transform.to_raw_coefficients(coefficients)[:, :1] ** 2
    shift = (transform.random_effect_linear_term - model.random_effect_linear_term)[..., None]
    shift = shift - (transform.coupling - model.coupling) @ coefficients.T
    shift += transform.random_effect_quadratic_term @ products.T
    assert np.std(shift.transpose(2, 0, 1) - expected) < 0.1 * np.std(expected)


def test_ridge_trend_is_removed_from_eta(model):
    coefficients, coordinates = draw_curved_ridge(model)
    noise = np.random.default_rng(2).normal(size=DRAW_COUNT)
    eta = (noise + coordinates + coordinates**2).reshape(4, -1, 1, 1)
    assert np.corrcoef(remove_ridge_trend(model, coefficients, eta).ravel(), noise)[0, 1] > 0.95
