"""Show the peer an environment as our own agents see it."""

import math
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from numpy.typing import NDArray
from stable_baselines3.common.vec_env import VecEnv, VecEnvWrapper
from stable_baselines3.common.vec_env.base_vec_env import VecEnvStepReturn
from torch import Tensor

from reconmem.agents.networks.actions import Choices, actions_for
from reconmem.agents.networks.observations import Batch, ObservationReader
from reconmem.envs.wrappers.adapters import flatten_observation
from reconmem.memory.encoders.raw import RawBranch

FIT_SAMPLES = 2048
WIDEST_ACTION = 1e6  # Stable-Baselines3 takes no infinite bound
FINAL = "terminal_observation"
Rows = slice | list[int]  # of the environment's copies


class Inputs(VecEnvWrapper):
    """Pictures channels first with a peak of 1, and then one vector of the rest, with its categories one-hot."""

    def __init__(self, env: VecEnv, extra_features: int = 0) -> None:
        self.reader = reader = ObservationReader(env.observation_space, "auto")
        self.peaks = [_peak(part.space) for part in reader.spatial]
        features = sum(map(math.prod, reader.shapes[len(self.peaks) :])) + extra_features
        shapes = [*reader.shapes[: len(self.peaks)], *[(features,)] * bool(features)]
        boxes = [(str(index), spaces.Box(-np.inf, np.inf, shape)) for index, shape in enumerate(shapes)]
        super().__init__(env, spaces.Dict(boxes) if self.peaks else boxes[0][1])

    def for_scoring(self, env: VecEnv) -> Inputs:
        """The same view of another `env`."""
        return Inputs(env)

    def reset(self) -> Any:
        starts = np.ones(self.num_envs, bool)
        return self._read(flatten_observation(self.venv.reset()), np.zeros(self.num_envs, np.float32), starts)

    def step_wait(self) -> VecEnvStepReturn:
        observations, rewards, dones, infos = self.venv.step_wait()
        cut = [row for row in dones.nonzero()[0].tolist() if infos[row].get("TimeLimit.truncated")]
        if cut:  # the peer values an episode's last observation only then
            finals = [flatten_observation(infos[row][FINAL]) for row in cut]
            batch = {name: np.stack([final[name] for final in finals]) for name in finals[0]}
            shown = self._read(batch, rewards[cut], np.zeros(len(cut), bool), cut)
            for index, row in enumerate(cut):
                infos[row][FINAL] = {name: part[index] for name, part in shown.items()} if self.peaks else shown[index]
        return self._read(flatten_observation(observations), rewards, dones), rewards, dones, infos

    def _read(self, batch: Batch, rewards: NDArray[Any], starts: NDArray[np.bool_], rows: Rows = np.s_[:]) -> Any:
        inputs = self.reader.inputs(batch)
        parts = [picture / peak for picture, peak in zip(inputs, self.peaks, strict=False)]
        parts += self._vector([part.flatten(1) for part in inputs[len(parts) :]], rewards, starts, rows)
        return {str(index): part.numpy() for index, part in enumerate(parts)} if self.peaks else parts[0].numpy()

    def _vector(
        self, parts: list[Tensor], rewards: NDArray[Any], starts: NDArray[np.bool_], rows: Rows
    ) -> list[Tensor]:
        return [torch.cat(parts, 1)] if parts else []


class Transitions(Inputs):
    """The vector ends with the last action, its reward and a first-step flag, and its quantities are scaled.

    Choices count from 0, and a bounded `Box` of actions runs from −1 to 1. Given `scales` stay as they are.
    """

    def __init__(self, env: VecEnv, scales: RawBranch | None = None) -> None:
        self.actions = actions = actions_for(env.action_space).requires_grad_(False)
        super().__init__(env, extra_features=actions.size + 2)
        if isinstance(actions, Choices):
            self.action_space = spaces.MultiDiscrete(actions.exists.sum(1).numpy())
        else:
            bounds = np.where(actions.get_buffer("bounded"), 1, WIDEST_ACTION).astype(np.float32)
            self.action_space = spaces.Box(-bounds, bounds)
        parts = (*self.reader.sentences, *self.reader.flat)
        quantities = [part.kind == "vector" for part in parts for _ in range(math.prod(part.shape))]
        self.scales = scales or RawBranch([*quantities, *[False] * actions.size, True, False])
        self.samples: list[Tensor] | None = None if scales else []
        self.taken = torch.zeros(self.num_envs, actions.size)

    def for_scoring(self, env: VecEnv) -> Transitions:
        return Transitions(env, self.scales)

    def step_async(self, actions: NDArray[Any]) -> None:
        self.taken = self.actions.features(chosen := torch.as_tensor(actions))
        self.venv.step_async(self.actions.to_env(chosen))

    def _vector(
        self, parts: list[Tensor], rewards: NDArray[Any], starts: NDArray[np.bool_], rows: Rows
    ) -> list[Tensor]:
        paid, first = torch.as_tensor(rewards).float().unsqueeze(1), torch.as_tensor(starts).unsqueeze(1)
        vector = torch.cat([*parts, self.taken[rows] * ~first, paid * ~first, first], 1)
        if self.samples is not None:
            self.samples.append(vector)
            if len(self.samples) * self.num_envs >= FIT_SAMPLES:
                self.scales.fit_input(torch.cat(self.samples))
                self.samples.clear()
        return [self.scales.normalise(vector)]


def _peak(space: spaces.Space[Any]) -> float:
    peak = float(space.high.max()) if isinstance(space, spaces.Box) else 1
    return peak if 0 < peak < math.inf else 1
