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


class RealTimeSolution(Solution):
    """The solution of `rtdp`, whose `error_bound` and `policy` hold for some of the states.

    Attributes:
        covered: The states that the bound is about, `[S]`: all that the policy can reach from the start. Elsewhere `v`
            is only optimistic, and so is `q` for actions that the policy does not take.
    """

    covered: Bool[Array, "S"] = field(dims=("state",))


class SoftSolution(Solution):
    """The solution of `soft_value_iteration`. Its `policy` holds the likeliest actions.

    Attributes:
        probabilities: The policy that earns `v`, `[S, A]`: the softmax of `q / temperature`.
    """

    probabilities: Float[Array, "S A"] = field(dims=("state", "action"))


class FiniteHorizonSolution(Struct):
    """Values and actions for each stage of a problem with a fixed number of steps.

    Attributes:
        v: `[horizon + 1, S]`. Row t is the value after t steps, so row 0 has all steps left.
        policy: `[horizon, S]`. Row t is the action to take after t steps.
        status: A `Status` code.
    """

    v: Float[Array, "T+1 S"] = field(dims=("time", "state"))
    policy: Int[Array, "T S"] = field(dims=("stage", "state"))
    status: Int[Array, ""] = field(dims=())


class AverageRewardSolution(Struct):
    """The best long-run reward per step.

    Attributes:
        gain: That reward.
        bias: How much more each state earns in total than the start distribution does, `[S]`. With `gain` it satisfies
            the optimality equation to within `error_bound`.
        policy: An action for each state, `[S]`, whose gain is within `error_bound` of `gain`.
        error_bound: The best gain from any state is no further than this from `gain`, rounding included.
        iterations: The number of backups of all states, not counting those of attempts to jump ahead.
        converged: Whether `error_bound <= tol`.
        status: A `Status` code.
    """

    gain: Float[Array, ""] = field(dims=())
    bias: Float[Array, "S"] = field(dims=("state",))
    policy: Int[Array, "S"] = field(dims=("state",))
    error_bound: Float[Array, ""] = field(dims=())
    iterations: Int[Array, ""] = field(dims=())
    converged: Bool[Array, ""] = field(dims=())
    status: Int[Array, ""] = field(dims=())
