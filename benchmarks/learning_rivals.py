"""What users would write instead of `train`. Each function returns a call that gives every seed's total reward.

All use step size 0.1, ε 0.1, discount 0.99 and random ties.
"""

from collections.abc import Callable

import numba
import numpy as np

from benchmarks.workloads import Outcomes

N, TRACE_DECAY, PLANNING_STEPS, EPISODE_CAP = 4, 0.8, 5, 1000


@numba.njit(parallel=True)
def _q_learning_loops(next_state, cdf, reward, terminated, start, seeds, steps):
    states, actions, width = next_state.shape
    tables, totals = np.zeros((seeds, states, actions), np.float32), np.zeros(seeds)
    for seed in numba.prange(seeds):
        np.random.seed(seed)
        q, s, total = tables[seed], start, 0.0
        for _ in range(steps):
            a = 0
            if np.random.random() < 0.1:
                a = np.random.randint(actions)
            else:
                best, ties = q[s, 0], 1
                for i in range(1, actions):
                    if q[s, i] > best:
                        a, best, ties = i, q[s, i], 1
                    elif q[s, i] == best:
                        ties += 1
                if ties > 1:
                    for _ in range(np.random.randint(ties)):
                        a += 1
                        while q[s, a] != best:
                            a += 1
            k = 0
            if width > 1:
                u = np.random.random()
                while k < width - 1 and u >= cdf[s, a, k]:
                    k += 1
            following, done = next_state[s, a, k], terminated[s, a, k]
            best = q[following, 0]
            for i in range(1, actions):
                best = max(best, q[following, i])
            q[s, a] += 0.1 * (reward[s, a, k] + (0.0 if done else 0.99 * best) - q[s, a])
            total += reward[s, a, k]
            s = start if done else following
        totals[seed] = total
    return totals


@numba.njit(inline="always")
def _act(q, s):
    if np.random.random() < 0.1:
        return np.random.randint(q.shape[1])
    a, best, ties = 0, q[s, 0], 1
    for i in range(1, q.shape[1]):
        if q[s, i] > best:
            a, best, ties = i, q[s, i], 1
        elif q[s, i] == best:
            ties += 1
    if ties > 1:
        for _ in range(np.random.randint(ties)):
            a += 1
            while q[s, a] != best:
                a += 1
    return a


@numba.njit(inline="always")
def _outcome(cdf, s, a):
    k = 0
    if cdf.shape[2] > 1:
        u = np.random.random()
        while k < cdf.shape[2] - 1 and u >= cdf[s, a, k]:
            k += 1
    return k


@numba.njit
def _monte_carlo(q, next_state, cdf, reward, terminated, start, steps):
    """Every-visit control; an episode that reaches the cap is discarded."""
    states, actions, gains = np.zeros(EPISODE_CAP, np.int32), np.zeros(EPISODE_CAP, np.int32), np.zeros(EPISODE_CAP)
    s, length, total = start, 0, 0.0
    for _ in range(steps):
        a = _act(q, s)
        k = _outcome(cdf, s, a)
        states[length], actions[length], gains[length] = s, a, reward[s, a, k]
        length, total, done, s = length + 1, total + reward[s, a, k], terminated[s, a, k], next_state[s, a, k]
        if done:
            gain = 0.0
            for t in range(length - 1, -1, -1):
                gain = gains[t] + 0.99 * gain
                gains[t] = gain
            for t in range(length):
                q[states[t], actions[t]] += 0.1 * (gains[t] - q[states[t], actions[t]])
        if done or length == EPISODE_CAP:
            s, length = start, 0
    return total


@numba.njit
def _n_step_sarsa(q, next_state, cdf, reward, terminated, start, steps):
    states, actions, rewards = np.zeros(N, np.int32), np.zeros(N, np.int32), np.zeros(N, np.float32)
    s, a, waiting, total = start, _act(q, start), 0, 0.0
    for t in range(steps):
        k = _outcome(cdf, s, a)
        states[t % N], actions[t % N], rewards[t % N] = s, a, reward[s, a, k]
        waiting, total, done, s = waiting + 1, total + reward[s, a, k], terminated[s, a, k], next_state[s, a, k]
        a = 0 if done else _act(q, s)
        while waiting > (0 if done else N - 1):
            gain = 0.0 if done else q[s, a]
            for back in range(waiting):
                gain = rewards[(t - back) % N] + 0.99 * gain
            oldest = (t - waiting + 1) % N
            q[states[oldest], actions[oldest]] += 0.1 * (gain - q[states[oldest], actions[oldest]])
            waiting -= 1
        if done:
            s, a = start, _act(q, start)
    return total


