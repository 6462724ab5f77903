"""Step copies of an environment one after another, with little overhead."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from typing import Any

import gymnasium as gym
import numpy as np
from stable_baselines3.common.vec_env import DummyVecEnv
from stable_baselines3.common.vec_env.base_vec_env import VecEnvStepReturn
from stable_baselines3.common.vec_env.util import dict_to_obs


class SerialVecEnv(DummyVecEnv):
    """`DummyVecEnv` with shallow copies of the infos. Its deep copies cost more than a simple environment's step.

    An environment may reuse its observation's arrays. If a copy cannot be made, the earlier ones are closed.
    """

    def __init__(self, env_fns: Sequence[Callable[[], gym.Env[Any, Any]]]) -> None:
        with ExitStack() as made:
            super().__init__([lambda make=make: made.enter_context(closing(make())) for make in env_fns])  # type: ignore[misc]
            made.pop_all()

    def step_wait(self) -> VecEnvStepReturn:
        rewards, dones, infos = [], np.zeros(self.num_envs, bool), []
        buffers: Any = self.buf_obs
        whole, parts = buffers.get(None), list(buffers.items())
        for index, (env, action) in enumerate(zip(self.envs, self.actions, strict=True)):
            observation, reward, terminated, truncated, info = env.step(action)
            if whole is None:
                for name, buffer in parts:
                    buffer[index] = observation[name]
            else:
                whole[index] = observation
            info = {**info, "TimeLimit.truncated": truncated and not terminated}
            if terminated or truncated:
                dones[index], info["terminal_observation"] = True, self._copy_of(index)
                observation, self.reset_infos[index] = env.reset()
                self._save_obs(index, observation)
            rewards.append(reward)
            infos.append(info)
        return self._copy_of(slice(None)), np.array(rewards, np.float32), dones, infos

    def _copy_of(self, rows: int | slice) -> Any:
        return dict_to_obs(self.observation_space, {name: part[rows].copy() for name, part in self.buf_obs.items()})
