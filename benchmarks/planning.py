"""The planners against QuantEcon and mdpsolver, at an error of 1e-4 that is checked against a tighter solution.

`python -m benchmarks.planning [TABLE ...]` prints the named tables, or all. A rival that is not installed is left out.
"""

import functools
import importlib.util
import json
import statistics
import subprocess
import sys
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import jaxrl_tabular as jt
from benchmarks import planning_rivals as rivals
from benchmarks.timing import Timing, clock, print_table, race, resident_bytes
from benchmarks.workloads import Outcomes, dense_batch, garnet, torus

TOL = 1e-4
QUANTECON, MDPSOLVER = (importlib.util.find_spec(name) is not None for name in ("quantecon", "mdpsolver"))

# Each is a problem and a discount. The solver was tuned on the first group only.
STANDARD = {
    "garnet 100,000 × 8 × 10": (lambda: garnet(100_000, 8, 10), 0.99),
    "torus 300": (lambda: torus(300), 0.99),
    "torus 200": (lambda: torus(200), 0.999),
    "dense 2,000 × 10": (lambda: dense_batch(1, 2000, 10), 0.99),
}
OTHERS = {
    "garnet 3,000 × 20 × 4": (lambda: garnet(3000, 20, 4, seed=1), 0.999),
    "garnet 20,000 × 3 × 50": (lambda: garnet(20_000, 3, 50, seed=1), 0.95),
    "torus 70": (lambda: torus(70, seed=1), 0.995),
    "torus 500": (lambda: torus(500, seed=1), 0.9),
    "dense 400 × 30": (lambda: dense_batch(1, 400, 30, seed=1), 0.95),
}


def _model(problem: Any, discount: float) -> jt.MDP:
    if isinstance(problem, Outcomes):
        return jt.from_outcomes(problem.next_state, problem.prob, problem.reward, discount=discount)
    return jt.from_arrays(problem[0][0], problem[1][0], discount=discount)


def _once(call: Callable[[], Any]) -> Timing:
    seconds, result = clock(call)
    return Timing(seconds, seconds, result)


def _row(name: str, timings: dict[str, Timing], truth: np.ndarray) -> dict[str, Any]:
    """The first contender is ours. Every one's error is shown, and none is dropped for missing `TOL`."""
    ours, *others = timings.values()
    row: dict[str, Any] = {"problem": name, "first call (s)": ours.first}
    row |= {f"{who} (s)": timing.seconds for who, timing in timings.items()}
    row["errors"] = ", ".join(f"{np.abs(np.asarray(timing.result) - truth).max():.0e}" for timing in timings.values())
    return row | ({"speed-up": min(other.seconds for other in others) / ours.seconds} if others else {})


def _single_models(title: str, problems: dict[str, Any]) -> None:
    rows = []
    for name, (build, discount) in problems.items():
        problem = build()
        mdp, sparse = _model(problem, discount), isinstance(problem, Outcomes)
        contenders = {"solve": lambda mdp=mdp: jt.solve(mdp, tol=TOL).v}
        if QUANTECON and sparse:
            contenders["QuantEcon"] = rivals.quantecon_sparse(problem, discount, TOL)
        elif QUANTECON:
            contenders["QuantEcon"] = rivals.quantecon_dense(*problem, discount, TOL, "mpi")
        timings = race(contenders, rounds=3)
        if MDPSOLVER and sparse:
            timings["mdpsolver"] = _once(rivals.mdpsolver_once(problem, discount, TOL, algorithm="mpi"))
        rows.append(_row(f"{name}, γ {discount}", timings, jt.solve(mdp, tol=TOL / 1000).v))
    if QUANTECON:
        rows.append({"problem": "geometric mean", "speed-up": statistics.geometric_mean(r["speed-up"] for r in rows)})
    print_table(title, rows)


def standard() -> None:
    _single_models("`solve` against the faster of QuantEcon and mdpsolver", STANDARD)


def others() -> None:
    _single_models("`solve` on other sizes", OTHERS)


def batch() -> None:
    rows = []
    for shape in (2000, 32, 4), (300, 100, 6):
        P, R = dense_batch(*shape)
        models = jt.stack(jt.from_arrays(p, r, discount=0.99) for p, r in zip(P, R, strict=True))
        mapped = jax.jit(jax.vmap(lambda mdp: jt.solve(mdp, tol=TOL).v))
        ways = {"solve(stack)": lambda models=models: jt.solve(models, tol=TOL).v}
        ways["jit(vmap(solve)), 64 bits on"] = jax.enable_x64(True)(functools.partial(mapped, models))
        loop = {"QuantEcon": rivals.quantecon_dense(P, R, 0.99, TOL, "pi")} if QUANTECON else {}
        timings, truth = race(ways | loop), jt.solve(models, tol=TOL / 1000).v
        for way in ways:
            contenders = {"ours": timings[way]} | {name: timings[name] for name in loop}
            rows.append(_row("{:,} × ({} × {}), ".format(*shape) + way, contenders, truth))
    print_table("Batches of small dense models", rows)


