"""What users would run instead of the planners. Each function returns a call that solves to within `tol`."""

from collections.abc import Callable

import numpy as np
import scipy.sparse

from benchmarks.workloads import Outcomes


def quantecon_sparse(model: Outcomes, discount: float, tol: float) -> Callable[[], np.ndarray]:
    """Modified policy iteration, its fastest method here, on a model that is built beforehand."""
    from quantecon.markov import DiscreteDP

    states, actions, width = model.next_state.shape
    entries = model.prob.ravel(), model.next_state.ravel(), np.arange(0, model.prob.size + 1, width)
    matrix = scipy.sparse.csr_matrix(entries, (states * actions, states))
    pairs = np.divmod(np.arange(states * actions), actions)
    problem = DiscreteDP((model.prob * model.reward).sum(-1).ravel(), matrix, discount, *pairs)
    return lambda: problem.solve("mpi", epsilon=2 * tol, max_iter=10**6).v


def quantecon_dense(P: np.ndarray, R: np.ndarray, discount: float, tol: float, method: str) -> Callable[[], np.ndarray]:
    """A loop over a batch of models: "pi" is fastest on small ones, "mpi" on large ones."""
    from quantecon.markov import DiscreteDP

    return lambda: np.array(
        [DiscreteDP(r, p, discount).solve(method, epsilon=2 * tol, max_iter=10**6).v for p, r in zip(P, R, strict=True)]
    )


def mdpsolver_once(model: Outcomes, discount: float, tol: float, **method: object) -> Callable[[], np.ndarray]:
    """Good for one call, because a second would start from the first one's answer."""
    import mdpsolver

    problem = mdpsolver.model()
    problem.mdp(
        discount=discount,
        rewards=(model.prob * model.reward).sum(-1).tolist(),
        tranMatProbs=model.prob.tolist(),
        tranMatColumns=model.next_state.tolist(),
    )

    def call() -> np.ndarray:
        problem.solve(tolerance=2 * tol, **method)
        return np.array(problem.getValueVector())

    return call
