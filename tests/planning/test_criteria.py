"""Finite horizons, average reward, entropy, and where a policy spends its time."""

import numpy as np
import pytest
from scipy.special import logsumexp

import jaxrl_tabular as jt
from tests.planning.truth import STATES, random_case, tiny

END = None
FIRST_ACTIONS = [0] * STATES
RING = [[[(1, (s + 1) % STATES, s)]] for s in range(STATES)]


def test_backward_induction_on_putermans_inventory():
    plan = jt.backward_induction(jt.problems.inventory(discount=1), 3)
    np.testing.assert_allclose(plan.v[0], np.array([67, 129, 194, 227]) / 16)
    assert plan.policy[0].tolist() == [3, 0, 0, 0]
    assert (plan.v.shape, plan.policy.shape) == ((4, 4), (3, 4))


def test_terminal_values_are_not_paid_after_the_end():
    plan = jt.backward_induction(tiny([[[(0.5, 0, 0), (0.5, END, 0)]]], 1), 2, terminal_values=8)
    assert plan.v[:, 0].tolist() == [2, 4, 8]


@pytest.mark.parametrize(
    ("rows", "gain"),
    [
        (RING, 2.5),
        ([[[(1, 1, 1)]], [[(1, 0, -1)]]], 0),
        ([[[(1, 1, 0)]], [[(1, END, 3)]]], 1.5),
        ([[[(1, 0, 1)], [(1, 1, -1000)]], [[(1, 1, 1.01)], [(1, 0, 0)]]], 1.01),
        ([[[(1 - 1e-7, 0, 1), (1e-7, 1, 1)]], [[(1 - 3e-7, 1, 0), (3e-7, 0, 0)]]], 0.75),
        ([[[(1, 0, 2)]], [[(1, 1, 2)]]], 2),
    ],
)
def test_average_reward(rows, gain):
    mdp = tiny(rows, 0.5)
    best = jt.solve_average_reward(mdp)
    assert abs(best.gain - gain) <= best.error_bound <= 1e-6 * gain + 1e-10
    ahead = np.where(mdp.terminated, best.bias[0], best.bias[mdp.next_state])
    q = np.where(mdp.action_mask, (mdp.prob * (mdp.reward + ahead)).sum(-1), -np.inf)
    assert abs(q.max(1) - best.bias - best.gain).max() <= best.error_bound + 1e-8
    assert best.policy.tolist() == q.argmax(1).tolist()


def test_a_gain_that_depends_on_the_state_is_an_error():
    mdp = tiny([[[(1, 0, 1)], [(1, 1, 5)]], [[(1, 1, 0)]]], 1)
    with pytest.raises(jt.ConvergenceError, match="depends on the state: from state 1"):
        jt.solve_average_reward(mdp)
    cut = jt.solve_average_reward(mdp, max_iterations=100)
    assert not cut.converged
    assert cut.gain - cut.error_bound <= 0 < 1 <= cut.gain + cut.error_bound


@pytest.mark.parametrize("seed", range(5))
def test_soft_values_match_a_plain_transcription(seed):
    case, v = random_case(seed, 0.9), np.zeros(STATES)
    for _ in range(400):
        q = np.where(case.mask, (case.prob * (case.reward + 0.9 * v[case.next_state])).sum(-1), -np.inf)
        v = 0.3 * logsumexp(q / 0.3, 1) * ~case.terminal
    soft = jt.soft_value_iteration(case.listed(), 0.3)
    assert abs(soft.v - v).max() <= soft.error_bound + 1e-14
    live = ~case.terminal
    np.testing.assert_allclose(soft.probabilities[live], np.exp((q - v[:, None]) / 0.3)[live], atol=1e-3)


def test_soft_values_at_discount_one():
    # exp(v) = exp(v − 1) + exp(−2)
    soft = jt.soft_value_iteration(tiny([[[(1, 0, -1)], [(1, END, -2)]]], 1), 1)
    assert abs(soft.v[0] - (-2 - np.log(1 - np.exp(-1)))) <= soft.error_bound < 1e-9
    with pytest.raises(jt.ConvergenceError, match="unbounded"):
        jt.soft_value_iteration(tiny([[[(1, 0, -0.5)], [(1, 0, -0.5)], [(1, END, 0)]]], 1), 1)


def test_occupancy_gives_the_value():
    for seed in range(10):
        case = random_case(seed, 0.99)
        mdp, policy = case.listed(), case.mask / case.mask.sum(1, keepdims=True)
        pairs = jt.occupancy(mdp, policy)[:, None] * policy
        value = (pairs * (case.prob * case.reward).sum(-1)).sum()
        assert value == pytest.approx(mdp.start @ jt.evaluate_policy(mdp, policy).v, rel=1e-9)


def test_occupancy_at_discount_one():
    rows = [[[(0.5, 0, 0), (0.25, 1, 0), (0.25, END, 0)]], [[(1, 1, 0)]], [[(1, 2, 0)]]]
    assert jt.occupancy(tiny(rows, 1), FIRST_ACTIONS).tolist() == pytest.approx([2, np.inf, 0, 0, 0, 0])


@pytest.mark.parametrize(
    ("rows", "shares"),
    [
        (RING, [1 / 6] * 6),
        ([[[(0.25, 1, 0), (0.75, 2, 0)]], [[(1, 1, 0)]], [[(1, 3, 0)]], [[(1, 2, 0)]]], [0, 0.25, 0.375, 0.375, 0, 0]),
        ([[[(1, 1, 0)]], [[(0.5, 1, 0), (0.5, END, 0)]]], [1 / 3, 2 / 3, 0, 0, 0, 0]),
        ([[[(1 - 1e-7, 0, 1), (1e-7, 1, 1)]], [[(1 - 3e-7, 1, 0), (3e-7, 0, 0)]]], [0.75, 0.25, 0, 0, 0, 0]),
    ],
)
def test_stationary_distribution(rows, shares):
    np.testing.assert_allclose(jt.stationary_distribution(tiny(rows, 0.9), FIRST_ACTIONS), shares, atol=1e-7)
