"""Policies, schedules and sampled trajectories."""

import numpy as np
import pytest
from scipy import stats

import jaxrl_tabular as jt
from tests.learning import textbook as book
from tests.learning.setting import (
    BEHAVIOUR,
    INITIAL_Q,
    KEY,
    MODEL,
    NEXT_STATE,
    PROB,
    REWARD,
    START,
    A,
    S,
    assert_frequencies,
)

STEPS = 200_000


def tally(shape, *indices):
    counts = np.zeros(shape)
    np.add.at(counts, tuple(map(np.asarray, indices)), 1)
    return counts


def bandit(actions, **options):
    return jt.from_arrays(np.ones((1, actions, 1)), np.zeros((1, actions)), discount=0.5, **options)


@pytest.mark.parametrize(
    ("policy", "probabilities"),
    [
        (BEHAVIOUR, BEHAVIOUR),
        (jt.epsilon_greedy(0.3), book.epsilon_greedy(INITIAL_Q, 0.3)),
        (jt.softmax(0.7), book.softmax(INITIAL_Q, 0.7)),
        (jt.softmax(0), book.epsilon_greedy(INITIAL_Q, 0)),
    ],
    ids=["table", "epsilon", "softmax", "cold"],
)
def test_actions_are_drawn_with_the_probabilities_that_are_reported(policy, probabilities):
    log = jt.rollout(KEY, MODEL, policy, steps=STEPS, q=INITIAL_Q, max_episode_steps=20)
    assert_frequencies(tally((S, A), log.state, log.action), probabilities)
    np.testing.assert_allclose(log.prob, probabilities[log.state, log.action], rtol=1e-5)


@pytest.mark.parametrize(
    ("q", "mask", "epsilon", "probabilities"),
    [
        ([5, 1, 0], [0, 1, 1], 0.2, [0, 0.9, 0.1]),
        ([0, 0, 0, 0], [1] * 4, 0.1, [0.25] * 4),
        ([9, 3, 3] + [0] * 8, [0] + [1] * 10, 0.5, [0, 0.3, 0.3] + [0.05] * 8),
        ([0] * 38 + [1, 1, 2], [1] * 40 + [0], 0.4, [0.01] * 38 + [0.31, 0.31, 0]),
    ],
    ids=["masked", "tied", "11 actions", "41 actions"],
)
def test_epsilon_greedy_shares_ties_and_respects_masks(q, mask, epsilon, probabilities):
    log = jt.rollout(KEY, bandit(len(q), action_mask=[mask]), jt.epsilon_greedy(epsilon), steps=STEPS, q=[q])
    assert_frequencies(tally(len(q), log.action), probabilities)


def test_a_rollout_follows_the_model_and_restarts_after_an_end_or_a_cut():
    log = jt.rollout(KEY, MODEL, BEHAVIOUR, steps=STEPS, q=INITIAL_Q, max_episode_steps=20)
    state, action, reward, after = map(np.asarray, (log.state, log.action, log.reward, log.next_state))
    outcome = np.abs(REWARD[state, action] - reward[:, None]).argmin(1)
    np.testing.assert_array_equal(reward, REWARD[state, action, outcome].astype(np.float32))
    np.testing.assert_array_equal(after, NEXT_STATE[state, action, outcome])
    common = tally((S, A), state, action) > 200
    assert_frequencies(tally(PROB.shape, state, action, outcome)[common], PROB[common])

    ended = np.asarray(log.terminated | log.truncated)[:-1]
    np.testing.assert_array_equal(state[1:][~ended], after[:-1][~ended])
    assert_frequencies(tally(S, state[1:][ended]), START)
    lengths = np.diff(np.flatnonzero(ended), prepend=-1)
    assert lengths.max() == 20 and set(lengths[np.asarray(log.truncated)[:-1][ended]]) == {20}


def test_dense_and_listed_storage_give_the_same_run():
    P = np.random.default_rng(0).dirichlet(np.ones(S), (S, A))
    dense = jt.from_arrays(P, REWARD[..., 0], discount=0.9)
    listed = jt.from_outcomes(np.broadcast_to(np.arange(S), P.shape), P, REWARD[..., 0], discount=0.9)
    one, other = (jt.train(KEY, mdp, jt.q_learning(0.5), jt.epsilon_greedy(0.3), steps=5000) for mdp in (dense, listed))
    np.testing.assert_array_equal(one.q, other.q)


