"""A policy given as a table, checked against a model."""

from typing import Any

import numpy as np

from jaxrl_tabular.mdp.checks import Checks, distributions, is_index
from jaxrl_tabular.mdp.host_arrays import as_numbers, namespace


def as_probabilities(policy: Any, action_mask: Any, terminal: Any, checks: Checks, name: str = "policy") -> Any:
    """Probabilities `[S, A]` from actions `[S]` or probabilities `[S, A]`. A terminal state's entry may be anything."""
    table = as_numbers(name, policy)
    states, actions = action_mask.shape
    xp = namespace(table, action_mask, terminal)
    if table.shape == (states,):
        checks.require(
            is_index(table * 1, actions) | terminal,
            lambda s: f"{name} takes action {table[s]} in {checks.place(s)}, but the actions are 0 to {actions - 1}.",
        )
        table = table[:, None] == np.arange(actions)
    elif table.shape != (states, actions):
        raise ValueError(
            f"{name} must be actions of shape ({states},) or probabilities of shape ({states}, {actions}), "
            f"but has shape {table.shape}."
        )
    prob, _, proper = distributions(table)
    checks.require(
        proper | terminal,
        lambda s: f"{name} must have probabilities that sum to 1, but in {checks.place(s)} they are {table[s]}.",
    )
    prob = xp.where(terminal[:, None], action_mask / action_mask.sum(1, keepdims=True), prob)
    checks.require(
        action_mask | (prob == 0),
        lambda s, a: f"{name} can take {checks.place(s, a)}, which action_mask does not allow. Give it probability 0.",
    )
    return prob
