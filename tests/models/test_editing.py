"""Changing, stacking, naming and printing models."""

import pickle

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jaxrl_tabular as jt
from tests.models.reference import assert_normal_form, assert_same_leaves, assert_same_process
from tests.models.test_arrays import P, R

SUCCESSORS = np.broadcast_to(np.arange(3), P.shape)
BUILDERS = [
    lambda reward=R, **options: jt.from_arrays(P, reward, **{"discount": 0.9, "start": 0} | options),
    lambda reward=R, **options: jt.from_outcomes(SUCCESSORS, P, reward, **{"discount": 0.9, "start": 0} | options),
]


@pytest.mark.parametrize("build", BUILDERS)
@pytest.mark.parametrize(
    "changes",
    [
        {"discount": np.float32(0.3)},
        {"start": [0, 0.5, 0.5], "max_episode_steps": 7, "reward_std": 2},
        {"start": None},
        {"terminal": [2]},
        {"action_mask": [[1, 0], [1, 1], [0, 1]]},
        {"reward": np.where(R > 2, -np.inf, -R)},
    ],
)
def test_replace_gives_what_the_builder_would(build, changes):
    changed = build().replace(**changes)
    assert_normal_form(changed)
    assert_same_leaves(changed, build(**changes))


def test_replace_shares_the_tables_and_takes_traced_values():
    mdp = BUILDERS[0]()

    def with_discount(discount):
        changed = mdp.replace(discount=discount)
        assert changed.P is mdp.P
        return changed.valid

    assert_array_equal(jax.jit(jax.vmap(with_discount))(np.array([0.5, 1.5])), [True, False])


def test_replace_works_on_a_traced_model():
    mdp = BUILDERS[1](terminal=[2])
    assert_same_leaves(jax.jit(lambda m: m.replace(reward=2 * m.reward))(mdp), BUILDERS[1](2 * R, terminal=[2]), 1e-7)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"discount": 2}, "discount must lie"),
        ({"start": 3}, "start names state 3"),
        ({"P": 2 * P}, "P sums to 2"),
        ({"gamma": 0.5}, "cannot change gamma"),
        ({"valid": True}, "cannot change valid"),
        ({"terminal": None}, "State 2, action 0 was terminal or unavailable.*pass all of P, R"),
        ({"P": np.eye(3), "R": 0, "action_mask": None}, r"keeps \[S, A\]"),
    ],
)
def test_replace_refuses(changes, message):
    with pytest.raises((ValueError, TypeError), match=message):
        BUILDERS[0](terminal=[2]).replace(**changes)


def test_new_successors_do_not_inherit_the_endings_of_the_old():
    mdp = BUILDERS[1](terminal=[2])
    with pytest.raises(ValueError, match="Pass terminated="):
        mdp.replace(next_state=2 - SUCCESSORS)
    assert_array_equal(mdp.replace(next_state=2 - SUCCESSORS, terminated=None).terminated[0, 0], [True, False, False])


def test_stack_evens_out_widths_rewards_and_noise():
    lakes = [jt.problems.frozen_lake(slip=None), jt.problems.frozen_lake().replace(reward_std=1)]
    for models in (lakes, [BUILDERS[0](), BUILDERS[0](P)]):
        batch = jt.stack(models)
        assert batch.labels == models[0].labels and repr(batch).startswith("Stack of 2 MDPs")
        for i, model in enumerate(models):
            assert_same_process(jax.tree.map(lambda leaf, i=i: leaf[i], batch), model)
    assert_allclose(jt.stack(lakes).reward_std.max((1, 2)), [0, 1])
    with pytest.raises(ValueError, match=r"Model 1 .*\[64, 4\].*sweep"):
        jt.stack([lakes[0], jt.problems.frozen_lake("8x8")])
    with pytest.raises(ValueError, match="stack of models"):
        batch.replace(discount=0.5)


def test_labels_are_equal_only_when_they_are():
    names = [jt.Names.listed(values) for values in ([1, 2], [2, 1], [1.0, 2.0], ["1", "2"], [True, 2])]
    names += [jt.Names.product(x=[1, 2]), jt.Names.product(y=[1, 2])]
    assert len(set(names)) == len(set(map(repr, names))) == len(names)
    assert jt.Names.listed(np.arange(1, 3)) == names[0]
    labels = jt.problems.dyna_maze().labels
    assert {labels} == {pickle.loads(pickle.dumps(labels)), jt.problems.dyna_maze(discount=0.5).labels}


def test_names_find_indices():
    mdp = jt.problems.jacks_car_rental(3, 1)
    assert mdp.state_index((2, 1)) == mdp.state_index(second=1, first=2) == mdp.state_index(np.array([2, 1])) == 9
    assert mdp.labels.states[9] == list(mdp.labels.states)[9] == (2, 1)
    assert mdp.replace(start={"first": 2, "second": 1}).start[9] == mdp.replace(start=9).start[9] == 1
    with pytest.raises(ValueError, match="fields are first, second"):
        mdp.state_index(first=2)


def test_a_policy_reads_in_words():
    mdp = BUILDERS[0](terminal=[2], states=["low", "high", "off"], actions=["wait", "go"])
    assert mdp.describe_policy([1, 0, 0]) == "low: go\nhigh: wait"
    assert mdp.describe_policy([[0.25, 0.75], [1, 0], [0, 0]]) == "low: wait (0.25) or go (0.75)\nhigh: wait"
    assert mdp.describe_policy(mdp.action_mask) == "low: wait or go\nhigh: wait or go"
    assert mdp.unlabelled().describe_policy([1, 0, 0]) == "state 0: action 1\nstate 1: action 0"
    for wrong in ([0, -1, 0], R, [0, 1]):
        with pytest.raises(ValueError, match="policy"):
            mdp.describe_policy(wrong)


def test_a_model_prints_as_a_short_summary():
    assert repr(jt.problems.frozen_lake()).splitlines() == [
        "MDP: 16 states, 4 actions, up to 3 outcomes each, 4.25 kB",
        "  discount: 0.99",
        "  states: row (4) x column (4)",
        "  actions: left, down, right, up",
        "  start: row 0, column 0",
        "  terminal: 5 states",
        "  time limit: 100 steps",
    ]
    printed = []
    jax.make_jaxpr(lambda mdp: printed.append(repr(mdp)))(BUILDERS[0]())
    assert printed == ["MDP: 3 states, 2 actions, dense, traced"]
    assert repr(jax.tree.map(lambda _: 0, BUILDERS[0]())) == "DenseMDP(...)"
