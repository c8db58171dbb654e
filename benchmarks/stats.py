"""Time and memory of the statistics on 100 settings × 1,000 seeds × 100 records, and the coverage of the intervals."""

import functools
import tracemalloc

import numpy as np
import scipy.integrate
import scipy.stats
import xarray as xr

import jaxrl_tabular as jt
from benchmarks.timing import clock, print_table

STATISTICS = ("mean", "iqm", "median")


def speed() -> None:
    """Each analysis once: nothing is compiled, so the first call is like any other."""
    values = np.random.default_rng(0).standard_exponential((100, 1000, 100), np.float32)
    curves = xr.DataArray(values, dims=["setting", "seed", "record"])
    calls = {
        f"interval, {statistic}, {method}": functools.partial(jt.stats.interval, statistic=statistic, method=method)
        for method in ("adjusted-t", "bootstrap")
        for statistic in STATISTICS
    } | {
        "tolerance_interval": jt.stats.tolerance_interval,
        "difference from one setting": lambda data: jt.stats.difference(data, data[0]),
        "probability_of_improvement on one setting": lambda data: jt.stats.probability_of_improvement(data, data[0]),
        "area_under_curve": jt.stats.area_under_curve,
        "best, at each record": functools.partial(jt.stats.best, among="setting"),
    }
    rows = []
    for name, call in calls.items():
        tracemalloc.start()
        seconds, _ = clock(functools.partial(call, curves))
        rows.append({"Analysis": name, "Seconds": seconds, "Peak MB": tracemalloc.get_traced_memory()[1] / 1e6})
        tracemalloc.stop()
    print_table("Statistics of 100 settings × 1,000 seeds × 100 records (40 MB)", rows)


def coverage(studies: int = 10_000, contests: int = 1000) -> None:
    """How often 95% intervals from 60 seeds hold the truth."""

    def percent(result: xr.Dataset, truth: float) -> float:
        return 100 * float(((result["low"] <= truth) & (truth <= result["high"])).mean())

    distributions = {
        "normal": scipy.stats.norm(),
        "exponential": scipy.stats.expon(),
        "lognormal": scipy.stats.lognorm(1),
    }
    rows = []
    for name, distribution in distributions.items():
        scores = xr.DataArray(distribution.rvs((contests, 30, 60), random_state=0), dims=["study", "setting", "seed"])
        runs = xr.DataArray(distribution.rvs((studies, 60), random_state=1), dims=["study", "seed"])
        truths = distribution.mean(), 2 * scipy.integrate.quad(distribution.ppf, 0.25, 0.75)[0], distribution.median()
        row = {"Data": name}
        for statistic, truth in zip(STATISTICS, truths, strict=True):
            row[statistic] = percent(jt.stats.interval(runs, statistic=statistic), truth)
        for method in ("bootstrap", "t"):
            row[f"mean, {method}"] = percent(jt.stats.interval(runs, method=method), truths[0])
        for title, maximize in (("highest", True), ("lowest", False)):
            row[f"{title} of 30 equal"] = percent(jt.stats.best(scores, among="setting", maximize=maximize), truths[0])
        rows.append(row)
    print_table("Percent of 95% intervals that hold the truth, with 60 seeds", rows)


def main() -> None:
    """Print both tables."""
    speed()
    coverage()


if __name__ == "__main__":
    main()
