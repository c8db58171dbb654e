"""What an analysis must tell its reader besides the numbers."""

import inspect
import itertools
import warnings


class GridEdgeWarning(UserWarning):
    """The best setting is the smallest or largest one tried, so a better one may lie outside the grid."""


def notify(message: str, category: type[Warning]) -> None:
    """Warn from the user's own line: Python shows a warning once for each line, and every analysis needs its own."""
    modules = (entry.frame.f_globals.get("__name__", "") for entry in inspect.stack(context=0))
    inside = itertools.takewhile(lambda module: module.startswith("jaxrl_tabular."), modules)
    warnings.warn(message, category, stacklevel=len(list(inside)) + 1)
