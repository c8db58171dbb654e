"""What an analysis must tell its reader besides the numbers."""

import inspect
import itertools
import traceback
import warnings


class GridEdgeWarning(UserWarning):
    """The best setting is the smallest or largest one tried, so a better one may lie outside the grid."""


def notify(message: str, category: type[Warning]) -> None:
    """Warn from the user's own line: Python shows a warning once for each line, and every analysis needs its own."""
    modules = (frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_stack(inspect.currentframe()))
    inside = itertools.takewhile(lambda module: module.startswith("jaxrl_tabular."), modules)
    warnings.warn(message, category, stacklevel=len(list(inside)) + 1)
