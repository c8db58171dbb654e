"""Intervals against SciPy and against their definitions, on clean and on awkward input."""

import tracemalloc

import numpy as np
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import jaxrl_tabular as jt
from tests.stats.studies import draw, ends

STATISTICS = {"mean": np.mean, "median": np.median, "iqm": lambda x, axis: stats.trim_mean(x, 0.25, axis=axis)}


def test_t_matches_scipy():
    scores = draw("exponential", setting=3, seed=17)
    expected = stats.ttest_1samp(scores.values, 0, axis=1).confidence_interval(0.9)
    np.testing.assert_allclose(ends(jt.stats.interval(scores, method="t", level=0.9))[1:], expected)


def test_trimmed_t_matches_yuens_in_scipy():
    scores = draw("exponential", seed=22)
    # Against a constant sample, Yuen's two-sample test is the one-sample test.
    expected = stats.ttest_ind(scores.values, 1e-9 * scores.values, trim=0.25, equal_var=False).confidence_interval()
    np.testing.assert_allclose(ends(jt.stats.interval(scores, statistic="iqm", method="t"))[1:], expected, rtol=1e-6)


@pytest.mark.parametrize("problems", [1, 3])
@pytest.mark.parametrize("statistic", STATISTICS)
def test_bootstrap_matches_scipy(statistic, problems):
    scores = draw("normal", problem=problems, seed=400) + xr.DataArray(np.arange(problems), dims="problem")

    def pooled(*samples, axis):
        return STATISTICS[statistic](np.concatenate(samples, axis=axis), axis=axis)

    expected = stats.bootstrap(scores.values, pooled, paired=True, method="percentile", n_resamples=2000, rng=1)
    result = jt.stats.interval(scores, statistic=statistic, method="bootstrap", strata="problem")
    assert result.estimate == pytest.approx(pooled(*scores.values, axis=0))
    # Either side's 2.5% quantile of 2,000 resamples has a standard error of 0.06 standard deviations.
    np.testing.assert_allclose(ends(result)[1:], expected.confidence_interval, atol=0.35 * expected.standard_error)


def test_the_bootstrap_is_reproducible_and_a_cell_ignores_its_neighbours():
    scores = draw("lognormal", setting=1500, seed=20)
    whole = jt.stats.interval(scores, method="bootstrap")
    xr.testing.assert_allclose(whole.isel(setting=1400), jt.stats.interval(scores[1400], method="bootstrap"))
    assert jt.stats.interval(scores[0], method="bootstrap", seed=1).high != whole.high[0]


def test_a_lone_success_gets_the_exact_poisson_limit_and_no_endless_interval():
    scores = xr.DataArray(np.eye(1000)[0], dims="seed")
    for method in ("adjusted-t", "bootstrap"):
        assert 1000 * jt.stats.interval(scores, method=method).high == pytest.approx(5.572, rel=0.01)


@settings(max_examples=60)
@given(
    values=st.lists(st.integers(-5, 5), min_size=6, max_size=30),
    scale=st.sampled_from([-1e200, -1.0, 1e-200, 3.0]),
    statistic=st.sampled_from(list(STATISTICS)),
)
def test_intervals_hold_their_estimate_and_follow_a_change_of_units(values, scale, statistic):
    scores = xr.DataArray(values, dims="seed")
    estimate, low, high = ends(jt.stats.interval(scores, statistic=statistic))
    assert low <= estimate <= high
    assert estimate == pytest.approx(STATISTICS[statistic](values, axis=0))
    scaled = ends(jt.stats.interval(scale * (scores + 7), statistic=statistic)) / scale - 7
    np.testing.assert_allclose(np.sort(scaled), [low, estimate, high], atol=1e-6)


@pytest.mark.parametrize("form", [lambda x: x.astype("float32"), lambda x: x.astype("uint8"), lambda x: x.T])
def test_type_and_order_of_dimensions_do_not_matter(form):
    scores = (10 * draw("exponential", setting=3, seed=9)).round().assign_coords(setting=["a", "b", "c"])
    xr.testing.assert_allclose(jt.stats.interval(form(scores)), jt.stats.interval(scores))
    xr.testing.assert_allclose(jt.stats.difference(form(scores), 0 * form(scores)), jt.stats.interval(scores))


