"""Dense arrays and outcome lists: what is accepted, and what it means."""

import tracemalloc

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import jaxrl_tabular as jt
from tests.helpers import compilations
from tests.models.reference import (
    assert_normal_form,
    assert_same_leaves,
    assert_same_process,
    matrices,
    optimal_v,
)

P = np.array([[[2, 1, 1], [0, 4, 0]], [[1, 1, 2], [4, 0, 0]], [[0, 3, 1], [2, 0, 2]]]) / 4
R = np.array([[1.0, 0], [2, -1], [0, 3]])


@pytest.mark.parametrize(
    "form",
    [
        np.ndarray.tolist,
        np.float32,
        np.asfortranarray,
        jnp.asarray,
        lambda x: x.astype(object),
        lambda x: x.astype(">f8"),
    ],
)
def test_the_form_of_an_array_changes_nothing(form):
    mdp = jt.from_arrays(form(P), form(R), discount=np.float32(0.9), start=form(P[0, 0]))
    assert_normal_form(mdp)
    assert_same_leaves(mdp, jt.from_arrays(P, R, discount=0.9, start=P[0, 0]))


def test_ints_are_numbers():
    assert_allclose(optimal_v(jt.from_arrays([[[1]]], [[1]], discount=0)), [1])
    mdp = jt.from_outcomes([[[0.0]]], [[[1]]], [[[3]]], terminated=[[[1]]], action_mask=[[1]], discount=1)
    assert_normal_form(mdp)
    assert_allclose(optimal_v(mdp), [3])


def test_a_chain_with_one_action_needs_no_action_axis():
    mdp = jt.from_arrays([[0.75, 0.25], [0.25, 0.75]], [1, 0], discount=0.99)
    assert_allclose(optimal_v(mdp), [50.990099, 49.009901], atol=1e-6)


def test_state_rewards_follow_states_even_when_there_are_as_many_actions():
    assert_array_equal(jt.from_arrays(np.full((2, 2, 2), 0.5), [1, 7], discount=0.5).R, [[1, 1], [7, 7]])


def test_action_first_reads_pymdptoolbox_layout():
    rewards = np.arange(18.0).reshape(P.shape)
    for clean, theirs in ((R, R), (rewards, rewards.swapaxes(0, 1))):
        mdp = jt.from_arrays(list(P.swapaxes(0, 1)), theirs, discount=0.9, action_first=True)
        assert_same_leaves(mdp, jt.from_arrays(P, clean, discount=0.9))


@pytest.mark.parametrize("terminal", [[1], 1, {1}, [False, True], np.array([1])])
def test_a_terminal_state_stops_paying(terminal):
    mdp = jt.from_arrays([[0, 1], [0, 1]], [1, 1], discount=0.9, terminal=terminal)
    assert_allclose(optimal_v(mdp), [1, 0])
    assert_array_equal(mdp.start, [1, 0])


def test_zeros_and_ones_for_every_state_are_terminal_flags():
    assert_array_equal(jt.from_arrays(P, R, discount=1, terminal=[0, 0, 1]).terminal, [False, False, True])
    assert_array_equal(jt.from_arrays(P, R, discount=1, terminal=[0, 1]).terminal, [True, True, False])
    assert not jt.from_arrays(P, R, discount=1, terminal=[]).terminal.any()


@pytest.mark.parametrize("padding", [0, np.nan, 1])
@pytest.mark.parametrize(
    ("reward", "mask"), [([[-1, 0]], [[True, False]]), ([[-1, -np.inf]], None), ([[[-1], [-np.inf]]], None)]
)
def test_an_unavailable_action_is_ignored(padding, reward, mask):
    mdp = jt.from_arrays([[[1], [padding]]], reward, discount=0.9, action_mask=mask)
    assert_normal_form(mdp)
    assert_allclose(optimal_v(mdp), [-10])


def test_minus_infinity_rules_an_action_out_only_where_it_can_be_paid():
    rewards = np.where(P > 0, 1.0, -np.inf)
    rewards[0, 0, 0] = -np.inf
    mdp = jt.from_arrays(P, rewards, discount=0.5)
    assert_normal_form(mdp)
    assert_array_equal(mdp.action_mask, [[False, True], [True, True], [True, True]])


