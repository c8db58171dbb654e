"""Values and policies on a grid world's map."""

from typing import TYPE_CHECKING, Any

import numpy as np

from jaxrl_tabular.plot import style as look
from jaxrl_tabular.plot.heatmaps import ink, write_values

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_ANNOTATED_SIDE = 16
_MOST_ARROWED_SIDE = 64
_WALL, _HAZARD, _FLOOR = "#404040", "#b0b0b0", "#f4f4f4"


def grid(
    mdp: Any,
    values: Any = None,
    policy: Any = None,
    *,
    tol: float | None = None,
    annotate: bool | None = None,
    cmap: Any = "viridis",
    ax: "Axes | None" = None,
) -> "Axes":
    """A grid world's map, coloured by value, with an arrow for each action that a policy takes.

    Args:
        mdp: A grid world from `jt.problems`, or any model whose `labels.grid` is set.
        values: A solution, a run, state values `[S]` or action values `[S, A]`. Action values bring the arrows of
            their greedy policy, with every tied action drawn.
        policy: The arrows to draw instead: actions `[S]`, a set of actions `[S, A]`, or probabilities `[S, A]`, which
            set the arrows' lengths.
        tol: How close to the best an action's value must be to tie. By default, twice a solution's `error_bound`, or
            else rounding.
        annotate: Whether to write each state's value; by default, if there is room.
        cmap: A matplotlib colour map.
        ax: The axes to draw on; by default those of a new figure.

    Returns:
        The axes.

    Example:
        >>> import jaxrl_tabular as jt
        >>> mdp = jt.problems.cliff_walking()
        >>> ax = jt.plot.grid(mdp, jt.solve(mdp))
        >>> "−13" in [text.get_text() for text in ax.texts]
        True
    """
    layout = getattr(getattr(mdp, "labels", None), "grid", None)
    if layout is None:
        raise ValueError(
            "mdp has no map to draw: its labels.grid is not set. Build it with jt.problems.gridworld, "
            "or lay its values out in a DataArray for plot.heatmap."
        )
    allowed = np.asarray(mdp.action_mask)
    v, greedy = _read_values(values, allowed, tol)
    weights = greedy if policy is None else _read_policy(policy, allowed)

    symbols, cells = layout.symbols, layout.cells
    rows, columns = symbols.shape
    cell_inches = min(0.75, 9 / columns, 7 / rows)
    annotate = v is not None and (max(rows, columns) <= _MOST_ANNOTATED_SIDE if annotate is None else annotate)
    barred = v is not None and not annotate
    ax = look.new_axes(ax, (columns * cell_inches + 0.2 + barred, rows * cell_inches + 0.4))

    # Nobody ever acts from a hole or a cliff, and their values would only stretch the colour scale.
    hazard = np.isin(symbols, ["C", "H"])
    to_rgb = look.matplotlib("colors").to_rgb
    ground = np.array([to_rgb(_FLOOR), to_rgb(_HAZARD), to_rgb(_WALL)])[hazard + 2 * (symbols == "#")]
    ax.imshow(ground, interpolation="nearest")
    inks = np.full(symbols.shape, "black")
    points = 72 * min(ax.bbox.width / columns, ax.bbox.height / rows) / ax.figure.dpi
    if v is not None:
        field = np.full(symbols.shape, np.nan)
        field[*cells.T] = v
        field[hazard] = np.nan
        image = ax.imshow(field, cmap=cmap, interpolation="nearest")
        inks = np.where(np.isfinite(field), ink(image, field), inks)
        if annotate:
            write_values(ax, image, field, size=min(10, 0.24 * points), offset=0.0 if weights is None else 0.34)
        else:
            ax.figure.colorbar(image, ax=ax, label="value", shrink=0.8)
    if max(rows, columns) <= _MOST_ARROWED_SIDE:
        ax.hlines(np.arange(rows + 1) - 0.5, -0.5, columns - 0.5, color="white", linewidth=0.02 * points)
        ax.vlines(np.arange(columns + 1) - 0.5, -0.5, rows - 0.5, color="white", linewidth=0.02 * points)
        for i, j in np.argwhere(~np.isin(symbols, list("#.F "))):
            font = {"size": min(10, 0.24 * points), "weight": "bold", "color": inks[i, j]}
            ax.text(j - 0.44, i - 0.43, symbols[i, j], ha="left", va="top", **font, **look.TEXT)
    if weights is not None and (max(rows, columns) <= _MOST_ARROWED_SIDE or policy is not None):
        acts = ~np.asarray(mdp.terminal) & ~(hazard | (symbols == "G"))[*cells.T]
        _draw_arrows(ax, cells, np.array(layout.moves), weights * acts[:, None], inks[*cells.T], raised=annotate)
    ax.set(xticks=[], yticks=[], xlim=(-0.5, columns - 0.5), ylim=(rows - 0.5, -0.5))
    ax.spines[:].set_visible(False)
    return ax


