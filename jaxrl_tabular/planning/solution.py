"""What the planners return."""

from jaxtyping import Array, Bool, Float, Int

from jaxrl_tabular._core.struct import Struct, field


class History(Struct):
    """A planner's progress, with an entry for each time that it checked its error.

    That is once an iteration, except in `prioritized_sweeping` and `rtdp`, whose iterations are too small for it. A
    plain call returns only the entries that were used; under a transform the rest are NaN.

    Attributes:
        error_bound: The bound on the error of each iterate.
        backups: The number of state backups made so far.
        v: The iterates, `[iteration, S]`, if `history="values"` was asked for.
    """

    error_bound: Float[Array, "I"] = field(dims=("iteration",))
    backups: Float[Array, "I"] = field(dims=("iteration",))
    v: Float[Array, "I S"] | None = field(dims=("iteration", "state"))


class Solution(Struct):
    """Values, and how far off they can be. A plain call holds them as float64 NumPy arrays.

    Attributes:
        v: State values, `[S]`.
        q: Action values, `[S, A]`, with `-inf` for unavailable actions.
        policy: An action for each state, `[S]`. If `converged`, it earns `v` to within a small multiple of the bound.
        error_bound: No entry of `v` is further than this from the true value, rounding included. It is `inf` where no
            bound can be had.
        iterations: How many iterations were made; each planner says what it counts.
        backups: How many times the value of one state was computed from its successors.
        converged: Whether `error_bound <= tol`.
        status: A `Status` code.
        history: The `History`, if one was asked for.
    """

    v: Float[Array, "S"] = field(dims=("state",))
    q: Float[Array, "S A"] = field(dims=("state", "action"))
    policy: Int[Array, "S"] = field(dims=("state",))
    error_bound: Float[Array, ""] = field(dims=())
    iterations: Int[Array, ""] = field(dims=())
    backups: Int[Array, ""] = field(dims=())
    converged: Bool[Array, ""] = field(dims=())
    status: Int[Array, ""] = field(dims=())
    history: History | None