def test_a_repeated_successor_adds_up():
    mdp = jt.from_outcomes([[[0, 0, 1]], [[1, 1, 1]]], np.full((2, 1, 3), 1 / 3), 0, discount=0.9)
    assert_allclose(matrices(mdp)[0][0, 0], [2 / 3, 1 / 3])


def test_rounding_is_removed_and_leaks_no_value():
    thirds = np.full((3, 1, 3), 1 / 3, np.float32).astype(float)
    assert abs(jt.from_arrays(thirds, 1, discount=0.9999).P.sum(-1) - 1).max() < 3e-16
    assert_normal_form(jt.from_arrays([[0.9, 0.1, 1 - 0.9 - 0.1]] * 3, 1, discount=0.9))


@pytest.mark.parametrize(
    ("start", "expected"),
    [
        (2, [0, 0, 1]),
        ("c", [0, 0, 1]),
        ([0, 1, 0], [0, 1, 0]),
        ((0.5, 0.5, 0), [0.5, 0.5, 0]),
        ([True, False, True], [0.5, 0, 0.5]),
        ({"a": 0.25, "c": 0.75}, [0.25, 0, 0.75]),
    ],
)
def test_forms_of_start(start, expected):
    assert_array_equal(jt.from_arrays(P, R, discount=0.9, start=start, states=["a", "b", "c"]).start, expected)


def test_a_model_owns_its_tables():
    arrays = [np.zeros((3, 2, 3), np.int32), P.copy(), P.copy(), np.zeros(P.shape, bool), P[0, 0].copy()]
    mdp = jt.from_outcomes(*arrays[:3], terminated=arrays[3], start=arrays[4], discount=0.9)
    before = jax.tree.map(np.copy, mdp)
    for array in arrays:
        array[...] = 1
    assert_same_leaves(mdp, before)


def test_discounts_and_models_of_one_shape_share_a_compilation():
    total = jax.jit(lambda mdp: mdp.discount * mdp.P.sum())
    with compilations() as compiled:
        for discount, rewards in ((0.9, R), (1, R.astype(int)), (np.float32(0.9), np.zeros(3))):
            total(jt.from_arrays(P, rewards, discount=discount, terminal=[0] if discount == 1 else None))
    assert len(compiled) == 1


def test_a_large_model_is_aligned_and_needs_little_memory_beyond_itself():
    shape = (20_000, 5, 20)
    tables = np.zeros(shape, np.int64), np.full(shape, 0.05, np.float32), np.ones(shape)
    tracemalloc.start()
    mdp = jt.from_outcomes(*tables, discount=0.9, terminal=[3])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.2 * sum(leaf.nbytes for leaf in jax.tree.leaves(mdp))
    assert all(table.ctypes.data % 64 == 0 for table in mdp.outcomes())
    assert mdp.reward.shape == (20_000, 5, 1)
    tables[2][-1, -1, -1] = 2
    assert jt.from_outcomes(*tables, discount=0.9).reward[-1, -1, -1] == 2


@settings(max_examples=40)
@given(st.integers(1, 6), st.integers(1, 3), st.booleans(), st.integers(0, 2**32 - 1))
def test_both_storages_hold_the_process_that_was_given(states, actions, by_successor, seed):
    rng = np.random.default_rng(seed)
    prob = rng.dirichlet(np.ones(states), (states, actions))
    reward = rng.normal(size=prob.shape if by_successor else (states, actions, 1))
    terminal, mask = rng.random(states) < 0.3, rng.random((states, actions)) < 0.7
    mask[:, 0] |= ~terminal
    live = mask & ~terminal[:, None]
    junk = np.where(live[..., None], 0, np.nan)
    options = {"discount": 0.9, "terminal": terminal, "action_mask": mask}
    dense = jt.from_arrays(prob + junk, reward + junk, **options)
    lists = jt.from_outcomes(np.arange(states) + junk, prob + junk, reward + junk, **options)
    assert_same_process(dense, lists)
    for mdp in (dense, lists):
        assert_normal_form(mdp)
        assert_allclose(matrices(mdp)[0][live], (prob * ~terminal)[live])
        assert_allclose(matrices(mdp)[1], (prob * reward).sum(-1) * live)
