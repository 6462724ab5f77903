"""`MemoryPPO`: one training loop for every agent, behind Stable-Baselines3's interface."""

import dataclasses
import itertools
import math
import time
from collections import defaultdict
from typing import Any, Self

import numpy as np
import torch
from gymnasium import spaces
from numpy.typing import NDArray
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm
from stable_baselines3.common.type_aliases import MaybeCallback
from stable_baselines3.common.utils import explained_variance, set_random_seed
from stable_baselines3.common.vec_env import VecEnv, unwrap_vec_normalize
from torch import Tensor

from reconmem.agents import checkpoint, head, reports
from reconmem.agents.base import OUTPUT, Agent, Chooser, State
from reconmem.agents.baselines import LstmAgent, MlpAgent
from reconmem.agents.objective import ppo_loss, step_log_prob
from reconmem.agents.observations import Batch, check_finite
from reconmem.agents.policy import MemoryPolicy
from reconmem.agents.pretraining import pretrain_encoder
from reconmem.agents.reconstructive import ReconstructiveAgent
from reconmem.agents.rollout import Rollout, Step
from reconmem.agents.settings import AgentSettings, PPOSettings, Schedule, check_range, from_mapping
from reconmem.agents.trees import tree_index
from reconmem.agents.warmup import Warmup
from reconmem.envs.adapters import flatten_observation, flatten_space
from reconmem.envs.factory import AnyEnv, as_vec_env
from reconmem.errors import unknown

AGENTS: dict[str, type[Agent]] = {"reconstructive": ReconstructiveAgent, "lstm": LstmAgent, "mlp": MlpAgent}
ROLLOUT_STEPS = 1024
PROBE_EVERY = 2  # rollouts
PICTURES_EVERY = 20
ADVANTAGE_FLOOR = 0.1  # of the deviation of returns; once a task is solved, what is left is noise
TRAINING_SEEDS = 2**30  # environments train on seeds that start below this; evaluation stays far above


