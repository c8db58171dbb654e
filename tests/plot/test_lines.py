"""Curves and sensitivity plots show the numbers that `stats` gives, under the user's own words."""

import types

import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
import pytest
import xarray as xr

import jaxrl_tabular as jt
from tests.plot.studies import legend_of, rendered, study

AWKWARD = ["_baseline", r"$5 or $\nonsense", "a_b^c"]


def band_of(collection):
    points = collection.get_paths()[0].vertices
    return np.array(
        [[extreme(points[points[:, 0] == x, 1]) for x in np.unique(points[:, 0])] for extreme in (min, max)]
    )


@pytest.mark.parametrize(
    ("options", "analyse"),
    [
        ({}, jt.stats.interval),
        ({"statistic": "iqm", "level": 0.5}, lambda data: jt.stats.interval(data, statistic="iqm", level=0.5)),
        ({"band": "tolerance"}, jt.stats.tolerance_interval),
    ],
)
def test_lines_and_bands_are_the_statistics_in_order_of_x(options, analyse):
    data = study(seed=range(50), step_size=[0.5, 0.1, 0.3], learner=["a", "b"])
    ax = jt.plot.sensitivity(data, x="step_size", hue="learner", **options)
    expected = analyse(data).sortby("step_size").sel(learner="b")
    np.testing.assert_allclose(ax.lines[1].get_xydata().T, [expected.step_size, expected.estimate])
    np.testing.assert_allclose(band_of(ax.collections[1]), [expected.low, expected.high])
    assert (ax.get_xlabel(), ax.get_ylabel(), legend_of(ax)) == ("step size", "mean score", ["a", "b"])


@pytest.mark.parametrize(("budget", "other"), [("episode", "step"), ("step", "episode")])
def test_curves_run_along_the_budgets_clock(budget, other):
    data = study(seed=range(5), record=range(4))
    uneven = abs(data).cumsum("record")
    data = data.assign_coords({budget: xr.ones_like(data).cumsum("record") * 10, other: uneven})
    ax = jt.plot.curves(data)
    assert (ax.get_xlabel(), ax.lines[0].get_xdata().tolist()) == (budget, [10, 20, 30, 40])
    np.testing.assert_allclose(jt.plot.curves(data, x=other).lines[0].get_xdata(), uneven.mean("seed"))


def test_a_single_run_is_a_line_without_a_band():
    run = types.SimpleNamespace(
        status=0, curves={"return": [1, 2, 4], "length": [9, 5, 3], "step": [9, 14, 17], "episode": [1, 2, 3]}
    )
    assert jt.plot.curves(run).lines[0].get_xydata().tolist() == [[1, 1], [2, 2], [3, 4]]
    ax = jt.plot.curves(run, y="length", x="step")
    assert (ax.lines[0].get_xydata().tolist(), len(ax.collections)) == ([[9, 9], [14, 5], [17, 3]], 0)


def test_spare_dimensions_become_colours_and_panels():
    data = study(learner=["a", "b"], n=[1, 2, 3], problem=["x", "y"], only=[1], seed=range(3), record=range(4))
    axes = jt.plot.curves(data)
    assert (axes.shape, axes[1, 2].get_title(), legend_of(axes[0, 0].figure)) == ((2, 3), "y, n = 3", ["a", "b"])
    np.testing.assert_allclose(axes[1, 2].lines[0].get_ydata(), data[0, 2, 1, 0].mean("seed"))
    assert [bool(ax.get_xlabel()) for ax in axes[:, 0]] == [False, True]


def test_a_second_call_on_the_same_axes_adds_to_the_first():
    _, ax = plt.subplots()
    data = study(seed=range(3), record=range(4))
    ax.axhline(0, label="optimum")
    assert jt.plot.curves(data, label="_first", ax=ax) is ax
    jt.plot.curves(data + 1, label="second", ax=ax)
    assert legend_of(ax) == ["_first", "second", "optimum"]
    assert ax.lines[1].get_color() != ax.lines[2].get_color()


def test_every_line_has_its_own_look():
    ax = jt.plot.curves(study(learner=list("abcdefghij"), record=range(3)))
    assert len({(line.get_color(), line.get_linestyle()) for line in ax.lines}) == 10
    ax = jt.plot.curves(study(n=range(40), record=range(3)))
    assert (legend_of(ax)[0], legend_of(ax)[-1], len(legend_of(ax))) == ("0", "39", 12)
    ax = jt.plot.curves(study(discount=[0.9999, 0.99999], kind=["a", "b"], record=range(3)), style="kind")
    assert legend_of(ax) == ["0.9999, a", "0.9999, b", "0.99999, a", "0.99999, b"]
    assert len({(line.get_color(), line.get_linestyle()) for line in ax.lines}) == 4


@pytest.mark.parametrize(
    ("values", "scale"),
    [
        (np.linspace(0.05, 1, 20), "linear"),
        ([0.1, 0.3, 0.5, 0.7, 0.9], "linear"),
        ([-1, 1, 10, 100], "linear"),
        ([1, 2, 4, 8, 16], "log"),
        ([0.001, 0.003, 0.01, 0.03, 0.1], "log"),
        ([0, 0.001, 0.01, 0.1], "symlog"),
    ],
)
def test_x_is_logarithmic_where_the_settings_are(values, scale):
    ax = jt.plot.sensitivity(study(rate=values), x="rate")
    assert ax.get_xscale() == scale
    assert ax.get_xlim()[0] <= min(values)


