"""A failed run is never dropped in silence."""

import numpy as np
import pytest
import xarray as xr

import jaxrl_tabular as jt
from tests.stats.studies import draw, ends

ANALYSES = {
    "mean": jt.stats.interval,
    "median": lambda x, **options: jt.stats.interval(x, statistic="median", **options),
    "bootstrap": lambda x, **options: jt.stats.interval(x, method="bootstrap", **options),
    "tolerance": jt.stats.tolerance_interval,
    "difference": lambda x, **options: jt.stats.difference(x, xr.zeros_like(x.drop_vars("learner")[0]), **options),
    "improvement": lambda x, **options: jt.stats.probability_of_improvement(xr.zeros_like(x), x, **options),
}


@pytest.fixture
def scores():
    return draw("normal", learner=2, seed=60).assign_coords(learner=["steady", "wild"])


def spoiled(scores, value):
    scores = scores.copy()
    scores[1, [3, 8]] = value
    return scores


@pytest.mark.parametrize("value", [np.nan, np.inf])
@pytest.mark.parametrize("analyse", ANALYSES.values(), ids=ANALYSES)
def test_a_missing_value_makes_its_own_estimate_nan_and_says_where(scores, analyse, value):
    with pytest.warns(jt.FailedRunsWarning, match="^2 of .* learner='wild'.* 1 of 2 estimates are NaN") as caught:
        result = analyse(spoiled(scores, value))
    assert caught[0].filename == __file__
    assert result.failed.values.tolist() == [0, 2]
    assert np.isnan(ends(result)[:, 1]).all()
    np.testing.assert_allclose(ends(result)[:, 0], ends(analyse(scores))[:, 0])


@pytest.mark.parametrize("analyse", ANALYSES.values(), ids=ANALYSES)
def test_dropping_or_scoring_failures_is_a_choice_and_still_counted(scores, analyse):
    dropped, scored = (analyse(spoiled(scores, np.nan), failed=failed) for failed in ("drop", -9))
    np.testing.assert_allclose(ends(dropped)[:, 1], ends(analyse(scores.drop_isel(seed=[3, 8])))[:, 1])
    np.testing.assert_allclose(ends(dropped)[:, 0], ends(analyse(scores))[:, 0])
    np.testing.assert_allclose(ends(scored), ends(analyse(spoiled(scores, -9))))
    assert dropped.failed.values.tolist() == scored.failed.values.tolist() == [0, 2]


@pytest.mark.parametrize("name", ["status", "run_status"])
def test_a_flagged_run_with_a_finite_value_is_counted_and_announced(scores, name):
    flagged = scores.assign_coords({name: spoiled(xr.zeros_like(scores, int), jt.Status.DIVERGED)})
    with pytest.warns(jt.FailedRunsWarning, match="counted as they stand"):
        kept = jt.stats.interval(flagged)
    assert kept.failed.values.tolist() == [0, 2]
    np.testing.assert_allclose(ends(kept), ends(jt.stats.interval(scores)))
    np.testing.assert_allclose(ends(jt.stats.interval(flagged, failed=0)), ends(jt.stats.interval(spoiled(scores, 0))))


def test_both_sides_of_a_pair_keep_their_statuses(scores):
    flagged = scores.assign_coords(run_status=spoiled(xr.zeros_like(scores, int), jt.Status.CUT_OFF))
    with pytest.warns(jt.FailedRunsWarning):
        assert jt.stats.difference(flagged[0], flagged[1]).failed == 2


def test_the_area_of_a_broken_curve_is_a_failed_run():
    curves = draw("normal", seed=5, record=4).assign_coords(run_status=("seed", [0, 0, 0, 0, 4]))
    curves[2, 1] = np.nan
    with pytest.warns(jt.FailedRunsWarning):
        assert jt.stats.interval(jt.stats.area_under_curve(curves, normalize=True)).failed == 2


def test_a_setting_cannot_win_by_failing_on_hard_seeds(scores):
    survivors = xr.concat([scores[0], scores[1].where(scores[1] > 0)], "learner")
    with pytest.warns(jt.FailedRunsWarning):
        result = jt.stats.best(survivors, among="learner")
    assert (result.learner, result.failed) == ("steady", np.isnan(survivors).sum())
    assert jt.stats.best(survivors, among="learner", failed=-10).learner == "steady"
    with pytest.raises(ValueError, match="reward a setting for failing"):
        jt.stats.best(survivors, among="learner", failed="drop")


def test_there_is_no_winner_where_every_setting_failed(scores):
    studies = xr.concat([scores, scores * np.nan], "problem")
    with pytest.warns(jt.FailedRunsWarning):
        result = jt.stats.best(studies, among="learner")
    assert result.learner.isnull().values.tolist() == result.estimate.isnull().values.tolist() == [False, True]