def test_reward_noise_is_normal():
    log = jt.rollout(KEY, bandit(1, reward_std=2), [0], steps=STEPS)
    assert stats.kstest(np.asarray(log.reward), stats.norm(0, 2).cdf).pvalue > 1e-4


def test_what_the_agent_draws_does_not_shift_what_the_world_draws():
    coin = jt.from_outcomes([[[0, 0]] * 2], [[[0.5, 0.5]] * 2], [[[0, 1]] * 2], discount=0.9)
    looking_ahead, other = (
        jt.train(KEY, coin, learner, jt.epsilon_greedy(0.5), steps=100, max_episode_steps=3).curves["reward"]
        for learner in (jt.sarsa(0.1), jt.q_learning(0.1))
    )
    assert np.array_equal(looking_ahead, other) and 0 < other.mean() < 1


def test_ucb_takes_the_action_with_the_highest_bound():
    q, tries = np.array([0, 0.31, 1.0]), np.zeros(3)
    for action in np.asarray(jt.rollout(KEY, bandit(3), jt.ucb(2), steps=300, q=[q]).action):
        bounds = q + 2 * np.sqrt(np.log(tries.sum()) / tries) if tries.all() else 1.0 * (tries == 0)
        assert bounds[action] > bounds.max() - 1e-5
        tries[action] += 1
    assert tries.min() > 5


def test_exploring_starts_try_every_allowed_pair_equally_often():
    metrics = {"visits": jt.metrics.visits()}
    options = {"max_episode_steps": 1, "exploring_starts": True, "records": 1, "metrics": metrics}
    run = jt.train(KEY, MODEL, jt.sarsa(0.1), jt.epsilon_greedy(0), steps=STEPS, **options)
    wanted = MODEL.action_mask / MODEL.action_mask.sum(1, keepdims=True) * ~MODEL.terminal[:, None] / (S - 1)
    assert_frequencies(run.curves["visits"].ravel(), wanted.ravel())


@pytest.mark.parametrize("per", ["step", "episode", "visit"])
def test_a_policys_schedule_ticks_as_it_says(per):
    swap = jt.from_arrays([[[0, 1]] * 2, [[1, 0]] * 2], np.zeros((2, 2)), discount=0.5, start=0)
    policy = jt.epsilon_greedy(jt.linear_schedule(1, 0, 50, per=per))
    log = jt.rollout(KEY, swap, policy, steps=60, q=[[0, 1]] * 2, max_episode_steps=4)
    epsilon = np.maximum(1 - np.arange(60) // {"step": 1, "episode": 4, "visit": 2}[per] / 50, 0)
    np.testing.assert_allclose(log.prob, np.where(log.action, 1 - epsilon / 2, epsilon / 2), atol=1e-6)


def test_schedules_follow_their_formulas():
    k = np.array([0, 1, 7, 10**7])
    np.testing.assert_allclose(jt.linear_schedule(0.2, 1, 8)(k), [0.2, 0.3, 0.9, 1], rtol=1e-6)
    np.testing.assert_allclose(jt.exponential_schedule(1, 0.9999999, end=0.5)(k), 0.5 + 0.5 * 0.9999999**k, rtol=1e-6)
    np.testing.assert_allclose(jt.polynomial_schedule(2, 0.5, offset=9)(k), 2 * (9 / (9 + k)) ** 0.5, rtol=1e-6)
    np.testing.assert_array_equal(jt.exponential_schedule(1, 0)(k), [1, 0, 0, 0])


def test_every_number_of_a_schedule_can_be_swept():
    mdp = jt.from_arrays([[[1]]], [[1]], discount=0)

    def trial(key, start, end, duration):
        return jt.train(key, mdp, jt.td(jt.linear_schedule(start, end, duration)), [0], steps=4, records=1)

    v = jt.sweep(trial, {"start": [0.5, 0.25], "end": [0, 0.1], "duration": [2, 8]}, seeds=1)["v"].squeeze()
    sizes = [v.start + (v.end - v.start) * np.minimum(k / v.duration, 1) for k in range(4)]
    np.testing.assert_allclose(v, 1 - np.prod([1 - size.values for size in sizes], 0), rtol=1e-6)
