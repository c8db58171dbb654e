"""Dynamic programming with certified answers."""

from jaxrl_tabular.planning.evaluation import evaluate_policy
from jaxrl_tabular.planning.operators import (
    bellman_expectation,
    bellman_optimality,
    greedy_policy,
    optimal_actions,
    q_from_v,
    v_from_q,
)
from jaxrl_tabular.planning.policy_improvement import policy_iteration, solve
from jaxrl_tabular.planning.solution import History, Solution
from jaxrl_tabular.planning.synchronous import modified_policy_iteration, value_iteration

__all__ = [
    "History",
    "Solution",
    "bellman_expectation",
    "bellman_optimality",
    "evaluate_policy",
    "greedy_policy",
    "modified_policy_iteration",
    "optimal_actions",
    "policy_iteration",
    "q_from_v",
    "solve",
    "v_from_q",
    "value_iteration",
]
