"""Figures of sweeps, grid worlds and planners. Each function takes and returns matplotlib axes."""

from jaxrl_tabular.plot.convergences import convergence
from jaxrl_tabular.plot.grids import grid
from jaxrl_tabular.plot.heatmaps import heatmap
from jaxrl_tabular.plot.lines import curves, sensitivity

__all__ = ["convergence", "curves", "grid", "heatmap", "sensitivity"]
