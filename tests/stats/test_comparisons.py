"""Paired comparisons and areas, against their definitions."""

import numpy as np
import pytest
import xarray as xr
from scipy import stats

import jaxrl_tabular as jt
from tests.stats.studies import draw, ends


def test_difference_is_the_paired_t_interval_against_a_broadcast_baseline():
    scores = draw("normal", learner=3, seed=12).assign_coords(learner=["a", "b", "c"])
    result = jt.stats.difference(scores, scores.sel(learner="a"), method="t")
    expected = stats.ttest_rel(scores[2].values, scores[0].values).confidence_interval()
    np.testing.assert_allclose(ends(result.sel(learner="c"))[1:], expected)
    assert not ends(result.sel(learner="a")).any()


@pytest.mark.parametrize("compare", [jt.stats.difference, jt.stats.probability_of_improvement])
def test_different_seeds_are_not_paired(compare):
    scores = draw("normal", seed=12).assign_coords(seed=range(12))
    with pytest.raises(ValueError, match="same seeds"):
        compare(scores[:8], scores[4:])


def test_probability_of_improvement_counts_pairs_of_different_seeds_and_halves_ties():
    a, b = draw("normal", part=2, problem=3, seed=9).round()
    pairs = [(a[p, i] > b[p, j]) + 0.5 * (a[p, i] == b[p, j]) for p, i, j in np.ndindex(3, 9, 9) if i != j]
    assert jt.stats.probability_of_improvement(a, b, strata="problem").estimate == pytest.approx(np.mean(pairs))


def test_a_clean_sweep_leaves_room_for_doubt():
    scores = draw("normal", seed=10)
    estimate, low, high = ends(jt.stats.probability_of_improvement(scores + 100, scores))
    assert estimate == high == 1
    assert 0.6 < low < 0.75


def test_area_follows_each_runs_own_clock():
    steps = xr.DataArray([[0, 1, 4], [2, 4, 10]], dims=["seed", "record"])
    curves = (3 * steps).assign_coords(step=steps)
    np.testing.assert_allclose(jt.stats.area_under_curve(curves, x="step"), [24, 144])
    np.testing.assert_allclose(jt.stats.area_under_curve(curves, x=steps, normalize=True), [6, 18])
    np.testing.assert_allclose(jt.stats.area_under_curve(curves), [9, 30])


@pytest.mark.parametrize(
    ("options", "message"), [({"along": "time"}, "along='time'"), ({"x": "step"}, "x='step'"), ({}, "not decrease")]
)
def test_area_refuses_a_missing_or_unsorted_axis(options, message):
    with pytest.raises(ValueError, match=message):
        jt.stats.area_under_curve(xr.DataArray([1, 2, 3], [("record", [0, 2, 1])]), **options)
