"""Models: the two storages, the builders that check input, and Gymnasium."""

from jaxrl_tabular.mdp.model import MDP

__all__ = ["MDP"]