def test_y_is_logarithmic_for_positive_values_that_span_decades():
    errors = xr.DataArray([1, 1e-2, 1e-4], dims="record")
    ax = jt.plot.curves(errors)
    assert ax.get_yscale() == "log"
    assert jt.plot.curves(errors, yscale="linear").get_yscale() == "linear"
    assert jt.plot.curves(-errors, ax=ax).get_yscale() == "linear"


def test_a_random_search_is_drawn_as_points():
    data = study(setting=range(3), seed=range(4)).assign_coords(step_size=("setting", [0.3, 0.1, 0.2]))
    (line,) = jt.plot.sensitivity(data, x="step_size").lines
    assert line.get_linestyle() == "None"
    np.testing.assert_allclose(line.get_ydata(), data.mean("seed")[[1, 2, 0]])


def test_listed_or_stacked_settings_are_named_by_their_hyperparameters():
    stacked = study(learner=["a"], step_size=[0.1, 0.5], record=range(3)).stack(setting=["learner", "step_size"])
    for data in (stacked, stacked.reset_index("setting").assign_coords(setting=[0, 1])):
        assert legend_of(jt.plot.curves(data)) == ["a, step size = 0.1", "a, step size = 0.5"]


def test_seeds_that_are_given_a_role_are_drawn_one_by_one():
    data = study(seed=range(3), record=range(4))
    np.testing.assert_allclose([line.get_ydata() for line in jt.plot.curves(data, hue="seed").lines], data)


def test_a_sweep_is_drawn_alike_whether_or_not_it_was_reduced():
    def trial(key, scale):
        steps = jnp.arange(1, 5) * 10
        return {"return": (("record",), scale * jax.random.exponential(key, (4,))), "step": (("record",), steps)}

    whole, reduced = (jt.plot.curves(jt.sweep(trial, {"scale": [1, 2]}, seeds=30, reduce=r)) for r in (False, True))
    assert reduced.lines[1].get_xdata().tolist() == [10, 20, 30, 40]
    np.testing.assert_allclose(band_of(reduced.collections[1]), band_of(whole.collections[1]))


@pytest.mark.parametrize("role", ["x", "hue", "col"])
def test_labels_stay_text(role):
    data = study(learner=AWKWARD, n=[1, 2], seed=range(3)).rename("$cost$ in $")
    svg = rendered(np.ravel(jt.plot.sensitivity(data, **{"x": "n", role: "learner"}))[0].figure)
    assert all(f">{label}<" in svg for label in [*AWKWARD, "$cost$ in $"])


def test_a_failed_run_leaves_a_gap_and_a_warning():
    data = study(n=[1, 2, 3], seed=range(4))
    data[1, 0] = np.nan
    for band in ("confidence", None):
        with pytest.warns(jt.FailedRunsWarning):
            (line,) = jt.plot.sensitivity(data, x="n", band=band).lines
        assert np.isnan(line.get_ydata()).tolist() == [False, True, False]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"x": "alpha"}, "x='alpha' is not"),
        ({"x": "a", "hue": "alpha"}, "hue='alpha' is not"),
        ({"x": "a", "hue": "a"}, "both x and hue"),
        ({"x": "a"}, r"\['e'\] have no place"),
        ({"x": "a", "strata": "e", "ax": [None]}, "ax must hold 4 axes"),
        ({"x": "a", "over": "run"}, "over='run' is not"),
        ({"x": "a", "band": "std"}, "band must be"),
        ({"x": "a", "color": "red"}, "'color' is not an argument"),
    ],
)
def test_bad_arguments_are_refused_before_a_figure_is_opened(options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        jt.plot.sensitivity(study(**dict.fromkeys([*"abcde", "seed"], (0, 1))), **options)
    assert not plt.get_fignums()


def test_a_task_without_episodes_is_drawn_against_steps_whatever_else_was_recorded():
    def train(key):
        learner, metrics = jt.q_learning(0.1), {"visits": jt.metrics.visits()}
        return jt.train(key, jt.problems.river_swim(), learner, jt.epsilon_greedy(0.1), steps=200, metrics=metrics)

    for run in train(jax.random.key(0)), jax.vmap(train)(jax.random.split(jax.random.key(0), 3)):
        ax = jt.plot.curves(run, y="reward")
        assert ax.get_xlabel() == "step" and ax.lines[0].get_xdata()[-1] == 200


def test_settings_with_failed_runs_are_marked():
    status = np.zeros((2, 3, 5), int)
    status[1, 2, 0] = jt.Status.DIVERGED
    dims = ["a", "b", "seed"]
    score = xr.DataArray(np.arange(30.0).reshape(status.shape), {"b": [1, 2, 3], "run_status": (dims, status)}, dims)
    with pytest.warns(jt.FailedRunsWarning):
        cells, lines = jt.plot.heatmap(score, x="b", y="a"), jt.plot.sensitivity(score, x="b", band=None)
    assert [patch.get_xy() for patch in cells.patches] == [(1.5, 0.5)]
    assert [marks.get_offsets().tolist() for marks in lines.collections] == [[[3, 27]]]
