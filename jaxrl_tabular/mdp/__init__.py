"""Models: the two storages, the builders that check input, and Gymnasium."""

from jaxrl_tabular.mdp.arrays import from_arrays, from_outcomes
from jaxrl_tabular.mdp.editing import stack
from jaxrl_tabular.mdp.function import from_function
from jaxrl_tabular.mdp.gym_export import to_gymnasium
from jaxrl_tabular.mdp.gym_import import from_gymnasium
from jaxrl_tabular.mdp.labels import Grid, Labels, Names
from jaxrl_tabular.mdp.model import MDP
from jaxrl_tabular.mdp.sparse import from_pairs
from jaxrl_tabular.mdp.table import from_table

__all__ = [
    "MDP",
    "Grid",
    "Labels",
    "Names",
    "from_arrays",
    "from_function",
    "from_gymnasium",
    "from_outcomes",
    "from_pairs",
    "from_table",
    "stack",
    "to_gymnasium",
]
