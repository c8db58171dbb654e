"""The usual JAX recipe for Q-learning, with step size 0.1, ε 0.1, discount 0.99 and random ties."""

import importlib.util
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

from benchmarks.workloads import Outcomes


def _recipe() -> tuple[Callable, Callable]:
    """rlax's two functions, or the same arithmetic on a machine that lacks rlax."""
    if importlib.util.find_spec("rlax"):
        import rlax

        return rlax.epsilon_greedy(0.1).sample, rlax.q_learning

    def choose(key, row):
        greedy = row == row.max()
        return jax.random.categorical(key, jnp.log(0.1 / len(row) + 0.9 * greedy / greedy.sum()))

    return choose, lambda row, action, reward, discount, next_row: reward + discount * next_row.max() - row[action]


def rlax_vmap(mdp: Outcomes, seeds: int, steps: int) -> Callable[[], np.ndarray]:
    """The usual JAX recipe: rlax inside scan inside vmap. Returns each seed's total reward."""
    choose, td_error = _recipe()
    next_state, reward = jnp.asarray(mdp.next_state), jnp.asarray(mdp.reward, jnp.float32)
    logits, terminated = jnp.log(jnp.asarray(mdp.prob, jnp.float32)), jnp.asarray(mdp.terminated)

    def step(carry, key):
        q, s, total = carry
        act, move = jax.random.split(key)
        a = choose(act, q[s])
        at = s, a, jax.random.categorical(move, logits[s, a])
        error = td_error(q[s], a, reward[at], 0.99 * (1 - terminated[at]), q[next_state[at]])
        following = jnp.where(terminated[at], mdp.start, next_state[at])
        return (q.at[s, a].add(0.1 * error), following, total + reward[at]), None

    def run(key):
        first = jnp.zeros(next_state.shape[:2]), mdp.start, 0.0
        return jax.lax.scan(step, first, jax.random.split(key, steps))[0][2]

    batched, keys = jax.jit(jax.vmap(run)), jax.random.split(jax.random.key(0), seeds)
    return lambda: np.asarray(batched(keys))
