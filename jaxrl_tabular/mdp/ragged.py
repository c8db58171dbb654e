"""From a list of transitions, or sparse rows, to padded outcome lists."""

import math
from typing import Any

import numpy as np

from jaxrl_tabular._core.memory import in_units
from jaxrl_tabular.mdp.checks import Checks
from jaxrl_tabular.mdp.host_arrays import allocate
from jaxrl_tabular.mdp.normal_form import Tables, require_outcome_memory

MAX_PADDING = 8.0
_SMALL_MODEL = 1 << 21  # Padding is not worth a refusal below this many outcomes, which take 44 MB.


def padded_shape(checks: Checks, counts: np.ndarray, max_padding: float) -> tuple[int, int, int]:
    """`[S, A, K]` for rows of `counts` outcomes, unless padding a few wide rows would multiply the memory."""
    states, actions = counts.shape
    shape = (states, actions, int(counts.max(initial=1)))
    size, needed = math.prod(shape), int(np.maximum(counts, 1).sum())
    if size > max(max_padding * needed, _SMALL_MODEL):
        widest = checks.place(*divmod(int(counts.argmax()), actions))
        raise ValueError(
            f"Every row is padded to the widest, and {widest} has {shape[2]:,} outcomes where the mean is "
            f"{needed / counts.size:.3g}. The model would take {in_units(21 * size)} instead of "
            f"{in_units(21 * needed)}. To avoid that, end the episode on a row that restarts the problem and put its "
            "distribution in `start`; or leave out negligible probabilities; or reach the successors in two steps, "
            "through extra states that each lead to a share of them (that adds a step of discounting). To accept the "
            f"memory, pass max_padding={math.ceil(size / needed)}."
        )
    require_outcome_memory(shape)
    return shape


def filled(counts: np.ndarray, width: int) -> np.ndarray | None:
    """Which places of padded rows hold an outcome, or None if all do."""
    return None if (counts == width).all() else np.arange(width) < counts[..., None]


def pad_into(table: np.ndarray, places: np.ndarray | None, values: np.ndarray) -> np.ndarray:
    """Write values, which are in the order of their rows, into a table of zeros."""
    if places is None:
        table[...] = values.reshape(table.shape)
    else:
        table[places] = values
    return table


def in_pair_order(pair: np.ndarray, next_state: np.ndarray, shape: tuple[int, int]) -> tuple[Any, Any, np.ndarray]:
    """Sort transitions by `state * A + action` and then by successor, in linear time.

    Returns:
        The permutation, the successors in that order, and the number of transitions of each pair, `[S, A]`.
    """
    from scipy import sparse

    pairs, positions = math.prod(shape), np.arange(len(pair) + 1, dtype=np.int32 if len(pair) < 2**31 else np.int64)
    # Transposing a matrix with one entry in each row is a counting sort, and unlike COO to CSR it merges no repeats.
    grouped = sparse.csr_array((next_state, pair, positions), shape=(len(pair), pairs)).tocsc()
    rows = sparse.csr_array((grouped.indices, grouped.data, grouped.indptr), shape=(pairs, shape[0]))
    rows.sort_indices()
    return rows.data, rows.indices, np.diff(rows.indptr).reshape(shape)


def from_transitions(
    checks: Checks,
    shape: tuple[int, int],
    state: np.ndarray,
    action: np.ndarray,
    next_state: np.ndarray,
    prob: np.ndarray,
    reward: np.ndarray,
    terminated: np.ndarray | None,
    max_padding: float = MAX_PADDING,
) -> tuple[Tables, np.ndarray]:
    """Outcome lists from one entry for each transition, in any order, with indices in range; and the listed pairs."""
    index = np.int32 if math.prod(shape) < 2**31 else np.int64
    pair = state.astype(index, copy=False) * shape[1] + action.astype(index, copy=False)
    order, next_state, counts = in_pair_order(pair, next_state.astype(np.int32, copy=False), shape)
    padded = padded_shape(checks, counts, max_padding)
    places = filled(counts, padded[2])

    def table(values: np.ndarray, dtype: type) -> np.ndarray:
        if places is None and values.dtype == dtype:
            result = allocate(padded, dtype)
            values.take(order, out=result.reshape(-1), mode="clip")  # The default mode would buffer `out`.
            return result
        return pad_into(allocate(padded, dtype), places, values.take(order))

    successors = pad_into(allocate(padded, np.int32), places, next_state)
    ends = None if terminated is None else table(terminated, np.bool_)
    return Tables(table(prob, np.float64), table(reward, np.float64), successors, ends, owned=True), counts > 0
