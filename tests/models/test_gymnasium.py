"""Gymnasium, both ways."""

import gymnasium
import numpy as np
import pytest
from gymnasium.envs.toy_text import FrozenLakeEnv
from gymnasium.utils.env_checker import check_env
from numpy.testing import assert_allclose, assert_array_equal

import jaxrl_tabular as jt
from tests.models.reference import assert_normal_form, assert_same_leaves, matrices, optimal_q, optimal_v, policy_v

TOY_TEXT = [name for name, spec in gymnasium.registry.items() if "toy_text" in str(spec.entry_point)]
VARIANTS = [(name, {}) for name in TOY_TEXT] + [
    ("Taxi-v4", {"is_rainy": True}),
    ("FrozenLake-v1", {"success_rate": 0.8, "reward_schedule": (5, -2, -0.1)}),
    ("Blackjack-v1", {"sab": False, "natural": True}),
]


@pytest.mark.parametrize(
    ("name", "discounted", "undiscounted", "in_time"),
    [
        ("FrozenLake-v1", 0.542025932, 0.823529412, 0.744190288),
        ("FrozenLake8x8-v1", 0.414640362, 1, 0.913220150),
        ("CliffWalking-v1", -12.247897700, -13, None),
        ("Taxi-v4", 6.327464315, 7.93, 7.93),
    ],
)
def test_optimal_values(name, discounted, undiscounted, in_time):
    mdp = jt.from_gymnasium(name, discount=1)
    assert_normal_form(mdp)
    assert mdp.start @ optimal_v(mdp.replace(discount=0.99)) == pytest.approx(discounted, abs=1e-9)
    assert mdp.start @ optimal_v(mdp) == pytest.approx(undiscounted, abs=1e-9)
    limit = int(mdp.max_episode_steps)
    assert (mdp.start @ optimal_v(mdp, limit) if limit else None) == pytest.approx(in_time, abs=1e-9)


def test_blackjack_value():
    mdp = jt.from_gymnasium("Blackjack-v1", discount=1)
    assert_normal_form(mdp)
    assert mdp.start @ optimal_v(mdp) == pytest.approx(-0.043113, abs=5e-7)


@pytest.mark.parametrize("options", [{"sab": True}, {"sab": False}, {"sab": False, "natural": True}])
@pytest.mark.parametrize(("hand", "player"), [([1, 10], "natural"), ([1, 5, 5], 21)])
def test_a_natural_pays_as_it_does_in_gymnasium(options, hand, player):
    env = gymnasium.make("Blackjack-v1", **options).unwrapped
    mdp, rewards = jt.from_gymnasium(env, discount=1), []
    env.reset(seed=0)
    for hidden in np.tile([*range(1, 10), 10, 10, 10, 10], 150).tolist():
        env.player, env.dealer = list(hand), [6, hidden]
        rewards.append(env.step(0)[1])
    expected = matrices(mdp)[1][mdp.state_index((player, 6, 1)), 0]
    assert np.mean(rewards) == pytest.approx(expected, abs=4 * np.std(rewards) / len(rewards) ** 0.5 + 1e-12)


def episodes(env, act, steps, seed):
    """The return and the length of each episode that begins within `steps` steps."""
    results, taken = [], 0
    env.reset(seed=seed)
    while taken < steps:
        (observation, _), total, length, over = env.reset(), 0, 0, False
        while not over:
            observation, reward, terminated, truncated, _ = env.step(act(observation))
            total, length, over = total + reward, length + 1, terminated or truncated
        results.append((total, length))
        taken += length
    return np.array(results, float)


@pytest.mark.parametrize(("name", "options"), VARIANTS, ids=str)
def test_simulating_the_model_agrees_with_the_real_environment(name, options):
    real = gymnasium.make(name, **options)
    mdp, rng = jt.from_gymnasium(real, discount=0.99), np.random.default_rng(0)
    best = optimal_q(mdp, 300).argmax(1).tolist()
    index = {state: i for i, state in enumerate(mdp.labels.states)}

    def act(observation):
        state = index[observation] if isinstance(observation, tuple) else observation
        return int(rng.integers(mdp.num_actions)) if rng.random() < 0.1 else best[state]

    theirs, ours = episodes(real, act, 6000, seed=1), episodes(jt.to_gymnasium(mdp), act, 6000, seed=2)
    error = np.sqrt(theirs.var(0) / len(theirs) + ours.var(0) / len(ours))
    assert (abs(theirs.mean(0) - ours.mean(0)) < 4 * error).all()


def test_each_outcome_keeps_its_own_reward():
    assert set(jt.from_gymnasium("FrozenLake-v1", discount=1).reward.ravel()) == {0, 1}
    cliff = jt.from_gymnasium("CliffWalkingSlippery-v1", discount=1)
    assert sorted(zip(cliff.next_state[36, 0], cliff.reward[36, 0], strict=True)) == [(24, -1), (36, -100), (36, -1)]


