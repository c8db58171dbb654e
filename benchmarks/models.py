"""Building and checking models, against SciPy's COO-to-CSR conversion of the same entries."""

import tracemalloc
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from scipy import sparse

import jaxrl_tabular as jt
from benchmarks import workloads
from benchmarks.timing import clock, print_table, race

ACTIONS, BRANCHING = 5, 20


def contenders(states: int, shuffled: bool) -> dict[str, Callable[[], Any]]:
    """SciPy, and each builder, on one Garnet problem whose entries come in the order of their rows or in none."""
    next_state, prob, reward, _, _ = workloads.garnet(states, ACTIONS, BRANCHING)
    order = np.random.default_rng(0).permutation(prob.size) if shuffled else np.arange(prob.size)
    pair = (order // BRANCHING).astype(np.int32)
    state, action = np.divmod(pair, ACTIONS)
    to, chance, pay = (table.ravel()[order] for table in (next_state, prob, reward))
    coo = sparse.coo_array((chance, (pair, to)), shape=(states * ACTIONS, states))
    by_action = [
        sparse.coo_array((chance[rows], (state[rows], to[rows])), shape=(states, states))
        for rows in (action == a for a in range(ACTIONS))
    ]
    compressed = [matrix.tocsr() for matrix in by_action]
    pairs, R = np.divmod(np.arange(states * ACTIONS), ACTIONS), reward[..., 0].copy()
    table = {"state": state, "action": action, "next_state": to, "prob": chance, "reward": pay}
    entries = {
        "SciPy": coo.tocsr,
        "from_arrays, COO": lambda: jt.from_arrays(by_action, R, discount=0.9),
        "from_pairs, COO": lambda: jt.from_pairs(*pairs, coo, R.ravel(), discount=0.9),
        "from_table": lambda: jt.from_table(table, discount=0.9),
    }
    if not shuffled:
        entries["from_arrays, CSR"] = lambda: jt.from_arrays(compressed, R, discount=0.9)
        entries["from_outcomes"] = lambda: jt.from_outcomes(next_state, prob, reward, discount=0.9)
        entries["from_function"] = lambda: jt.from_function(
            lambda s, a, e: ((s * 7 + a * 1009 + e * 101) % states, (s % 10 + e) / 10),
            states=states,
            actions=ACTIONS,
            events=BRANCHING,
            discount=0.9,
        )
    return entries


def against_scipy(shuffled: bool) -> list[dict[str, Any]]:
    small, large = (race(contenders(states, shuffled), rounds=3) for states in (10_000, 100_000))
    return [
        {
            "Entries": "shuffled" if shuffled else "in row order",
            "Builder": name,
            "Seconds": timing.seconds,
            "Times SciPy's": timing.seconds / large["SciPy"].seconds,
            "Times its own for 1 million": timing.seconds / small[name].seconds,
        }
        for name, timing in large.items()
    ]


def largest() -> dict[str, Any]:
    """The peak of NumPy's memory while 100 million outcomes are copied and checked."""
    shape = (1_000_000, ACTIONS, BRANCHING)
    next_state = np.random.default_rng(0).integers(shape[0], size=shape, dtype=np.int32)
    prob, reward = np.broadcast_to(1 / BRANCHING, shape), np.ones(shape[:2])
    tracemalloc.start()
    seconds, mdp = clock(lambda: jt.from_outcomes(next_state, prob, reward, discount=0.9))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    held = sum(leaf.nbytes for leaf in jax.tree.leaves(mdp))
    return {"Seconds": seconds, "Model, GB": held / 1e9, "Peak over the model": peak / held}


def main() -> None:
    print_table("Building 10 million non-zeros", against_scipy(shuffled=False) + against_scipy(shuffled=True))
    print_table("Building 1,000,000 states × 5 actions × 20 outcomes", [largest()])


if __name__ == "__main__":
    main()
