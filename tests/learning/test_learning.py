"""Seeded training runs. Each task is out of reach without one operation, so each fails if that one is broken."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from stable_baselines3.common.evaluation import evaluate_policy
from toys import ROOT, vectorised

from reconmem import MemoryPPO, RewardRelay, make_vec_env
from reconmem.agents.evaluation import evaluate
from reconmem.envs.tasks import sprites

QUICK = {"seed": 0, "n_envs": 64, "gradient_window": 4, "batch_size": 256}
PICTURES = QUICK | {"pretrain_steps": 1024, "pretrain_updates": 100}


def score(model, env_id, episodes=64, lesions=(), **options):
    return evaluate(
        model.policy, make_vec_env(env_id, min(episodes, 64), options), episodes, lesions=lesions
    ).mean_return


def trained_until(target, env_id, most_steps, agent="reconstructive", **options):
    """With the library's defaults. Take-off varies, so it is looked for every few rollouts."""
    model = MemoryPPO(agent, env_id, env_kwargs=options, seed=0)
    while score(model.learn(16_000, reset_num_timesteps=False), env_id, **options) < target:
        assert model.num_timesteps < most_steps
    return model


class ShapeAtPlace(gym.Env):
    """Which of 4 shapes is at the named place in a row of 3? The question comes `delay` steps after the picture."""

    observation_space = spaces.Dict(image=spaces.Box(0, 255, (8, 24, 3), np.uint8), place=spaces.Discrete(4))
    action_space = spaces.Discrete(4)

    def __init__(self, delay):
        self.delay = delay

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.shapes, self.colours = self.np_random.integers(4, size=(2, 1, 3))
        self.place, self.time = self.np_random.integers(3), 0
        return self.observe(), {}

    def step(self, action):
        asked = self.time == self.delay
        self.time += 1
        return self.observe(), float(asked and action == self.shapes[0, self.place]), asked, False, {}

    def observe(self):
        image = sprites.draw(self.shapes, self.colours, np.full((1, 3), self.time == 0))
        return {"image": image, "place": self.place if self.time == self.delay else 3}


def test_a_look_finds_the_shape_at_a_place():
    env = vectorised(*(ShapeAtPlace(delay=0) for _ in range(64)))
    model = MemoryPPO("reconstructive", env, policy_kwargs={"sees_layout": False}, **PICTURES).learn(22_000)
    assert evaluate(model.policy, env, 256).mean_return > 0.9
    assert evaluate(model.policy, env, 256, lesions=["look"]).mean_return < 0.7


def test_cued_recall_is_learned_through_the_reconstructive_read():
    task = {"scenes": 2, "grid": 2, "tags": 2, "questions": 4}
    model = MemoryPPO("reconstructive", "reconmem/CuedRecall-v0", env_kwargs=task, seed=0, pretrain_updates=200)
    while score(model.learn(8000, reset_num_timesteps=False), "reconmem/CuedRecall-v0", **task) < 0.8:
        assert model.num_timesteps < 60_000
    assert score(model, "reconmem/CuedRecall-v0", lesions=["reconstructive"], **task) < 0.45


def test_working_memory_carries_a_cue_far_beyond_the_training_length_and_the_bank():
    model = trained_until(0.99, "reconmem/TMaze-v0", 100_000, length=20)
    while score(model, "reconmem/TMaze-v0", length=300) < 0.95:  # early in a run, greedy play still wanders
        assert model.learn(16_000, reset_num_timesteps=False).num_timesteps < 200_000
    assert score(model, "reconmem/TMaze-v0", lesions=["working"], length=300) < 0.7


def test_kept_motion_tells_the_chaser_from_the_fleer():
    network = {"keeps_motion": True, "without": ["look", "reconstructive"]}
    task = {"frames": 5, "bystanders": 0, "missing": 0}
    model = MemoryPPO(
        "reconstructive", "reconmem/Chase-v0", env_kwargs=task, policy_kwargs=network, gae_lambda=0, **PICTURES
    )
    scores = evaluate(model.learn(16_000).policy, make_vec_env("reconmem/Chase-v0", 50, task), 100).scores
    assert min(scores["chased"], scores["fled"]) > 0.75  # knowing only the pair gives 0.5


@pytest.mark.parametrize(
    ("env_id", "target", "most_steps", "chance"),
    [
        ("popgym:popgym-RepeatPreviousMedium-v0", 0.9, 250_000, -0.5),  # the card of 32 steps ago
        ("popgym:popgym-AutoencodeEasy-v0", 0.9, 200_000, -0.5),  # 52 cards backwards
        ("two_hops:TwoHops-v0", 0.9, 200_000, 0.25),
    ],
)
def test_the_defaults_learn_a_task_that_needs_the_working_read(env_id, target, most_steps, chance, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "examples")
    assert score(trained_until(target, env_id, most_steps), env_id, lesions=["working"]) < chance + 0.25


def test_the_defaults_learn_to_answer_from_sentences(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "examples")
    model = trained_until(0.9, "whereabouts:Whereabouts-v0", 80_000)
    assert score(model, "Whereabouts-v0", 200, lesions=["working", "reconstructive"]) < 0.7


