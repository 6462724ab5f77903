"""Play the policy in the training environments, and keep what a replay needs."""

import time
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from numpy.typing import NDArray
from stable_baselines3.common.callbacks import BaseCallback

from reconmem.agents.networks import head
from reconmem.agents.networks.observations import Batch, check_finite
from reconmem.agents.policy import PolicyState
from reconmem.agents.training import reports
from reconmem.agents.training.bootstrap import Bootstrap
from reconmem.agents.training.losses import step_log_prob
from reconmem.agents.training.novelty import Novelty
from reconmem.agents.training.overtime import Overtime
from reconmem.agents.training.rollout import Rollout, Step
from reconmem.agents.training.withholding import WITHHELD_SHARE
from reconmem.envs.vector.gymnasium import IDLE
from reconmem.envs.wrappers.adapters import flatten_observation

if TYPE_CHECKING:
    from reconmem.agents.ppo import MemoryPPO

# Greedy play makes histories that sampling never does: where no action matters, it takes the same one every time.
# So some episodes begin greedily. Those steps are not trained on, and the rest learn what to do from there.
ROLLED_IN_SHARE = 0.15  # less while most steps have something to teach


class Collector:
    """The episodes that are under way, one in each copy of the environment."""

    def __init__(self, model: MemoryPPO, state: PolicyState) -> None:
        self.model, self.state = model, state
        self.elapsed = np.zeros(model.n_envs, np.int64)
        self.rewards = np.zeros(model.n_envs, np.float32)  # of the last step
        self.withheld = self._draw(WITHHELD_SHARE, model.n_envs)
        self.roll_ins = np.zeros(model.n_envs, np.int64)  # each episode's greedy steps
        self.overtime, self.novelty = Overtime(), Novelty(model.n_envs)
        self.stepping_seconds = 0.0

    def collect(
        self, rollout_buffer: Rollout, n_rollout_steps: int, callback: BaseCallback, records_reads: bool
    ) -> bool:
        """Fill `rollout_buffer`, unless stopped. Callbacks read this method's locals by Stable-Baselines3's names."""
        model, policy, env = self.model, self.model.policy, self.model.env
        assert env is not None
        bootstrap = Bootstrap(policy, n_rollout_steps, env.num_envs)
        self.state = self.state._replace(agent=policy.agent.trimmed(policy.agent.resized(self.state.agent)))
        observations = self._checked(flatten_observation(model._last_obs))

        for n_steps in range(n_rollout_steps):
            greedy = torch.from_numpy(self.elapsed < self.roll_ins).to(model.device)
            situation = policy.perceive(observations, self.elapsed, self._told(), self.state)
            rollout_buffer.begin_step(observations, self.state.agent)
            with reports.recording_reads(policy.agent, n_steps, rollout_buffer.reads if records_reads else None):
                decision, self.state = policy.decide(situation, self.state, head.sampled(model.generator, greedy))
            with torch.inference_mode():
                sampled = policy.actions.sample(decision.distribution, model.generator)
                sampled = policy.actions.mode(decision.distribution).where(greedy.unsqueeze(1), sampled)
                values, log_probs = decision.value, step_log_prob(policy, decision, sampled)
            self.state = policy.feed_back(sampled, self.state)
            actions = clipped_actions = policy.actions.to_env(sampled)

            began = time.monotonic()
            new_obs, rewards, dones, infos = env.step(actions)
            self.stepping_seconds += time.monotonic() - began
            model.num_timesteps += env.num_envs * model.workers.count
            observations = self._checked(flatten_observation(new_obs))  # before a callback can save
            self.rewards = self._checked({"reward": rewards})["reward"].copy()
            model._last_obs, model._last_episode_starts = new_obs, dones  # type: ignore[assignment]
            self._note_truncations(bootstrap, n_steps, infos, dones)
            timed_out = self._end_episodes(infos, dones)
            callback.update_locals(locals() | {"self": model})
            if not model.keeps_going(callback):
                return False

            reward = torch.tensor(rewards, dtype=torch.float32, device=model.device)
            flags = np.array([dones, timed_out, [IDLE not in info for info in infos]], bool)
            done, timed_out, is_real = torch.from_numpy(flags).to(model.device)
            rarity = self.novelty.note(observations, self.rewards, dones, model.num_timesteps).to(model.device)
            outcome = reward, done, timed_out, is_real & ~greedy, rarity
            thought = decision.thought.operations, decision.thought.slots, decision.thought.recalled
            rollout_buffer.end_step(Step(situation, *thought, sampled, log_probs, values, *outcome))

        bootstrap.add(n_rollout_steps, np.arange(env.num_envs), observations, self.elapsed, self._told(), self.state)
        rollout_buffer.close(bootstrap.finish())
        rollout_buffer.novelty = self.novelty.advantages(rollout_buffer.steps.rarity, rollout_buffer.steps.done)
        return True

    def _told(self) -> NDArray[Any]:
        return np.where(self.withheld, np.nan, self.rewards)

    def _draw(self, chance: float, count: int) -> NDArray[np.bool_]:
        return torch.rand(count, generator=self.model.generator).numpy() < chance

    def _draw_roll_ins(self, lengths: NDArray[np.int64]) -> NDArray[np.int64]:
        """Most cover nearly all of an episode that is as long as the last."""
        shares = torch.rand(len(lengths), generator=self.model.generator).numpy() ** 0.1
        chance = ROLLED_IN_SHARE * (1 - self.model.horizon.density * self.model.pace.stake)
        return (shares * lengths).astype(np.int64) * self._draw(chance, len(lengths))

    def _checked(self, batch: Batch, envs: list[int] | None = None) -> Batch:
        check_finite(batch, f"step {self.model.num_timesteps // (self.model.n_envs * self.model.workers.count)}", envs)
        return batch

    def _end_episodes(self, infos: list[dict[str, Any]], dones: NDArray[np.bool_]) -> NDArray[np.bool_]:
        """Returns which ran out of time. One that was only cut to put it out of step has no report, and did not."""
        self.elapsed, timed_out = self.elapsed + 1, np.zeros(len(dones), bool)
        if dones.any():
            ended = dones.nonzero()[0]
            self.model._update_info_buffer([infos[env] for env in ended], dones[ended])
            for env in ended:
                if "episode" in infos[env]:
                    total, timed_out[env] = float(infos[env]["episode"]["r"]), infos[env].get("TimeLimit.truncated")
                    self.model.withholding.add(total, self.withheld[env])
                    self.overtime.add(total, bool(timed_out[env]))
            self.withheld[ended] = self._draw(WITHHELD_SHARE, len(ended))
            self.roll_ins[ended], self.elapsed[ended] = self._draw_roll_ins(self.elapsed[ended]), 0
        return timed_out

    def _note_truncations(
        self, bootstrap: Bootstrap, time: int, infos: list[dict[str, Any]], dones: NDArray[np.bool_]
    ) -> None:
        cut = np.array([env for env in dones.nonzero()[0] if infos[env].get("TimeLimit.truncated")], np.intp)
        if len(cut) and self.model.settings.bootstrap_truncation:
            finals = [flatten_observation(infos[env]["terminal_observation"]) for env in cut]
            batch = self._checked(
                {name: np.stack([final[name] for final in finals]) for name in finals[0]}, cut.tolist()
            )
            bootstrap.add(time, cut, batch, self.elapsed[cut] + 1, self._told()[cut], self.state)