def test_an_instance_brings_its_own_map_and_time_limit():
    env = gymnasium.make("FrozenLake-v1", map_name=None, max_episode_steps=7)
    mdp = jt.from_gymnasium(
        gymnasium.wrappers.RecordEpisodeStatistics(gymnasium.wrappers.TimeLimit(env, 9)), discount=1
    )
    assert_array_equal(mdp.terminal, np.isin(env.unwrapped.desc, [b"H", b"G"]).ravel())
    assert_array_equal(mdp.labels.grid.symbols, env.unwrapped.desc.astype(str))
    assert mdp.max_episode_steps == 7
    assert jt.from_gymnasium(env.unwrapped, discount=1).max_episode_steps == 0


class Shaped(FrozenLakeEnv):
    def step(self, action):
        state, reward, *rest = super().step(action)
        return state, reward - 0.01, *rest


class Coin(gymnasium.Env):
    """Someone's own environment, with a table that may or may not describe it."""

    observation_space, action_space = gymnasium.spaces.Discrete(2), gymnasium.spaces.Discrete(1)

    def __init__(self, pays=1):
        self.P, self.pays, self.steps = [[[(0.5, 0, 0, False), (0.5, 1, 1, True)]], [[(1, 1, 0, True)]]], pays, 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return 0, {}

    def step(self, action):
        heads, self.steps = int(self.np_random.integers(2)), self.steps + 1
        return heads, heads * self.pays, bool(heads), False, {}


def test_any_environment_with_a_true_table_is_read_and_left_as_it_was():
    env = Coin()
    assert_allclose(optimal_v(jt.from_gymnasium(env, discount=1, start=0)), [1, 0])
    assert env.steps == 0


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: gymnasium.make("Taxi-v4", fickle_passenger=True), "fickle_passenger"),
        (lambda: gymnasium.wrappers.TransformReward(FrozenLakeEnv(), abs), "wrapper TransformReward"),
        (lambda: gymnasium.wrappers.TimeLimit(gymnasium.wrappers.FlattenObservation(FrozenLakeEnv()), 5), "Flatten"),
        (lambda: gymnasium.wrappers.StickyAction(FrozenLakeEnv(), 0.5), "wrapper StickyAction"),
        (lambda: gymnasium.wrappers.Autoreset(FrozenLakeEnv()), "wrapper Autoreset"),
        (Shaped, "Shaped replaces `step`"),
        (lambda: Coin(pays=2), "does not follow its table.*reward 2"),
        (Coin, "start="),
        (lambda: "CartPole-v1", "needs a transition table"),
    ],
)
def test_what_the_table_does_not_describe_is_refused(make, message):
    with pytest.raises(ValueError, match=message):
        jt.from_gymnasium(make(), discount=0.9)


@pytest.mark.parametrize("name", ["frozen_lake", "gambler", "maximization_bias", "student", "forest"])
def test_an_exported_model_passes_the_checker_and_comes_back(name):
    mdp = getattr(jt.problems, name)()
    env = jt.to_gymnasium(mdp)
    check_env(env)
    assert_same_leaves(jt.from_gymnasium(env, discount=mdp.discount), mdp)


def test_an_exported_model_has_its_start_noise_and_time_limit():
    mdp = jt.from_arrays(np.eye(2), [0, 10], discount=1, start=[0.25, 0.75], reward_std=2, max_episode_steps=4)
    returns, lengths = episodes(jt.to_gymnasium(mdp), lambda _: 0, 8000, seed=0).T
    high, n = returns > 20, len(returns)
    assert set(lengths) == {4}
    assert high.mean() == pytest.approx(0.75, abs=4 * (0.75 * 0.25 / n) ** 0.5)
    assert (returns - 40 * high).std() == pytest.approx(4, abs=4 * 4 / (2 * n) ** 0.5)


def test_an_exported_dense_model_earns_its_value():
    mdp, rng = jt.problems.student(), np.random.default_rng(0)
    allowed = [np.flatnonzero(row) for row in mdp.action_mask]
    returns = episodes(jt.to_gymnasium(mdp), lambda state: allowed[state][rng.integers(2)], 8000, seed=0)[:, 0]
    assert returns.mean() == pytest.approx(mdp.start @ policy_v(mdp), abs=4 * returns.std() / len(returns) ** 0.5)


def test_an_unavailable_action_is_never_taken():
    mdp = jt.problems.student()
    env, pub = jt.to_gymnasium(mdp), mdp.action_index("pub")
    with pytest.raises(gymnasium.error.ResetNeeded):
        env.step(0)
    assert env.reset(seed=0)[1]["action_mask"].tolist() == [1, 1, 0, 0, 0]
    state, reward, _, _, info = env.step(pub)
    assert (state, reward, info["action"]) == (mdp.state_index("C2"), -2, mdp.action_index("study"))
    for action in (-1, 5, 0.5):
        with pytest.raises(ValueError, match="actions are 0 to 4"):
            env.step(action)
    strict = jt.to_gymnasium(mdp, strict=True)
    strict.reset()
    with pytest.raises(ValueError, match=r"state 1 \(C1\), action 4 \(pub\)"):
        strict.step(pub)