class MemoryPPO(OnPolicyAlgorithm):
    """Proximal policy optimisation of an agent with memory.

    `policy` is an agent's name or an `Agent` subclass. `env` is an id, an environment or a vector environment.
    `policy_kwargs` are `AgentSettings`, and the other keyword arguments are `PPOSettings`; of those,
    `learning_rate` and `clip_range` may be functions of the progress that remains, from 1 to 0.
    """

    policy: MemoryPolicy  # type: ignore[assignment]
    rollout_buffer: Rollout  # type: ignore[assignment]

    def __init__(
        self,
        policy: str | type[Agent],
        env: AnyEnv | None,
        *,
        policy_kwargs: dict[str, Any] | None = None,
        seed: int | None = None,
        device: torch.device | str = "auto",
        tensorboard_log: str | None = None,
        stats_window_size: int = 100,
        verbose: int = 0,
        **settings: Any,
    ) -> None:
        if isinstance(policy, str) and policy not in AGENTS:
            raise unknown("agent", policy, AGENTS)
        if seed is not None:
            check_range("seed", seed, 0, 2**32 - 1, whole=True)
        self.agent_class = AGENTS[policy] if isinstance(policy, str) else policy
        self.schedules: dict[str, Schedule] = {
            name: settings.pop(name) for name in ("learning_rate", "clip_range") if callable(settings.get(name))
        }
        self.settings = from_mapping(PPOSettings, settings)
        self.agent_settings = from_mapping(AgentSettings, policy_kwargs or {})
        super().__init__(
            MemoryPolicy,  # type: ignore[arg-type]
            None,  # set below, because the base class would transpose pictures and refuse spaces that we can take
            learning_rate=self.schedules.get("learning_rate", self.settings.learning_rate),
            n_steps=0,
            gamma=self.settings.gamma,
            gae_lambda=self.settings.gae_lambda,
            ent_coef=self.settings.ent_coef,
            vf_coef=self.settings.vf_coef,
            max_grad_norm=self.settings.max_grad_norm,
            use_sde=False,
            sde_sample_freq=-1,
            stats_window_size=stats_window_size,
            tensorboard_log=tensorboard_log,
            policy_kwargs=policy_kwargs,
            verbose=verbose,
            seed=seed,
            device=device,
            _init_setup_model=False,
        )
        self.generator = torch.Generator()  # all of training's randomness, so that nothing else can disturb it
        self.generator.manual_seed(self.generator.seed() if seed is None else int(seed))
        self.rollout_buffer = Rollout(self.settings.gradient_window)
        self.pretrained = False
        self.reward_scale = 0.0  # the running mean of a step's absolute reward
        self.rollouts = 0
        self.time_limit: float | None = None
        if env is not None:
            if seed is not None:
                set_random_seed(int(seed))  # for environments that draw from the global generators
            vec_env = as_vec_env(env, self.settings.n_envs)
            self.observation_space = flatten_space(vec_env.observation_space)
            self.action_space = vec_env.action_space
            self._setup_model()
            self.set_env(vec_env)

    def _setup_model(self) -> None:
        self._setup_lr_schedule()
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(self._draw_seed())
            self.policy = MemoryPolicy(self.agent_class, self.observation_space, self.action_space, self.agent_settings)
        self.policy.to(self.device)
        budget, routine = self.policy.agent.max_operations, self.settings.routine
        if 0 < budget < len(routine):
            raise ValueError(f"the routine has {len(routine)} operations, but max_operations is {budget}")
        self.warmup = Warmup(released=not (budget and routine))
        trainable = [parameter for parameter in self.policy.parameters() if parameter.requires_grad]
        self.optimizer = torch.optim.Adam(trainable, eps=1e-7, fused=True)

    def set_env(self, env: AnyEnv, force_reset: bool = True) -> None:
        """Train on `env` from now on. It may have any number of copies."""
        env = as_vec_env(env, self.settings.n_envs)
        self.check_spaces(env)
        if force_reset or self.env is None or env.num_envs != self.n_envs:
            self._last_obs = None
        self.env, self.n_envs = env, env.num_envs
        self._vec_normalize_env = unwrap_vec_normalize(env)
        window = self.settings.gradient_window
        self.n_steps = self.settings.n_steps or window * math.ceil(ROLLOUT_STEPS / (window * self.n_envs))

    def check_spaces(self, env: VecEnv) -> None:
        for kind, given, own in (
            ("observation", flatten_space(env.observation_space), self.observation_space),
            ("action", env.action_space, self.action_space),
        ):
            if given != own:
                raise ValueError(f"the environment's {kind} space is {given}, but the agent's is {own}")

    def learn(
        self,
        total_timesteps: int,
        callback: MaybeCallback = None,
        log_interval: int = 1,
        tb_log_name: str = "MemoryPPO",
        reset_num_timesteps: bool = True,
        progress_bar: bool = False,
    ) -> Self:
        """Pre-train the encoder if that is still to do, then train for `total_timesteps` environment steps."""
        if self.env is None:
            raise ValueError("there is no environment to learn from: pass one to load() or set_env()")
        if reset_num_timesteps or self._last_obs is None:
            self.env.seed(self._draw_seed())
            self._state = self.policy.agent.initial_state(self.n_envs)
        if not self.pretrained:
            self.pretraining_losses = pretrain_encoder(self.policy, self.env, self.settings, self.generator, progress_bar or self.verbose > 0)
            self.pretrained = True
        super().learn(total_timesteps, callback, log_interval, tb_log_name, reset_num_timesteps, progress_bar)
        return self

    def collect_rollouts(self, env: VecEnv, callback: BaseCallback, rollout_buffer: Any, n_rollout_steps: int) -> bool:
        """Fill a new `Rollout`. Callbacks read this method's locals by Stable-Baselines3's names."""
        policy, released = self.policy, self.warmup.released
        self.rollout_buffer = rollout_buffer = Rollout(self.settings.gradient_window)
        reads: reports.TimedReads = []
        callback.on_rollout_start()

        for n_steps in range(n_rollout_steps):
            observations = flatten_observation(self._last_obs)
            check_finite(observations, f"step {self.num_timesteps // env.num_envs}")
            situation = policy.perceive(observations, self._last_episode_starts)
            rollout_buffer.begin_step(observations, self._state)
            with reports.recording_reads(policy.agent, n_steps, reads):
                decision, self._state = policy.decide(situation, self._state, self._chooser())
            with torch.no_grad():
                sampled = policy.actions.sample(decision.distribution, self.generator)
                values, log_probs = decision.value, step_log_prob(policy, decision, sampled, released)
            actions = clipped_actions = policy.actions.to_env(sampled)

            new_obs, rewards, dones, infos = env.step(actions)
            self.num_timesteps += env.num_envs
            check_finite({"reward": rewards}, f"step {self.num_timesteps // env.num_envs}")
            self._last_obs, self._last_episode_starts = new_obs, dones  # type: ignore[assignment]
            self._update_info_buffer(infos, dones)
            callback.update_locals(locals())
            if not callback.on_step():
                return False

            reward = torch.tensor(rewards, dtype=torch.float32, device=self.device)
            done = torch.tensor(dones, dtype=torch.bool, device=self.device)
            operations = decision.thought.operations
            rollout_buffer.end_step(
                Step(situation, operations, sampled, log_probs, values, reward, done, self._final_values(infos, dones))
            )

        self._finish(rollout_buffer, reads)
        callback.update_locals(locals())
        callback.on_rollout_end()
        return True

    def _chooser(self) -> Chooser:
        if self.warmup.released:
            return head.sampled(self.generator)
        ticks = self.policy.agent.max_operations
        return head.routine(self.settings.routine, self.n_envs, ticks, self.generator, self.device)

    def _final_values(self, infos: list[dict[str, Any]], dones: NDArray[np.bool_]) -> Tensor:
        values = torch.zeros(self.n_envs, device=self.device)
        cut = [int(env) for env in dones.nonzero()[0] if infos[env].get("TimeLimit.truncated")]
        if cut and self.settings.bootstrap_truncation:
            finals = [flatten_observation(infos[env]["terminal_observation"]) for env in cut]
            batch = {name: np.stack([final[name] for final in finals]) for name in finals[0]}
            values[cut] = self._peek_values(batch, np.zeros(len(cut), bool), cut)
        return values

    def _peek_values(self, observations: Batch, starts: NDArray[np.bool_], envs: list[int]) -> Tensor:
        """The critic's view of observations that are not acted on. It runs on a copy, and writes to no live bank."""
        check_finite(observations, f"step {self.num_timesteps // self.n_envs}", envs)
        situation = self.policy.perceive(observations, starts)
        return self.policy.decide(situation, tree_index(self._state, envs), head.output_only)[0].value

    def _finish(self, rollout: Rollout, reads: reports.TimedReads) -> None:
        """Charge for operations, estimate advantages and report."""
        rollout.close()
        self.rollouts += 1
        self.reward_scale += max(1 / self.rollouts, 0.02) * (rollout.steps.reward.abs().mean().item() - self.reward_scale)
        price = self.settings.operation_cost * self.reward_scale * self.warmup.released
        costs = price * (rollout.steps.operations != OUTPUT).sum(-1)
        last_values = self._peek_values(
            flatten_observation(self._last_obs), self._last_episode_starts, list(range(self.n_envs))
        )
        rollout.estimate_advantages(costs, last_values, self.gamma, self.gae_lambda)

        reports.record_memory_use(self.logger, rollout, reads)
        if self.rollouts % PICTURES_EVERY == 1:
            reports.record_pictures(self.logger, self.policy, rollout, reads)
        if self.policy.agent.max_operations:
            self.logger.record("head/released", float(self.warmup.released))
            self.logger.record("head/operation_cost", price)

    def train(self) -> None:
        """Update the policy on the last rollout, and release the head when it is time."""
        rollout, settings, released = self.rollout_buffer, self.settings, self.warmup.released
        if not released and self.rollouts % PROBE_EVERY == 0:
            self.warmup.probe(self.policy, rollout)
            self.logger.record("head/read_usefulness", self.warmup.usefulness)

        learning_rate, clip_range = self._scheduled("learning_rate"), self._scheduled("clip_range")
        self.optimizer.param_groups[0]["lr"] = learning_rate
        self.policy.critic.rescale(rollout.returns)
        if settings.normalize_advantage:
            rollout.standardise_advantages(floor=ADVANTAGE_FLOOR * self.policy.critic.deviation)

        history = defaultdict(list)
        epochs = (rollout.minibatches(settings.batch_size, self.generator) for _ in range(settings.n_epochs))
        for batch in itertools.chain.from_iterable(epochs):
            loss, parts = ppo_loss(self.policy, batch, settings, clip_range, released)
            for name, part in parts.items():
                history[name].append(part)
            if settings.target_kl is not None and parts["approx_kl"] > 1.5 * settings.target_kl:
                break
            self.optimizer.zero_grad()
            loss.backward()
            if not torch.nn.utils.clip_grad_norm_(self.policy.parameters(), self.max_grad_norm).isfinite():
                raise FloatingPointError(f"the gradient is not finite at step {self.num_timesteps:,}")
            self.optimizer.step()
            self._n_updates += 1

        overdue = 1 - self._current_progress_remaining >= settings.max_warmup
        self.warmup.released = released or overdue or self.warmup.usefulness >= settings.release_usefulness
        for name, values in history.items():
            self.logger.record(f"train/{name}", float(np.mean(values)))
        values, returns = rollout.steps.value.cpu().numpy().ravel(), rollout.returns.cpu().numpy().ravel()
        self.logger.record("train/explained_variance", explained_variance(values, returns))
        self.logger.record("train/learning_rate", learning_rate)
        self.logger.record("train/clip_range", clip_range)
        self.logger.record("train/n_updates", self._n_updates, exclude="tensorboard")

    def _scheduled(self, name: str) -> float:
        remaining = max(self._current_progress_remaining, 0.0)
        if name in self.schedules:
            value = float(self.schedules[name](remaining))
            check_range(f"the scheduled {name}", value, 0, 1)
            return value
        annealed = name == "learning_rate" and self.settings.anneal
        return getattr(self.settings, name) * (min(1.0, 0.1 + 1.8 * remaining) if annealed else 1.0)

    def predict(
        self, observation: Any, state: State | None = None, episode_start: Any = None, deterministic: bool = False
    ) -> tuple[NDArray[Any], State]:
        """Return the action and the next state. Pass the state back in: it is the agent's whole memory."""
        return self.policy.predict(observation, state, episode_start, deterministic)

    def _draw_seed(self) -> int:
        return int(torch.randint(TRAINING_SEEDS, (), generator=self.generator))
