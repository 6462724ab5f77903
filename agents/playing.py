"""The part of `MemoryPPO` that a trained agent is used through: acting, and the banks that it acts with."""

import warnings
from typing import Any

from numpy.typing import ArrayLike, NDArray

from reconmem.agents.checkpoints import banks
from reconmem.agents.policy import Assessment, MemoryPolicy, PolicyState
from reconmem.agents.settings.training import MAX_ENVS
from reconmem.agents.training.withholding import Withholding
from reconmem.archive import AnyPath, Tensors
from reconmem.errors import InputError, check_range


class Plays:
    policy: MemoryPolicy
    withholding: Withholding
    lasting_banks: Tensors  # a persistent agent's, as training has left them
    relayed_reward: ArrayLike | None = None  # for the next `predict`, from a `RewardRelay`
    _said_reward_matters = False

    def predict(
        self,
        observation: Any,
        state: PolicyState | None = None,
        episode_start: Any = None,
        deterministic: bool = False,
        reward: ArrayLike | None = None,
    ) -> tuple[NDArray[Any], PolicyState]:
        """Return the action and the next state. Pass the state back in: it is the agent's whole memory.

        `reward` is what the last action was paid. Most tasks can be played as well without it.
        """
        return self.policy.predict(observation, state, episode_start, deterministic, self._told(reward, state))

    def assess(
        self,
        observation: Any,
        state: PolicyState | None = None,
        episode_start: Any = None,
        deterministic: bool = False,
        reward: ArrayLike | None = None,
    ) -> Assessment:
        """`predict`, with the action's distribution, the value and the operations that ran."""
        return self.policy.assess(observation, state, episode_start, deterministic, self._told(reward, state))

    def _told(self, reward: ArrayLike | None, state: PolicyState | None) -> ArrayLike | None:
        relayed, self.relayed_reward = self.relayed_reward, None
        reward = relayed if reward is None and state is not None else reward
        if reward is None and state is not None and not self._said_reward_matters and self.withholding.matters:
            self._said_reward_matters = True
            warnings.warn(self.withholding.advice, stacklevel=3)
        return reward

    def save_banks(self, path: AnyPath, state: PolicyState | None = None) -> None:
        """Write the banks in a `state` from `predict` or, without one, those that a persistent agent trained with."""
        if state is None and not self.lasting_banks:
            raise InputError("there are no banks from training, since the agent is new or not persistent: pass a state")
        banks.BANKS.write(path, {}, self.lasting_banks if state is None else banks.extract(self.policy, state))

    def load_banks(self, path: AnyPath, n_envs: int | None = None) -> PolicyState:
        """A `state` for `predict` that holds the saved banks, for as many environments as were saved or `n_envs`."""
        if n_envs is not None:
            check_range("n_envs", n_envs, 1, MAX_ENVS, whole=True)
        _, tensors = banks.BANKS.read(path)
        with banks.BANKS.interpreting(path):
            return banks.filled(self.policy, n_envs or len(tensors["working/ages"]), tensors)