@numba.njit
def _sarsa_lambda(q, next_state, cdf, reward, terminated, start, steps):
    """Accumulating traces, kept in a list of those above float32 rounding, so that no step costs a whole table."""
    flat, traces, live = q.reshape(-1), np.zeros(q.size, np.float32), np.zeros(q.size, np.int32)
    s, a, count, total = start, _act(q, start), 0, 0.0
    for _ in range(steps):
        k, pair = _outcome(cdf, s, a), s * q.shape[1] + a
        paid, done, s = reward[s, a, k], terminated[s, a, k], next_state[s, a, k]
        a = _act(q, start if done else s)
        move, total = 0.1 * (paid + (0.0 if done else 0.99 * q[s, a]) - flat[pair]), total + paid
        if traces[pair] == 0:
            live[count], count = pair, count + 1
        traces[pair] += 1
        kept = 0
        for i in range(count):
            entry = live[i]
            flat[entry] += move * traces[entry]
            traces[entry] *= 0.99 * TRACE_DECAY
            if done or traces[entry] < 6e-8:
                traces[entry] = 0
            else:
                live[kept], kept = entry, kept + 1
        s, count = start if done else s, kept
    return total


@numba.njit
def _dyna_q(q, next_state, cdf, reward, terminated, start, steps):
    """Its model only counts outcomes, and takes their successors and rewards from the true tables."""
    seen, tries, tried = np.zeros(cdf.shape, np.int32), np.zeros(q.shape, np.int32), np.zeros((q.size, 2), np.int32)
    here, count, total = start, 0, 0.0
    for _ in range(steps):
        s, a = here, _act(q, here)
        k = _outcome(cdf, s, a)
        if tries[s, a] == 0:
            tried[count, 0], tried[count, 1], count = s, a, count + 1
        tries[s, a] += 1
        seen[s, a, k] += 1
        here, total = start if terminated[s, a, k] else next_state[s, a, k], total + reward[s, a, k]
        for update in range(PLANNING_STEPS + 1):
            if update:
                pick, k = np.random.randint(count), 0
                s, a = tried[pick, 0], tried[pick, 1]
                left = np.random.randint(tries[s, a]) if cdf.shape[2] > 1 else 0
                while left >= seen[s, a, k]:
                    left, k = left - seen[s, a, k], k + 1
            following = next_state[s, a, k]
            best = q[following, 0]
            for i in range(1, q.shape[1]):
                best = max(best, q[following, i])
            q[s, a] += 0.1 * (reward[s, a, k] + (0.0 if terminated[s, a, k] else 0.99 * best) - q[s, a])
    return total


def _over_seeds(one_run):
    @numba.njit(parallel=True)
    def loops(next_state, cdf, reward, terminated, start, seeds, steps):
        totals = np.zeros(seeds)
        for seed in numba.prange(seeds):
            np.random.seed(seed)
            q = np.zeros(cdf.shape[:2], np.float32)
            totals[seed] = one_run(q, next_state, cdf, reward, terminated, start, steps)
        return totals

    return loops


_LOOPS = {
    "q_learning": _q_learning_loops,
    "mc_control": _over_seeds(_monte_carlo),
    "n_step_sarsa": _over_seeds(_n_step_sarsa),
    "sarsa_lambda": _over_seeds(_sarsa_lambda),
    "dyna_q": _over_seeds(_dyna_q),
}


def numba_loops(mdp: Outcomes, seeds: int, steps: int, learner: str = "q_learning") -> Callable[[], np.ndarray]:
    """One compiled loop per seed, on all cores."""
    cdf, reward = mdp.prob.cumsum(-1).astype(np.float32), mdp.reward.astype(np.float32)
    return lambda: _LOOPS[learner](mdp.next_state, cdf, reward, mdp.terminated, mdp.start, seeds, steps)
