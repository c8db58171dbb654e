"""Models from a step function."""

import collections

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jaxrl_tabular as jt
from tests.models.reference import assert_normal_form, assert_same_process, matrices, optimal_q, optimal_v


def inventory(holding_cost=1, feasible=lambda state, action: state.stock + action.order <= 3):
    def step(state, action, event):
        held = state.stock + action.order
        sold = jnp.minimum(held, event.demand)
        return held - sold, 8 * sold - holding_cost * held - 2 * action.order - 4 * (action.order > 0)

    return jt.from_function(
        step,
        states={"stock": range(4)},
        actions={"order": range(4)},
        events={"demand": range(3)},
        event_prob=[0.25, 0.5, 0.25],
        feasible=feasible,
        start={"stock": 0},
        discount=0.9,
    )


def test_inventory_matches_the_problem_written_by_index_and_keeps_its_names():
    mdp = inventory(0.1)
    assert_normal_form(mdp)
    assert_same_process(mdp, jt.problems.inventory(holding_cost=0.1))  # To 1e-12, so 0.1 never was a float32.
    assert mdp.describe_policy(optimal_q(mdp).argmax(1)).startswith("stock 0: order 3\nstock 1: order 0")


def test_a_parameter_can_be_vmapped_and_differentiated():
    def mean_reward(cost):
        mdp = inventory(cost)
        assert type(mdp.prob) is type(mdp.next_state) is np.ndarray  # They do not depend on the cost.
        return (mdp.prob * mdp.reward).sum()

    values, slopes = jax.jit(jax.vmap(jax.value_and_grad(mean_reward)))(jnp.array([1.0, 2.0]))
    assert_allclose(values, [matrices(jt.problems.inventory(holding_cost=cost))[1].sum() for cost in (1, 2)])
    assert_allclose(slopes, -sum(held * (held + 1) for held in range(4)))


def test_a_sweep_of_a_parameter_solves_each_model():
    results = jt.sweep(lambda cost: {"v": jt.solve(inventory(cost)).v}, {"cost": [0.1, 2.3]})
    assert_allclose(results["v"], [optimal_v(jt.problems.inventory(holding_cost=c)) for c in (0.1, 2.3)], atol=1e-5)


@pytest.mark.parametrize(
    "call", [lambda build: build(1.0), lambda build: jax.make_jaxpr(build)(1.0)], ids=["plain", "traced"]
)
def test_a_next_state_outside_the_space_names_the_state_action_and_event(call):
    message = r"to \(stock 4\), from state 1 \(stock 1\), action 3 \(order 3\), event 0 \(demand 0\).*feasible"
    with pytest.raises(ValueError, match=message):
        call(lambda cost: inventory(cost, feasible=None))


def test_a_traced_next_state_outside_the_space_is_invalid():
    def build(shift):
        return jt.from_function(lambda s, a: (s + shift * (s == 0), 0), states=[0, 5, 2], actions=1, discount=0.9)

    mdp = jax.jit(jax.vmap(build))(jnp.array([2, 5, 3]))
    assert_array_equal(mdp.valid, [True, True, False])
    assert_array_equal(np.asarray(mdp.next_state)[:2, 0].ravel(), [2, 1])


def test_next_states_that_cannot_matter_may_be_anything():
    def step(state, action, event):
        after = state + event
        return after, jnp.where(event == 9, jnp.nan, jnp.where(action == 1, -jnp.inf, 1)), (after == 3)

    mdp = jt.from_function(step, states=3, actions=2, events=[1, 9], event_prob=[1, 0], discount=1)
    assert_normal_form(mdp)
    assert_allclose(optimal_v(mdp), [3, 2, 1])


def test_text_values_float_grids_and_probabilities_that_depend_on_the_state():
    def step(state, action, event):
        level = jnp.clip(state.level + jnp.where(event.sky == "wet", 0.1, 0) - 0.1 * (action == "draw"), 0, 0.3)
        return state._replace(level=level, sky=event.sky), jnp.where(action != "wait", state.level, 0)

    mdp = jt.from_function(
        step,
        states={"level": np.linspace(0, 0.3, 4), "sky": ["dry", "wet"]},
        actions=["wait", "draw"],
        events={"sky": ["wet", "dry"]},
        event_prob=lambda state, action, event: jnp.where(state.sky == event.sky, 0.7, 0.3),
        terminal=lambda state: (state.level > 0.25) & (state.sky == "dry"),
        start=(0.1, "wet"),
        discount=0.9,
    )
    P, R = matrices(mdp)
    assert mdp.start[3] == 1 and mdp.terminal.nonzero()[0].tolist() == [6]
    assert_allclose(P[3], [[0, 0, 0.3, 0, 0, 0.7, 0, 0], [0.3, 0, 0, 0.7, 0, 0, 0, 0]], rtol=1e-15)
    assert_allclose(R[3], [0, 0.1])


Pair = collections.namedtuple("Pair", "low high")
TRIANGLE = [(1, 2), (0, 0), (2, 2), (0, 2), (1, 1), (0, 1)]


@pytest.mark.parametrize(
    "states", [TRIANGLE, [Pair(*pair) for pair in TRIANGLE], [Pair(*pair)._asdict() for pair in TRIANGLE]]
)
def test_listed_tuples_need_not_fill_a_grid(states):
    def step(state, move):
        low, high = state
        return (low + move[0], high + move[1]), 1

    def feasible(state, move):
        return (state[0] + move[0] <= state[1] + move[1]) & (state[1] + move[1] <= 2)

    options = {"states": states, "actions": [(1, 0), (0, 1)], "terminal": [(2, 2)], "discount": 1}
    mdp = jt.from_function(step, feasible=feasible, **options)
    assert_allclose(optimal_v(mdp), [4 - sum(pair) for pair in TRIANGLE])
    if states is TRIANGLE:
        with pytest.raises(ValueError, match=r"to \(1, 3\), from state 0 \(\(1, 2\)\)"):
            jt.from_function(step, **options)


@pytest.mark.parametrize(
    ("step", "changes", "message"),
    [
        (lambda s, a: (s if a else 0, 0), {}, "jnp.where for `if`"),
        (lambda s, a: s, {}, r"must return \(next state, reward\)"),
        (lambda s, a: ((s, s), 0), {}, "2 values, but a state has 1"),
        (lambda s, a: (s, jnp.zeros(3)), {}, r"single numbers.*\(3,\)"),
        (lambda s, a: (s / 2, 0), {}, r"to \(0.5\), from state 1"),
        (lambda s, a: (s, False, 2.5), {}, "third value"),
        (lambda s, a: ({"y": s.x}, 0), {"states": {"x": [0]}}, r"fields \['y'\], but a state has \['x'\]"),
        (lambda s, a: (s, a == "rigth"), {"actions": ["left", "right"]}, "compared with 'rigth'"),
        (lambda s, a, e: (s, 0), {"events": {0: 0.5, 1: 0.5}}, "Probabilities go in event_prob"),
        (lambda s, a, e: (s, 0), {"events": 2, "event_prob": [1.0]}, r"event_prob has shape \(1,\)"),
        (lambda s, a, e: (s, 0), {"events": 2, "event_prob": [0.5, 0.4]}, "event_prob sums to 0.9"),
        (lambda s, a: (s, 0), {"states": []}, "states is empty"),
    ],
)
def test_mistakes_are_named(step, changes, message):
    with pytest.raises((ValueError, TypeError), match=message):
        jt.from_function(step, **{"states": 2, "actions": 2, "discount": 0.9} | changes)
