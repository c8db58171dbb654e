"""Synthetic studies whose true answers are known."""

import numpy as np
import xarray as xr
from scipy import integrate, stats

DISTRIBUTIONS = {"normal": stats.norm(), "exponential": stats.expon(), "lognormal": stats.lognorm(1)}


def draw(name, **sizes):
    values = DISTRIBUTIONS[name].rvs(tuple(sizes.values()), random_state=np.random.default_rng(0))
    return xr.DataArray(values, dims=list(sizes))


def true_value(name, statistic):
    distribution = DISTRIBUTIONS[name]
    if statistic == "iqm":
        return 2 * integrate.quad(distribution.ppf, 0.25, 0.75)[0]
    return getattr(distribution, statistic)()


def coverage(result, truth):
    return float(((result["low"] <= truth) & (truth <= result["high"])).mean())


def ends(result):
    return np.array([result[name].values for name in ("estimate", "low", "high")])
