"""Tiny environments and models that the tests share."""

import copy
import itertools
from pathlib import Path
from unittest import mock

import av
import gymnasium as gym
import numpy as np
import torch
from gymnasium import spaces
from PIL import Image
from stable_baselines3.common.vec_env import DummyVecEnv
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from reconmem import MemoryPPO, make_env
from reconmem.agents.trees import tree_stack

ROOT = Path(__file__).parents[1]
AGENTS = ["reconstructive", "lstm", "mlp", "ntm", "ntm1", "gru", "transformer"]
TINY = {"n_envs": 2, "n_steps": 8, "gradient_window": 4, "n_epochs": 1, "pretrain_steps": 16, "pretrain_updates": 0}
TINY_NETWORK = {"width": 8}
TRACED = {"vector_features": 8, "working_capacity": 4, "reconstructive_capacity": 3}  # all four operations on a vector
TINY_OPTIONS = [text for name, value in (TINY | TINY_NETWORK).items() for text in (f"--{name}", str(value))]


def tiny(env, agent="reconstructive", policy_kwargs=None, **settings):
    return MemoryPPO(agent, env, policy_kwargs=TINY_NETWORK | (policy_kwargs or {}), **({"seed": 0} | TINY | settings))


def collected(model):
    """One more rollout, with no update after it, so that the model is still the one that collected it."""
    with mock.patch.object(model, "train"):
        return model.learn(1, reset_num_timesteps=False).rollout_buffer


def vectorised(*envs):
    return DummyVecEnv([lambda env=env: make_env(env) for env in envs])


def same_weights(first, second):
    return all(map(torch.equal, first.policy.state_dict().values(), second.policy.state_dict().values(), strict=True))


def play(model, env, steps=12, deterministic=True):
    """The actions that `model` takes in a single environment."""
    actions, state, start, reward = [], None, True, 0
    observation, _ = env.reset(seed=0)
    for _ in range(steps):
        action, state = model.predict(observation, state, [start], deterministic, reward)
        actions.append(action.tolist())
        observation, reward, terminated, truncated, _ = env.step(action)
        if start := terminated or truncated:
            observation, _ = env.reset()
    return actions


def situations(policy, elapsed):
    """Random observations of `Noise()`, for `elapsed` [time, batch]."""
    random, state, steps = np.random.default_rng(0), policy.initial_state(len(elapsed[0])), []
    for row in elapsed:
        batch = {"observation": random.uniform(-1, 1, (len(row), 3))}
        steps.append(policy.perceive(batch, np.array(row), random.normal(size=len(row)), state))
        state = state._replace(embedding=steps[-1].percept.embedding)
    return tree_stack(steps)


def episode(env, player, seed, options=None):
    """(observation, info, reward) for each step. The info gains the action that led to it."""
    observation, info = env.reset(seed=seed, options=options)
    steps, done = [(observation, info, 0)], False
    while not done:
        observation, reward, done, _, info = env.step(action := player(observation))
        steps.append((observation, {**info, "action": action}, reward))
    return steps


def total(steps):
    return sum(reward for _, _, reward in steps)


def events(folder):
    return EventAccumulator(str(folder), size_guidance={"scalars": 0}).Reload()


class Noise(gym.Env):
    """Random observations and rewards. It insists that every action is in its space."""

    def __init__(self, observation_space=None, action_space=None, length=5):
        self.observation_space = copy.deepcopy(
            spaces.Box(-1, 1, (3,)) if observation_space is None else observation_space
        )
        self.action_space = spaces.Discrete(3) if action_space is None else action_space
        self.length, self.actions = length, []

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        if seed is not None:
            self.observation_space.seed(seed)
        self.time = 0
        return self.observation_space.sample(), {}

    def step(self, action):
        assert self.action_space.contains(action), action
        self.actions.append(action)
        self.time += 1
        return self.observation_space.sample(), self.np_random.random(), self.time == self.length, False, {}


class Counter(gym.Env):
    """Observes 0, 1, 2, … and pays 1 a step."""

    observation_space = spaces.Box(0, 1e6, (1,))
    action_space = spaces.Discrete(2)

    def __init__(self, length=2, truncates=False):
        self.length, self.truncates = length, truncates

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.time += 1
        ends = self.time == self.length
        return np.float32([self.time]), 1.0, ends and not self.truncates, ends and self.truncates, {}


class Fails(Counter):
    """Gives a NaN on its step number `at`, counted once `armed`."""

    def __init__(self, part, at):
        super().__init__(length=10)
        self.part, self.at, self.armed, self.steps = part, at, False, itertools.count(1)

    def step(self, action):
        observation, reward, *rest = super().step(action)
        if self.armed and next(self.steps) == self.at:
            observation, reward = (
                (observation * np.nan, reward) if self.part == "observation" else (observation, np.nan)
            )
        return observation, reward, *rest


def painting(seed, size=32):
    """Pixels with broad patches of colour."""
    patches = np.random.default_rng(seed).integers(256, size=(4, 4, 3), dtype=np.uint8)
    return np.array(Image.fromarray(patches).resize((size, size)))


def write_video(name, seeds, prepare=lambda stream: None):
    """A painting for each second."""
    with av.open(name, "w") as container:
        stream = container.add_stream("libx264", rate=5, width=32, height=32, bit_rate=10**6)
        stream.cctx.gop_size = 5
        prepare(stream)
        frames = [av.VideoFrame.from_ndarray(painting(seed), format="rgb24") for seed in seeds for _ in range(5)]
        for frame in (*frames, None):
            container.mux(stream.encode(frame))
    return Path(name)


def paint_folder(folder, names):
    for seed, name in enumerate(names):
        Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(painting(seed)).save(Path(folder, name))
    return str(folder)


def brady_folder(categories):
    files = itertools.product(range(categories), (1, 2), (1, 2))
    return paint_folder("brady", [f"thing {category}/e{exemplar}_s{state}.png" for category, exemplar, state in files])
