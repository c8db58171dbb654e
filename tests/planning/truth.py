"""Random small models, and their values in exact rational arithmetic."""

import functools
from fractions import Fraction
from typing import NamedTuple

import jax
import numpy as np

import jaxrl_tabular as jt

STATES, ACTIONS, WIDTH = 6, 3, 3
# Values at this discount are those at discount 1 to many digits, or enormous where those are unbounded.
ALMOST_ONE = 1 - Fraction(1, 10**40)
ENORMOUS = 1e20


class Case(NamedTuple):
    next_state: np.ndarray
    prob: np.ndarray
    reward: np.ndarray
    terminal: np.ndarray
    mask: np.ndarray
    discount: float

    def listed(self):
        return jt.from_outcomes(self.next_state, self.prob, self.reward, **self._settings())

    def dense(self):
        where = (*np.indices(self.prob.shape)[:2], self.next_state)
        P = np.zeros((STATES, ACTIONS, STATES))
        np.add.at(P, where, self.prob)
        return jt.from_arrays(P, (self.prob * self.reward).sum(-1), **self._settings())

    def _settings(self):
        return {"discount": self.discount, "terminal": self.terminal, "action_mask": self.mask}


def random_case(seed, discount, scale=1.0):
    """Masks, ties, cycles, free cycles and terminal states all turn up often."""
    rng = np.random.default_rng(seed)
    shape = STATES, ACTIONS, WIDTH
    next_state = rng.integers(STATES, size=shape)
    prob = rng.dirichlet(np.full(WIDTH, 0.7), shape[:2])
    prob[rng.random(shape[:2]) < rng.choice([0, 0.5, 1])] = np.eye(WIDTH)[0]
    terminal = np.arange(STATES) < rng.choice([0, 1, 1, 2] if discount == 1 else [0, 0, 1])
    reward = rng.normal(size=shape) + rng.choice([-2, 0, 2])
    if discount == 1 and rng.random() < 0.8:
        reward = np.where(terminal[next_state], 3 * reward, -abs(reward))
    reward[rng.random(shape[:2]) < rng.choice([0, 0.4, 0.8])] = 0
    if rng.random() < 0.3:
        for table in next_state, prob, reward:
            table[:, 2] = table[:, 0]
    mask = rng.random(shape[:2]) < rng.choice([0.6, 1])
    mask[np.arange(STATES), rng.integers(ACTIONS, size=STATES)] = True
    return Case(next_state, prob, reward * scale, terminal, mask, discount)


def _exact_tables(case):
    discount = ALMOST_ONE if case.discount == 1 else Fraction(case.discount)
    moves, reward = np.full((STATES, ACTIONS, STATES), Fraction(0)), np.full((STATES, ACTIONS), Fraction(0))
    for s, a, k in np.ndindex(case.prob.shape):
        if not case.terminal[s]:
            p = Fraction(case.prob[s, a, k]) / sum(map(Fraction, case.prob[s, a]))
            moves[s, a, case.next_state[s, a, k]] += discount * p
            reward[s, a] += p * Fraction(case.reward[s, a, k])
    return moves, reward


def _solve_exactly(moves, reward):
    rows = np.column_stack([np.eye(STATES, dtype=int) - moves, reward])
    for i in range(STATES):
        rows[i] /= rows[i, i]
        for j in set(range(STATES)) - {i}:
            rows[j] -= rows[j, i] * rows[i]
    return rows[:, -1]


def policy_values(case, policy):
    """Of actions [S] or probabilities [S, A]."""
    moves, reward = _exact_tables(case)
    weights = np.vectorize(Fraction)(np.eye(ACTIONS)[policy] if np.ndim(policy) == 1 else policy)
    weights /= weights.sum(1, keepdims=True)
    return _solve_exactly((weights[..., None] * moves).sum(1), (weights * reward).sum(1)).astype(float)


def optimal_values(case):
    """v and q, by exact policy iteration."""
    moves, reward = _exact_tables(case)
    states, policy = np.arange(STATES), case.mask.argmax(1)
    while True:
        v = _solve_exactly(moves[states, policy], reward[states, policy])
        q = np.where(case.mask, reward + moves @ v, -np.inf)
        better = q.max(1) > v
        if not better.any():
            return v.astype(float), q.astype(float)
        policy = np.where(better, q.argmax(1), policy)


def tiny(rows, discount):
    """A model of the usual shape, so that it shares compilations, from rows[state][action] = [(p, next, reward), ...].

    A next state of None ends the episode. Spare states copy state 0.
    """
    table, mask = np.zeros((STATES, ACTIONS, WIDTH, 4)), np.zeros((STATES, ACTIONS), bool)
    for s in range(STATES):
        for a, outcomes in enumerate(rows[s if s < len(rows) else 0]):
            mask[s, a] = True
            table[s, a, : len(outcomes)] = [(p, to or 0, reward, to is None) for p, to, reward in outcomes]
    prob, next_state, reward, ends = np.moveaxis(table, -1, 0)
    return jt.from_outcomes(next_state, prob, reward, terminated=ends, action_mask=mask, discount=discount, start=0)


def rtdp(mdp, **options):
    return jt.rtdp(jax.random.key(0), mdp, **options)


PLANNERS = [
    jt.solve,
    jt.policy_iteration,
    jt.value_iteration,
    jt.modified_policy_iteration,
    jt.in_place_value_iteration,
    jt.prioritized_sweeping,
    rtdp,
]


@functools.cache
def in_float32(planner):
    """With the discount traced, one compilation serves all discounts."""
    compiled = jax.jit(planner)
    return lambda *args: jax.tree.map(np.asarray, compiled(*args))
