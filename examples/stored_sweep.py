"""A sweep on a Dask cluster, stored as it runs. Interrupt it and start it again: it goes on where it stopped."""

import sys

import xarray as xr
from dask.distributed import Client

import jaxrl_tabular as jt

SMALL = "--small" in sys.argv
STORE = "stored_sweep.zarr"

mdp = jt.problems.windy_gridworld()


def trial(key, step_size, epsilon):
    run = jt.train(key, mdp, jt.sarsa(step_size), jt.epsilon_greedy(epsilon), steps=8000)
    return {"episodes_finished": run.episodes}


# Local workers import this file, so only the main process may start the cluster.
if __name__ == "__main__":
    axes = {"step_size": [0.1, 0.3, 0.5, 0.7, 0.9], "epsilon": [0, 0.05, 0.1, 0.2]}
    # For a real cluster, give Client its scheduler's address.
    with Client(n_workers=1 if SMALL else 2, threads_per_worker=1, dashboard_address="127.0.0.1:0") as client:
        jt.sweep(trial, axes, seeds=10 if SMALL else 1000, store=STORE, executor=client)

    finished = xr.open_zarr(STORE)["episodes_finished"]
    print(finished.mean("seed").to_pandas().round(1))
    ax = jt.plot.sensitivity(finished, x="step_size", hue="epsilon")
    ax.set_ylabel("episodes finished in 8,000 steps")
    ax.figure.savefig("stored_sweep.png", dpi=150)
