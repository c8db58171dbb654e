"""Choosing a setting: who wins, how often, and whether the grid was wide enough."""

import numpy as np
import pytest
import xarray as xr
from scipy import stats

import jaxrl_tabular as jt
from tests.stats.studies import draw, ends


def bowl(step_size, epsilon):
    """Scores that peak at the given settings, on a grid listed out of order."""
    noise = draw("exponential", step_size=4, seed=41, epsilon=3)
    noise = noise.assign_coords(step_size=[0.5, 0.1, 0.9, 0.3], epsilon=[0.0, 0.1, 0.2])
    return noise - 100 * abs(noise.step_size - step_size) - 100 * abs(noise.epsilon - epsilon)


@pytest.mark.parametrize("maximize", [True, False])
@pytest.mark.parametrize("statistic", ["mean", "iqm", "median"])
def test_a_clear_winner_gets_its_ordinary_interval(statistic, maximize):
    scores = bowl(0.5, 0.1) * (1 if maximize else -1)
    result = jt.stats.best(scores, among=["epsilon", "step_size"], maximize=maximize, statistic=statistic)
    assert (result.step_size, result.epsilon, result.on_edge) == (0.5, 0.1, False)
    assert result.win_rate.sel(step_size_tried=0.5, epsilon_tried=0.1) == result.win_rate.sum() == 1
    ordinary = jt.stats.interval(scores.sel(step_size=0.5, epsilon=0.1), statistic=statistic)
    np.testing.assert_allclose(ends(result), ends(ordinary))


def test_each_other_combination_has_its_own_winner_which_selects_its_runs():
    scores = xr.concat([bowl(0.3, 0.1), bowl(0.5, 0.1)], "learner").assign_coords(learner=["a", "b"])
    result = jt.stats.best(scores, among=("step_size", "epsilon"))
    assert result.step_size.values.tolist() == [0.3, 0.5]
    chosen = scores.sel(step_size=result.step_size, epsilon=result.epsilon)
    np.testing.assert_allclose(chosen.mean("seed"), result.estimate)


def test_strata_share_one_winner():
    result = jt.stats.best(bowl(0.3, 0.1), among="step_size", strata="epsilon")
    np.testing.assert_allclose(
        ends(result), ends(jt.stats.interval(bowl(0.3, 0.1).sel(step_size=0.3), strata="epsilon"))
    )


@pytest.mark.parametrize(("peak", "notice"), [(0.0, "step_size=0.1 is the smallest"), (2.0, "0.9 is the largest")])
def test_a_winner_on_the_edge_is_announced(peak, notice):
    with pytest.warns(jt.stats.GridEdgeWarning, match=notice):
        assert jt.stats.best(bowl(peak, 0.1), among=["step_size", "epsilon"]).on_edge


def test_a_random_search_reports_its_hyperparameters_and_their_edges_only():
    scores = bowl(0.5, 0.1).sel(epsilon=0.1).rename(step_size="setting")
    scores = scores.assign_coords(step_size=("setting", scores.setting.values), setting=range(4))
    result = jt.stats.best(scores, among="setting")
    assert (result.setting, result.step_size, result.on_edge) == (0, 0.5, False)
    with pytest.warns(jt.stats.GridEdgeWarning, match="step_size=0.9"):
        jt.stats.best(scores + 1000 * scores.step_size, among="setting")


@pytest.mark.filterwarnings("error")
def test_stacked_settings_are_unpacked():
    result = jt.stats.best(bowl(0.3, 0.1).stack(setting=["step_size", "epsilon"]), among="setting")
    assert (result.step_size, result.epsilon) == (0.3, 0.1)
    assert result.step_size_tried[result.win_rate.values.argmax()] == 0.3


def test_win_rate_is_the_chance_of_leading_a_resampled_study():
    noise = draw("normal", seed=2000)
    lead = (noise - noise.mean()) / noise.std() + 1 / np.sqrt(2000)
    result = jt.stats.best(xr.concat([lead, 0 * lead], "setting"), among="setting")
    assert result.win_rate[0] == pytest.approx(stats.norm.cdf(1), abs=4 * np.sqrt(0.84 * 0.16 / 500))


def test_identical_settings_share_their_wins():
    result = jt.stats.best(xr.concat([draw("normal", seed=30)] * 4, "setting"), among="setting")
    np.testing.assert_allclose(result.win_rate, 0.25)


def test_the_same_call_gives_the_same_answer():
    scores = draw("normal", setting=10, seed=30)
    xr.testing.assert_identical(jt.stats.best(scores, among="setting"), jt.stats.best(scores, among="setting"))


def test_a_perfect_record_is_not_taken_for_certainty():
    wins = xr.DataArray([[True] * 20, [True, False] * 10], dims=["setting", "seed"])
    assert jt.stats.best(wins, among="setting").low < 0.85


@pytest.mark.parametrize(("among", "message"), [("alpha", "among='alpha' is not"), ([], "must name"), ("seed", "both")])
def test_a_wrong_dimension_is_refused(among, message):
    with pytest.raises(ValueError, match=message):
        jt.stats.best(bowl(0.5, 0.1), among=among)
