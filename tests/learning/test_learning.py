"""Seeded training runs. Each task is out of reach without one operation, so each fails if that one is broken."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from toys import vectorised

from reconmem import MemoryPPO, make_vec_env
from reconmem.agents.evaluation import evaluate
from reconmem.envs.tasks import sprites
from reconmem.scripts import train
from reconmem.scripts.runs.config import preset

QUICK = {"seed": 0, "pretrain_steps": 1024, "pretrain_updates": 100, "gradient_window": 4, "batch_size": 256}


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


@pytest.mark.parametrize(("operation", "delay"), [("look", 0), ("reconstructive", 1)])
def test_a_key_finds_the_shape_at_a_place(operation, delay):
    env = vectorised(*(ShapeAtPlace(delay) for _ in range(64)))
    model = MemoryPPO("reconstructive", env, policy_kwargs={"sees_layout": False}, routine=[operation], **QUICK)
    model.learn(10_000)
    assert evaluate(model.policy, env, 256).mean_return > 0.9
    assert evaluate(model.policy, env, 256, lesions=[operation]).mean_return < 0.7


def test_working_memory_carries_a_cue_far_beyond_the_training_length_and_the_bank():
    settings = {"env_kwargs": {"length": 10}, "policy_kwargs": {"working_capacity": 8}, "routine": ["working"]}
    model = MemoryPPO("reconstructive", "reconmem/TMaze-v0", **settings, **QUICK).learn(15_000)
    long_maze = make_vec_env("reconmem/TMaze-v0", 64, {"length": 300})
    assert model.warmup.released
    assert evaluate(model.policy, long_maze, 64).mean_return > 0.95
    assert evaluate(model.policy, long_maze, 64, lesions=["working"]).mean_return < 0.7


def test_kept_motion_tells_the_chaser_from_the_fleer():
    network = {"keeps_motion": True, "working_capacity": 8, "reconstructive_capacity": 1}
    task = {"frames": 5, "bystanders": 0, "missing": 0}
    settings = {"env_kwargs": task, "policy_kwargs": network, "routine": ["working"], "gae_lambda": 0}
    model = MemoryPPO("reconstructive", "reconmem/Chase-v0", **settings, **QUICK).learn(12_000)
    scores = evaluate(model.policy, make_vec_env("reconmem/Chase-v0", 50, task), 100).scores
    assert min(scores["chased"], scores["fled"]) > 0.75  # knowing only the pair gives 0.5


def test_working_memory_reads_by_age():
    env_id = "popgym:popgym-RepeatPreviousEasy-v0"
    model = MemoryPPO("reconstructive", env_id, routine=["working"], **QUICK).learn(30_000)
    assert evaluate(model.policy, make_vec_env(env_id, 32), 32).mean_return > 0.9
    assert evaluate(model.policy, make_vec_env(env_id, 32), 32, lesions=["working"]).mean_return < 0.5


def test_a_read_finds_the_card_of_32_steps_ago():
    env_id = "popgym:popgym-RepeatPreviousMedium-v0"
    model = train.create(preset(env_id)).learn(60_000)
    assert evaluate(model.policy, make_vec_env(env_id, 32), 32).mean_return > 0.9


def test_following_reads_recite_52_cards_backwards():
    env_id = "popgym:popgym-AutoencodeEasy-v0"
    model, env = train.create(preset(env_id)), make_vec_env(env_id, 32)
    stages = (model.learn(30_000, reset_num_timesteps=False) for _ in range(20))  # take-off varies widely
    assert any(evaluate(stage.policy, env, 32).mean_return > 0.52 for stage in stages)


@pytest.mark.parametrize(("agent", "low", "high"), [("lstm", 0.95, 1), ("mlp", 0.35, 0.65)])
def test_the_lstm_remembers_a_recent_cue_and_the_mlp_cannot(agent, low, high):
    model = MemoryPPO(agent, "reconmem/TMaze-v0", env_kwargs={"length": 1}, **QUICK).learn(10_000)
    assert low <= evaluate(model.policy, make_vec_env("reconmem/TMaze-v0", 50, {"length": 1}), 200).mean_return <= high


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
