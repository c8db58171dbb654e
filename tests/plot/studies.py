"""Synthetic results to draw, and ways to read a figure back."""

import io

import matplotlib
import numpy as np
import xarray as xr


def study(**coords):
    values = np.random.default_rng(0).normal(size=[len(labels) for labels in coords.values()])
    return xr.DataArray(values, [(dim, list(labels)) for dim, labels in coords.items()], name="mean_score")


def legend_of(owner):
    box = owner.legends[0] if hasattr(owner, "legends") else owner.get_legend()
    return [text.get_text() for text in box.get_texts()]


def rendered(figure):
    """The figure as SVG, in which plain text stays a string and a formula does not."""
    with matplotlib.rc_context({"svg.fonttype": "none"}), io.StringIO() as svg:
        figure.savefig(svg, format="svg")
        return svg.getvalue()
