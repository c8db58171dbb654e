"""How long small jobs take, each in a new process."""

import json
import statistics
import subprocess
import sys

from benchmarks.timing import print_table

_SCRIPT = """
import json, time
import jax
clock, times = time.perf_counter, {{}}
began = clock()
import jaxrl_tabular as jt
times["import, after JAX"] = clock() - began
mdp, key = jt.problems.cliff_walking(discount=0.99), jax.random.key(0)
call = lambda: jax.block_until_ready({call})
began = clock()
call()
times["first call"] = clock() - began
began = clock()
for _ in range(200):
    call()
times["repeated call"] = (clock() - began) / 200
print(json.dumps(times))
"""
CALLS = {
    "`train`, 100 steps": "jt.train(key, mdp, jt.q_learning(0.5), jt.epsilon_greedy(0.1), steps=100).q",
    "`solve`": "jt.solve(mdp).v",
}


def main() -> None:
    rows = []
    for name, call in CALLS.items():
        command = [sys.executable, "-c", _SCRIPT.format(call=call)]
        runs = [json.loads(subprocess.run(command, capture_output=True, check=True).stdout) for _ in range(3)]
        rows.append({"call": name} | {part: 1e3 * statistics.median(run[part] for run in runs) for part in runs[0]})
    print_table("Small jobs on the cliff at discount 0.99, milliseconds", rows)


if __name__ == "__main__":
    main()