def in_place() -> None:
    rows = []
    for name, problem in {"garnet 5,000 × 8 × 10": garnet(5000, 8, 10), "torus 100": torus(100)}.items():
        mdp = _model(problem, 0.99)
        timings = race({"in place": lambda mdp=mdp: jt.in_place_value_iteration(mdp, tol=TOL).v}, rounds=2)
        if MDPSOLVER:
            timings["mdpsolver"] = _once(
                rivals.mdpsolver_once(problem, 0.99, TOL, algorithm="vi", update="gs", parallel=False)
            )
        rows.append(_row(f"{name}, γ 0.99", timings, jt.solve(mdp, tol=TOL / 1000).v))
    print_table("In-place value iteration against mdpsolver's Gauss-Seidel", rows)


def _in_a_new_process(job: str, *arguments: Any) -> dict[str, Any]:
    code = f"import json, benchmarks.planning as b; print(json.dumps(b.{job}(*{arguments!r})))"
    return json.loads(subprocess.run([sys.executable, "-c", code], check=True, stdout=subprocess.PIPE).stdout)


def measure_small(name: str, discount: float) -> dict[str, Any]:
    mdp = getattr(jt.problems, name)(discount=discount)
    timing = race({"solve": lambda: jt.solve(mdp)}, rounds=500)["solve"]
    return {"model": f"{name}, γ {discount}", "first call (s)": timing.first, "later calls (ms)": 1e3 * timing.seconds}


def small() -> None:
    jobs = ("forest", 0.9), ("cliff_walking", 0.99), ("cliff_walking", 1), ("frozen_lake", 1)
    print_table(
        "`solve` on small models, each in a new process", [_in_a_new_process("measure_small", *job) for job in jobs]
    )


def measure_large(states: int) -> dict[str, Any]:
    mdp = _model(garnet(states, 5, 20), 0.99)
    tables, before = sum(leaf.nbytes for leaf in jax.tree.leaves(mdp)), resident_bytes("VmRSS")
    with open("/proc/self/clear_refs", "w") as peak:
        peak.write("5")
    timing = race({"solve": lambda: jt.solve(mdp)}, rounds=1)["solve"]
    ratio = (tables + resident_bytes() - before) / tables
    return {"states": f"{states:,}", "solve (s)": timing.seconds, "tables (GB)": tables / 1e9, "peak / tables": ratio}


def large() -> None:
    if sys.platform == "linux":
        rows = [_in_a_new_process("measure_large", states) for states in (100_000, 1_000_000)]
        print_table("Garnets with 5 actions and 20 successors; the peak counts the tables and compilation", rows)


def bandwidth() -> None:
    """In float32, on tables that are already on the device. Only the bytes that a backup must read are counted."""
    scale = 1 if jax.default_backend() == "cpu" else 2
    block = jnp.ones(scale**2 * 50_000_000)
    # Updating in place keeps the cost of fresh pages out of the figure.
    stream = jax.jit(lambda x: jax.lax.fori_loop(0, 20, lambda _, x: x * 0.5 + 1, x))
    timings = race({"stream": lambda: stream(block), "sum": functools.partial(jax.jit(jnp.sum), block)}, rounds=3)
    peak = block.nbytes * max(40 / timings["stream"].seconds, 1 / timings["sum"].seconds)
    repeated = jax.jit(lambda mdp, v: jax.lax.fori_loop(0, 20, lambda _, v: jt.bellman_optimality(mdp, v), v))
    problems = {
        "dense": dense_batch(1, 2500 * scale, 8),
        "torus": torus(1200 * scale),
        "garnet": garnet(250_000 * scale**2, 5, 20),
    }
    rows = []
    for name, problem in problems.items():
        mdp = jax.device_put(_model(problem, 0.99))
        moved = mdp.outcomes().prob.nbytes * (1 if name == "dense" else 2) + 4 * mdp.action_mask.size
        seconds = race({name: functools.partial(repeated, mdp, jnp.zeros(mdp.num_states))}, rounds=3)[name].seconds / 20
        rate = moved / seconds
        rows.append(
            {"model": name, "GB read": moved / 1e9, "ms": 1e3 * seconds, "GB/s": rate / 1e9, "fraction": rate / peak}
        )
    print_table(
        f"One backup on {jax.devices()[0].device_kind}, against {peak / 1e9:.0f} GB/s for a plain pass over an array",
        rows,
    )


TABLES = {table.__name__: table for table in (standard, others, batch, in_place, small, large, bandwidth)}


def main(*names: str) -> None:
    for name in names or TABLES:
        TABLES[name]()


if __name__ == "__main__":
    main(*sys.argv[1:])
