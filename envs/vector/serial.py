"""Step copies of an environment one after another, with little overhead."""

import numpy as np
from stable_baselines3.common.vec_env import DummyVecEnv
from stable_baselines3.common.vec_env.base_vec_env import VecEnvStepReturn


class SerialVecEnv(DummyVecEnv):
    """`DummyVecEnv` with shallow copies of the infos. Its deep copies cost more than a simple environment's step."""

    def step_wait(self) -> VecEnvStepReturn:
        rewards, dones, infos = [], [], []
        for index, (env, action) in enumerate(zip(self.envs, self.actions, strict=True)):
            observation, reward, terminated, truncated, info = env.step(action)
            rewards.append(reward)
            dones.append(terminated or truncated)
            infos.append({**info, "TimeLimit.truncated": truncated and not terminated})
            if dones[-1]:
                infos[-1]["terminal_observation"] = observation
                observation, self.reset_infos[index] = env.reset()
            self._save_obs(index, observation)
        return self._obs_from_buf(), np.array(rewards, np.float32), np.array(dones, bool), infos