class Climb(gym.Env):
    """Only one action in 6 goes up a rung, another on each, and the rest do nothing. The top pays, if it is in time."""

    observation_space, action_space = spaces.Discrete(21), spaces.Discrete(6)

    def reset(self, seed=None, options=None):
        self.rung = self.time = 0
        return 0, {}

    def step(self, action):
        self.rung, self.time = self.rung + int(action == self.rung**2 % 6), self.time + 1
        return self.rung, float(self.rung == 20), self.rung == 20 or self.time == 30, False, {}


def test_novelty_leads_to_a_reward_that_random_play_never_finds():
    env = vectorised(*(Climb() for _ in range(64)))
    assert evaluate(MemoryPPO("mlp", env, seed=0).learn(20_000).policy, env, 1).mean_return == 1


def test_the_transformer_learns_a_fixed_delay():
    trained_until(0.9, "popgym:popgym-RepeatPreviousEasy-v0", 150_000, "transformer")


def test_a_bandit_needs_its_rewards_and_says_so_once_while_a_maze_does_not(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "examples")
    bandit, env = trained_until(0.6, "slot_machines:SlotMachines-v0", 100_000), make_vec_env("SlotMachines-v0", 64)
    bandit.learn(40_000, reset_num_timesteps=False)
    env.seed(0)
    assert evaluate_policy(bandit, RewardRelay(env, bandit), 64)[0] > 0.6
    with pytest.warns(UserWarning, match="pass reward= to predict") as warned:
        assert evaluate_policy(bandit, env, 64)[0] < 0.4
    assert len(warned) == 1

    maze = trained_until(0.99, "reconmem/TMaze-v0", 50_000, length=5)
    assert evaluate_policy(maze, make_vec_env("reconmem/TMaze-v0", 64, {"length": 5}), 64)[0] > 0.95
    assert not maze.withholding.matters


@pytest.mark.parametrize(("agent", "low", "high"), [("lstm", 0.95, 1), ("mlp", 0.35, 0.65)])
def test_the_lstm_remembers_a_recent_cue_and_the_mlp_cannot(agent, low, high):
    """With one action only until the choice, so that the last action cannot carry the cue."""
    env = vectorised(*(Mute(gym.make("reconmem/TMaze-v0", length=1)) for _ in range(64)))
    assert low <= evaluate(MemoryPPO(agent, env, **QUICK).learn(10_000).policy, env, 256).mean_return <= high


class Mute(gym.Wrapper):
    def action_masks(self):
        return [True, self.unwrapped._time == self.unwrapped.length + 1]


class Gauge(gym.Env):
    """Say which of two `readings` one value of an array shows. It shows 0 for the first `asleep` steps."""

    action_space = spaces.Discrete(2)

    def __init__(self, readings, asleep=0, spikes=0.0, shape=(2,)):
        self.readings, self.asleep, self.spikes, self.steps = readings, asleep, spikes, 0
        self.observation_space = spaces.Box(-np.inf, np.inf, shape)

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.answer, observation = self.np_random.integers(2), np.zeros(self.observation_space.shape, np.float32)
        observation[..., 0] = self.np_random.normal(2e6, 1e5)
        is_spike = self.np_random.random() < self.spikes
        observation.flat[1] = 9999 if is_spike else self.readings[self.answer] * (self.steps >= self.asleep)
        return observation, {}

    def step(self, action):
        self.steps += 1
        return np.zeros(self.observation_space.shape, np.float32), float(action == self.answer), True, False, {}


@pytest.mark.parametrize(
    "options",
    [
        {"readings": (-1, 1), "spikes": 0.001},
        {"readings": (1000, 1100), "asleep": 200},
        {"readings": (-0.01, 0.01), "asleep": 200},
        {"readings": (-0.01, 0.01), "shape": (5, 7)},
    ],
    ids=str,
)
def test_inputs_are_learned_whatever_their_scale_and_whenever_they_appear(options):
    env = vectorised(*(Gauge(**options) for _ in range(64)))
    assert evaluate(MemoryPPO("mlp", env, seed=0).learn(10_000).policy, env, 256).mean_return > 0.98


class Aim(gym.Env):
    """Repeat the observation, in other units."""

    observation_space, action_space = spaces.Box(-1, 1, (1,)), spaces.Box(100, 300, (1,))

    def __init__(self, pay):
        self.pay = pay

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.target = self.np_random.uniform(-1, 1, 1).astype(np.float32)
        return self.target, {}

    def step(self, action):
        return self.target, -self.pay * abs(action - 200 - 80 * self.target).item(), True, False, {}


@pytest.mark.parametrize("pay", [1e-5, 1e3])
def test_continuous_actions_are_learned_at_any_reward_scale(pay):
    env = vectorised(*(Aim(pay) for _ in range(64)))
    model = MemoryPPO("mlp", env, **QUICK).learn(40_000)
    assert evaluate(model.policy, env, 128).mean_return / pay > -8  # the best constant action is 40 off
