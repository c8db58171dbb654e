"""Outcome-list storage: K outcomes for each state-action pair."""

from jaxtyping import Array, Bool, Float, Int

from jaxrl_tabular.mdp.model import MDP, Outcomes


class OutcomeMDP(MDP):
    """A model stored as outcome lists: reward and termination belong to an outcome, and a successor may repeat.

    Short rows are padded with outcomes of probability 0. Arrival in a terminal state is marked `terminated`.
    """

    next_state: Int[Array, "S A K"]
    prob: Float[Array, "S A K"]
    reward: Float[Array, "S A #K"]
    terminated: Bool[Array, "S A K"]

    def outcomes(self) -> Outcomes:
        return Outcomes(self.next_state, self.prob, self.reward, self.terminated)
