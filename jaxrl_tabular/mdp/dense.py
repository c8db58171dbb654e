"""Dense storage: a probability for every successor."""

import numpy as np
from jaxtyping import Array, Float

from jaxrl_tabular.mdp.model import MDP, Outcomes


class DenseMDP(MDP):
    """A model stored as `P[S, A, S]` and `R[S, A]` or `R[S, A, S]`. An episode ends on arrival in a terminal state."""

    P: Float[Array, "S A S"]
    R: Float[Array, "S A"] | Float[Array, "S A S"]

    def outcomes(self) -> Outcomes:
        successors = np.arange(self.num_states, dtype=np.int32)[None, None]
        reward = self.R if self.R.ndim == 3 else self.R[..., None]
        return Outcomes(successors, self.P, reward, self.terminal[None, None])  # type: ignore[arg-type]
