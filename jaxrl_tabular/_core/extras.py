"""Optional dependencies, imported on first use."""

import importlib
from typing import Any


def require(module: str, extra: str) -> Any:
    """Import `module`, or say which extra brings it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise ImportError(
            f"This needs {module}, which comes with the '{extra}' extra. "
            f"In a clone of jaxrl_tabular, run: pip install '.[{extra}]'"
        ) from error
