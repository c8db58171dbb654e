"""Models: the two storages, the builders that check input, and Gymnasium."""

from jaxrl_tabular.mdp.arrays import from_arrays, from_outcomes
from jaxrl_tabular.mdp.editing import stack
from jaxrl_tabular.mdp.gym_import import from_gymnasium
from jaxrl_tabular.mdp.labels import Grid, Labels, Names
from jaxrl_tabular.mdp.model import MDP

__all__ = ["MDP", "Grid", "Labels", "Names", "from_arrays", "from_gymnasium", "from_outcomes", "stack"]