def test_lazy_data_and_a_dataset_of_one_variable_are_accepted():
    scores = draw("normal", setting=3, seed=9)
    xr.testing.assert_identical(jt.stats.interval(scores.chunk(seed=4).to_dataset(name="x")), jt.stats.interval(scores))


def test_float32_scores_with_a_large_offset_keep_their_spread():
    scores = (draw("normal", seed=100_000) + 1e5).astype("float32")
    result = jt.stats.interval(scores)
    assert result.high - result.low == pytest.approx(2 * 1.96 / np.sqrt(100_000), rel=0.02)


@pytest.mark.parametrize("method", ["adjusted-t", "t"])
def test_moments_give_the_interval_of_the_runs(method):
    scores = draw("lognormal", setting=3, seed=40)
    moments = [np.full(3, 40), scores.mean("seed"), scores.std("seed", ddof=1), stats.skew(scores, axis=1)]
    reduced = xr.DataArray(
        np.array(moments), {"statistic": ["count", "mean", "std", "skewness"]}, ["statistic", "setting"]
    )
    xr.testing.assert_allclose(jt.stats.interval(reduced, method=method), jt.stats.interval(scores, method=method))
    with pytest.raises(ValueError, match="reduce=True"):
        jt.stats.interval(reduced, statistic="median")


@pytest.mark.parametrize("statistic", STATISTICS)
def test_memory_beyond_the_data_stays_small(statistic):
    scores = xr.DataArray(np.zeros((100, 1000, 100), np.float32), dims=["setting", "seed", "record"])
    tracemalloc.start()
    jt.stats.interval(scores, statistic=statistic)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 3 * scores.nbytes


def test_tolerance_interval_is_the_narrowest_that_wilks_allows():
    result = jt.stats.tolerance_interval(xr.DataArray(np.arange(1, 201), dims="seed"), coverage=0.8, level=0.9)
    rank = int(result.low)
    assert result.high == 201 - rank
    assert stats.beta.sf(0.8, 201 - 2 * rank, 2 * rank) >= 0.9 > stats.beta.sf(0.8, 199 - 2 * rank, 2 * rank + 2)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: jt.stats.interval(x, over="run"), r"over='run' is not a dimension.*\['setting', 'seed'\]"),
        (lambda x: jt.stats.interval(x, over=["seed", "setting"]), "strata="),
        (lambda x: jt.stats.interval(x, strata="seed"), "both over and strata"),
        (lambda x: jt.stats.interval(x, level=95), "level=0.95, not 95"),
        (lambda x: jt.stats.interval(x, statistic="max"), "'iqm'"),
        (lambda x: jt.stats.interval(x, method="bca"), "'bootstrap'"),
        (lambda x: jt.stats.interval(x, method="bootstrap", resamples=10), "at least 200"),
        (lambda x: jt.stats.interval(x, failed="skip"), "'keep', 'drop'"),
        (lambda x: jt.stats.interval(x[:, :1]), "at least 2 seeds, and the data has 1"),
        (lambda x: jt.stats.interval(x[:0]), "'setting' of the data is empty"),
        (lambda x: jt.stats.interval(x, statistic="median"), "at least 6 seeds"),
        (lambda x: jt.stats.tolerance_interval(x), "at least 46 seeds"),
        (lambda x: jt.stats.interval(x.rename(setting="low")), "data.rename"),
        (lambda x: jt.stats.interval(x.values), "xarray.DataArray"),
        (lambda x: jt.stats.interval(x.astype(str)), "real numbers"),
        (lambda x: jt.stats.interval(xr.Dataset({"a": x, "b": x})), r"\['a', 'b'\]. Choose one"),
    ],
)
def test_bad_input_is_refused_with_its_cause(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call(draw("normal", setting=2, seed=5))
