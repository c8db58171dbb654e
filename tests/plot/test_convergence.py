"""The convergence plot shows a planner's own history."""

import numpy as np
import pytest

import jaxrl_tabular as jt
from tests.plot.studies import legend_of


@pytest.fixture(scope="module")
def solution():
    mdp = jt.from_arrays([[[0.75, 0.25]], [[0.25, 0.75]]], [[1], [0]], discount=0.99)
    return jt.value_iteration(mdp, history="values")


def test_the_bound_is_drawn_against_either_effort(solution):
    (line,) = jt.plot.convergence(solution).lines
    np.testing.assert_allclose(line.get_xydata()[-1], [solution.iterations, solution.history.error_bound[-1]])
    ax = jt.plot.convergence({"_vi": solution}, x="backups")
    np.testing.assert_array_equal(ax.lines[0].get_xdata(), solution.history.backups)
    assert (ax.get_yscale(), legend_of(ax)) == ("log", ["_vi"])


def test_a_history_that_skips_iterations_is_drawn_against_backups(solution):
    sparse = solution.replace(iterations=10 * solution.iterations)
    assert jt.plot.convergence({"dense": solution, "sparse": sparse}).get_xlabel() == "backups"
    with pytest.raises(ValueError, match="x='backups'"):
        jt.plot.convergence(sparse, x="iterations")


def test_the_true_error_lies_under_its_bound(solution):
    exact = np.linalg.solve(np.eye(2) - 0.99 * np.array([[0.75, 0.25], [0.25, 0.75]]), [1, 0])
    error, bound = (line.get_ydata() for line in jt.plot.convergence(solution, exact=exact).lines)
    np.testing.assert_allclose(error, np.abs(solution.history.v - exact).max(axis=1))
    assert (error <= bound).all()


def test_a_missing_history_is_refused_with_the_remedy(solution):
    with pytest.raises(ValueError, match="history='errors'"):
        jt.plot.convergence(solution.replace(history=None))
    with pytest.raises(ValueError, match="history='values'"):
        jt.plot.convergence(solution.replace(history=solution.history.replace(v=None)), exact=solution)
