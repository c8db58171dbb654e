"""Heatmaps and grid worlds put each number in its place."""

import types

import numpy as np
import pytest
from matplotlib.colors import LogNorm
from matplotlib.quiver import Quiver

import jaxrl_tabular as jt
from tests.plot.studies import rendered, study

LEFT, DOWN, RIGHT, UP = (-1, 0), (0, 1), (1, 0), (0, -1)


def test_heatmap_cells_are_means_in_order_of_their_settings():
    data = study(step_size=[0.9, 0.1, 0.5], seed=range(4), learner=["_a", "$b$"])
    ax = jt.plot.heatmap(data, x="step_size", y="learner")
    np.testing.assert_allclose(ax.images[0].get_array(), data.mean("seed").sortby("step_size").T)
    assert [tick.get_text() for tick in ax.get_xticklabels()] == ["0.1", "0.5", "0.9"]
    svg = rendered(ax.figure)
    assert all(f">{label}<" in svg for label in ["_a", "$b$", "step size", "mean score"])


def test_heatmap_panels_share_a_scale_that_suits_the_values():
    data = 10 ** (2 * study(a=range(2), b=range(3), c=range(2)))
    first, second = (ax.images[0].norm for ax in jt.plot.heatmap(data))
    assert first is second
    assert isinstance(first, LogNorm)
    assert (first.vmin, first.vmax) == (data.min(), data.max())


def test_heatmap_crosses_a_cell_with_a_failed_run():
    data = study(a=range(2), b=range(3), seed=range(2))
    data[0, 2, 1] = np.nan
    with pytest.warns(jt.FailedRunsWarning):
        ax = jt.plot.heatmap(data, y="a", x="b")
    assert (ax.lines[0].get_xydata().tolist(), len(ax.texts)) == ([[2, 0]], 5)


def test_heatmap_writes_enough_figures_to_tell_cells_apart():
    data = study(a=range(1), b=range(2)).copy(data=[[100.011, 100.034]])
    assert [text.get_text() for text in jt.plot.heatmap(data, y="a", x="b").texts] == ["100.011", "100.034"]


def test_heatmap_needs_two_dimensions():
    with pytest.raises(ValueError, match="two dimensions"):
        jt.plot.heatmap(study(a=range(2), seed=range(2)))


@pytest.fixture(scope="module")
def lake():
    return jt.from_gymnasium("FrozenLake-v1", discount=0.9, desc=["SF", "HG"])


def arrows(ax):
    """The length of each arrow, by its (row, column) and its direction."""
    (quiver,) = (each for each in ax.collections if isinstance(each, Quiver))
    parts = zip(quiver.X, quiver.Y, quiver.U, quiver.V, strict=True)
    return {(round(y), round(x), (np.sign(u), np.sign(v))): np.hypot(u, v) for x, y, u, v in parts}


def test_grid_draws_values_and_every_tied_action_but_none_where_the_episode_is_over(lake):
    q = np.array([[0, 0.5, 0.5, 0], [0, 1, 0, 0], [0, 0, 0, 0], [0, 0, 0, 0]])
    ax = jt.plot.grid(lake, q)
    assert set(arrows(ax)) == {(0, 0, DOWN), (0, 0, RIGHT), (0, 1, DOWN)}
    np.testing.assert_array_equal(ax.images[1].get_array().filled(np.nan), [[0.5, 1], [np.nan, 0]])


def test_grid_ties_actions_that_a_solutions_bound_cannot_separate(lake):
    q = np.tile([1, 1 - 1e-4, 0.9, 0], (4, 1))
    solution = types.SimpleNamespace(v=q.max(1), q=q, error_bound=1e-4, converged=True)
    assert {way for *_, way in arrows(jt.plot.grid(lake, solution))} == {LEFT, DOWN}
    assert {way for *_, way in arrows(jt.plot.grid(lake, solution, tol=0))} == {LEFT}


def test_grid_ignores_masked_actions(lake):
    masked = lake.replace(action_mask=np.tile([False, True, True, True], (4, 1)))
    assert {way for *_, way in arrows(jt.plot.grid(masked, np.tile([9, 0, 0, 1], (4, 1))))} == {UP}


def test_grid_draws_a_given_policy(lake):
    assert set(arrows(jt.plot.grid(lake, policy=[2, 3, 0, 0]))) == {(0, 0, RIGHT), (0, 1, UP)}
    lengths = arrows(jt.plot.grid(lake, np.zeros(4), np.tile([0.8, 0, 0.2, 0], (4, 1))))
    assert lengths[0, 0, LEFT] == pytest.approx(4 * lengths[0, 0, RIGHT])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"values": np.zeros(5)}, r"shape \(5,\)"),
        ({"policy": [0, 1, 2, 4]}, "from 0 to 3"),
        ({"policy": [-1] * 4}, "-1"),
    ],
)
def test_grid_refuses_tables_of_another_model(lake, options, message):
    with pytest.raises(ValueError, match=message):
        jt.plot.grid(lake, **options)


def test_grid_needs_a_map():
    with pytest.raises(ValueError, match="no map"):
        jt.plot.grid(jt.from_arrays([[[1.0]]], [[0.0]], discount=0.5))