def _read_values(source: Any, allowed: np.ndarray, tol: float | None) -> tuple[np.ndarray | None, np.ndarray | None]:
    """State values, and the set of greedy actions if there are action values."""
    if source is None:
        return None, None
    v, q = getattr(source, "v", None), getattr(source, "q", None)
    if v is None and q is None:
        v, q = (None, source) if np.ndim(source) == 2 else (source, None)
    for table, shape in ((v, allowed.shape[:1]), (q, allowed.shape)):
        if table is not None and np.shape(table) != shape:
            raise ValueError(
                f"values has shape {np.shape(table)}, but this model needs {allowed.shape[:1]} or {allowed.shape}. "
                "Pass the values of one run."
            )
    if q is None:
        return np.asarray(v, float), None
    q = np.where(allowed, q, -np.inf)
    highest = q.max(axis=1, keepdims=True)
    if tol is None:
        bound = float(getattr(source, "error_bound", 0)) if getattr(source, "converged", False) else 0.0
        tol = 2 * bound + 8 * np.finfo(q.dtype).eps * np.abs(np.nan_to_num(highest))
    return np.asarray(highest[:, 0] if v is None else v, float), (q >= highest - tol).astype(float)


def _read_policy(policy: Any, allowed: np.ndarray) -> np.ndarray:
    """The length of each arrow `[S, A]`, which is 1 for a state's likeliest action."""
    table, (states, actions) = np.asarray(policy, float), allowed.shape
    if table.shape == (states,) and np.isin(table, range(actions)).all():
        return np.eye(actions)[table.astype(int)]
    if table.shape == allowed.shape and (table >= 0).all():
        return table / np.maximum(table.max(axis=1, keepdims=True), 1e-300)
    raise ValueError(
        f"policy must be {states} actions from 0 to {actions - 1}, or probabilities of shape {allowed.shape}; "
        f"it has shape {table.shape} and values from {table.min():g} to {table.max():g}."
    )


def _draw_arrows(
    ax: "Axes", cells: np.ndarray, moves: np.ndarray, weights: np.ndarray, inks: np.ndarray, raised: bool
) -> None:
    state, action = np.nonzero(weights > 0.02)
    reach, lift = (0.29, 0.12) if raised else (0.42, 0.0)
    down, across = (cells[state] - [lift, 0]).T
    length = np.linalg.norm(moves[action], axis=1)
    dy, dx = (moves[action] * (reach * weights[state, action] / np.maximum(length, 1))[:, None]).T
    moving = length > 0
    if moving.any():
        shape: dict[str, Any] = {"units": "xy", "width": 0.03, "headwidth": 4, "headlength": 4, "headaxislength": 3.6}
        arrows = across[moving], down[moving], dx[moving], dy[moving]
        ax.quiver(*arrows, color=inks[state][moving], angles="xy", scale_units="xy", scale=1, **shape)
    if not moving.all():
        ax.scatter(across[~moving], down[~moving], s=30, facecolors="none", edgecolors=inks[state][~moving])
