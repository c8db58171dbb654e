"""By simulation, intervals hold the truth as often as they say.

With 4,000 studies, the standard error of a 95% coverage is 0.34 points; with 1,000 it is 0.69.
"""

import numpy as np
import pytest
import xarray as xr
from scipy import stats

import jaxrl_tabular as jt
from tests.stats.studies import DISTRIBUTIONS, coverage, draw, true_value

STATISTICS = ["mean", "iqm", "median"]


@pytest.mark.parametrize("method", ["adjusted-t", "bootstrap"])
@pytest.mark.parametrize("statistic", STATISTICS)
@pytest.mark.parametrize("name", DISTRIBUTIONS)
def test_intervals_cover_with_60_seeds(name, statistic, method):
    result = jt.stats.interval(draw(name, study=4000, seed=60), statistic=statistic, method=method)
    assert 0.92 <= coverage(result, true_value(name, statistic)) <= 0.98


def test_the_simulation_can_tell_a_poor_interval():
    result = jt.stats.interval(draw("lognormal", study=20000, seed=60), method="t")
    assert coverage(result, true_value("lognormal", "mean")) < 0.92


@pytest.mark.parametrize("statistic", STATISTICS)
@pytest.mark.parametrize(("level", "seeds"), [(0.8, 60), (0.99, 60), (0.95, 10)])
def test_other_levels_and_few_seeds(statistic, level, seeds):
    result = jt.stats.interval(draw("normal", study=4000, seed=seeds), statistic=statistic, level=level)
    assert coverage(result, 0) == pytest.approx(level, abs=0.005 + 4 * np.sqrt(level * (1 - level) / 4000))


@pytest.mark.parametrize("chance", [0.01, 0.05, 0.5, 0.98])
def test_success_rates_cover_even_when_every_run_agrees(chance):
    wins = xr.DataArray(np.random.default_rng(0).random((4000, 60)) < chance, dims=["study", "seed"])
    result = jt.stats.interval(wins)
    assert coverage(result, chance) >= 0.92
    assert ((result.low >= 0) & (result.low < result.high) & (result.high <= 1)).all()


@pytest.mark.parametrize("shared", [0.0, 0.8])
@pytest.mark.parametrize("statistic", STATISTICS)
def test_strata_cover_whether_or_not_a_seed_links_its_problems(statistic, shared):
    noise = draw("normal", study=2000, problem=6, seed=60)
    luck = np.sqrt(shared) * noise.isel(problem=0) + np.sqrt(1 - shared) * noise.isel(problem=slice(1, None))
    scores = luck + xr.DataArray([-3, -1, 0, 1, 3], dims="problem")
    assert 0.92 <= coverage(jt.stats.interval(scores, statistic=statistic, strata="problem"), 0) <= 0.98


def test_paired_differences_cover_and_cancel_shared_luck():
    noise = draw("exponential", part=3, study=4000, seed=60)
    a, b = 20 * noise[0] + noise[1] + 0.5, 20 * noise[0] + noise[2]
    paired, single = jt.stats.difference(a, b), jt.stats.interval(a)
    assert 0.92 <= coverage(paired, 0.5) <= 0.98
    assert (paired.high - paired.low).mean() < 0.1 * (single.high - single.low).mean()


@pytest.mark.parametrize(("gap", "correlation"), [(0.0, 0.0), (0.5, 0.9), (2.5, 0.0)])
def test_probability_of_improvement_is_unbiased_and_covers(gap, correlation):
    noise = draw("normal", part=2, study=2000, seed=60)
    a = gap + correlation * noise[0] + np.sqrt(1 - correlation**2) * noise[1]
    result, truth = jt.stats.probability_of_improvement(a, noise[0]), stats.norm.cdf(gap / np.sqrt(2))
    assert 0.92 <= coverage(result, truth) <= 0.98
    assert abs(result.estimate.mean() - truth) < 4 * result.estimate.std() / np.sqrt(2000)


@pytest.mark.parametrize("seeds", [46, 300])
def test_tolerance_intervals_hold_their_share_of_runs(seeds):
    result = jt.stats.tolerance_interval(draw("lognormal", study=4000, seed=seeds))
    held = DISTRIBUTIONS["lognormal"].cdf(result.high) - DISTRIBUTIONS["lognormal"].cdf(result.low)
    assert 0.95 - 4 * 0.0034 <= (held >= 0.9).mean() <= 0.98


@pytest.mark.parametrize("maximize", [True, False])
@pytest.mark.parametrize("name", DISTRIBUTIONS)
def test_best_is_unbiased_and_covers_when_all_30_settings_are_equal(name, maximize):
    scores, truth = draw(name, study=400, setting=30, seed=60), true_value(name, "mean")
    result = jt.stats.best(scores, among="setting", maximize=maximize)
    assert coverage(result, truth) >= 0.92
    assert abs(result.estimate.mean() - truth) < 4 * result.estimate.std() / np.sqrt(400)
    flattery = scores.isel(setting=result.setting).mean() - truth
    assert abs(flattery) > DISTRIBUTIONS[name].std() / np.sqrt(60)


@pytest.mark.parametrize("lead", [1.5, 3.0, 4.5])
def test_best_covers_the_winners_value_when_the_race_is_close(lead):
    means = xr.DataArray(np.eye(30)[7] * lead / np.sqrt(60), dims="setting")
    result = jt.stats.best(draw("normal", study=600, setting=30, seed=60) + means, among="setting")
    truth = means.values[result.setting.values]
    assert coverage(result, truth) >= 0.92
    assert (result.estimate - truth).mean() < 3 * (result.estimate - truth).std() / np.sqrt(600)


@pytest.mark.parametrize("statistic", ["iqm", "median"])
def test_best_covers_for_other_statistics(statistic):
    result = jt.stats.best(draw("exponential", study=100, setting=30, seed=60), among="setting", statistic=statistic)
    assert coverage(result, true_value("exponential", statistic)) >= 0.92
