"""Pass rewards to `predict` on behalf of tools that do not."""

from typing import Any

from stable_baselines3.common.vec_env import VecEnv, VecEnvWrapper
from stable_baselines3.common.vec_env.base_vec_env import VecEnvStepReturn

from reconmem.agents.ppo import MemoryPPO


class RewardRelay(VecEnvWrapper):
    """Tells `model`'s next `predict` what `env` has just paid: `evaluate_policy(model, RewardRelay(env, model))`."""

    def __init__(self, env: VecEnv, model: MemoryPPO) -> None:
        super().__init__(env)
        self.model = model

    def reset(self) -> Any:
        self.model.relayed_reward = None
        return self.venv.reset()

    def step_wait(self) -> VecEnvStepReturn:
        observations, rewards, dones, infos = self.venv.step_wait()
        self.model.relayed_reward = rewards
        return observations, rewards, dones, infos
