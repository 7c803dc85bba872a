import numpy as np
from numpy.testing import assert_allclose
from scipy.optimize import lsq_linear, rosen, rosen_der

from trialwise.stats.bfgs import maximize_batch


def test_every_start_converges_on_the_rosenbrock_function():
    def evaluate_objective(_, points):
        return -rosen(points.T), -rosen_der(points.T).T

    starts = np.random.default_rng(0).uniform(-2, 2, (50, 2))
    points, values = maximize_batch(
        evaluate_objective, starts, (np.full(2, -np.inf), np.full(2, np.inf)), 1.0
    )
    assert_allclose(values, 0, atol=1e-5)
    assert_allclose(points, 1, atol=1e-2)


def test_each_problem_reaches_its_constrained_maximum():
    rng = np.random.default_rng(1)
    designs, targets = rng.normal(size=(200, 8, 5)), rng.normal(0, 3, (200, 8))

    def evaluate_objective(indices, points):
        residuals = targets[indices] - np.einsum("pij,pj->pi", designs[indices], points)
        return -(residuals**2).sum(axis=1) / 2, np.einsum("pij,pi->pj", designs[indices], residuals)

    points, values = maximize_batch(evaluate_objective, rng.random((200, 5)), (np.zeros(5), np.ones(5)), 0.25)
    solutions = [lsq_linear(*problem, (0, 1), "bvls") for problem in zip(designs, targets, strict=True)]
    assert_allclose(values, [-solution.cost for solution in solutions], rtol=0, atol=1e-5)
    assert (np.isin(points, [0, 1]) == np.array([solution.active_mask != 0 for solution in solutions])).all()


def test_undefined_points_are_avoided_and_affect_no_other_problem():
    def evaluate_objective(_, points):
        with np.errstate(all="ignore"):
            return (np.log(points) - 10 * points)[:, 0], 1 / points - 10

    points, values = maximize_batch(
        evaluate_objective, np.array([[0.9], [-0.5]]), (np.array([-1.0]), np.array([1.0])), 2.0
    )
    assert_allclose(points[0], 0.1, atol=1e-4)
    assert values[1] == -np.inf
