"""What every model is, whichever way it stores its transitions."""

from collections.abc import Hashable
from typing import Any, NamedTuple

from jaxtyping import Array, Bool, Float, Int

from jaxrl_tabular._core.struct import Struct, field


class Outcomes(NamedTuple):
    """The K outcomes of each state-action pair. `prob` has the full shape; any axis of the others may have length 1."""

    next_state: Int[Array, "#S #A #K"]
    prob: Float[Array, "S A K"]
    reward: Float[Array, "#S #A #K"]
    terminated: Bool[Array, "#S #A #K"]


class MDP(Struct):
    """A finite Markov decision process. Make one with a builder such as `from_arrays`.

    The builders leave every model in one normal form, so that no algorithm needs a special case: each row of
    probabilities sums to 1, each state has an allowed action, and the rows of terminal states and of unavailable
    actions are self-loops that pay 0. Concrete input is held as read-only float64 NumPy arrays.

    Attributes:
        discount: γ, in [0, 1].
        start: The distribution of an episode's first state, `[S]`.
        terminal: States whose value is 0 because arriving there ends the episode, `[S]`.
        action_mask: True where an action is allowed, `[S, A]`.
        max_episode_steps: The time limit that learners apply, or 0 for none. Planners ignore it.
        reward_std: The standard deviation of Gaussian noise on sampled rewards, `[S, A]`, or None.
        valid: False if traced input failed the checks that would have refused concrete input.
        labels: Names of states and actions, and a grid world's map, or None.
    """

    discount: Float[Array, ""] = field(dims=())
    start: Float[Array, "S"] = field(dims=("state",))
    terminal: Bool[Array, "S"] = field(dims=("state",))
    action_mask: Bool[Array, "S A"] = field(dims=("state", "action"))
    max_episode_steps: Int[Array, ""] = field(dims=())
    reward_std: Float[Array, "S A"] | None = field(dims=("state", "action"))
    valid: Bool[Array, ""] = field(dims=())
    labels: Hashable | None = field(static=True)

    @property
    def num_states(self) -> int:
        """S."""
        return self.action_mask.shape[-2]

    @property
    def num_actions(self) -> int:
        """A."""
        return self.action_mask.shape[-1]

    def is_valid(self) -> Any:
        """Whether results may be trusted; when not, algorithms return NaN and `Status.INVALID_INPUT`."""
        return self.valid & (self.discount >= 0) & (self.discount <= 1)

    def unlabelled(self) -> "MDP":
        """The same model without its labels, so that models of one shape share a compilation."""
        return self if self.labels is None else Struct.replace(self, labels=None)

    def outcomes(self) -> Outcomes:
        """A view of the transitions as outcome lists; nothing is copied."""
        raise NotImplementedError
