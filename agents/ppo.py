"""`MemoryPPO`: one training loop for every agent, behind Stable-Baselines3's interface."""

import dataclasses
import itertools
import math
import os
import time
from collections import defaultdict
from collections.abc import Mapping
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm
from stable_baselines3.common.type_aliases import MaybeCallback
from stable_baselines3.common.utils import explained_variance, set_random_seed
from stable_baselines3.common.vec_env import VecEnv, unwrap_vec_normalize
from torch import Tensor

from reconmem.agents.checkpoints import banks, normalisation, snapshot
from reconmem.agents.checkpoints.snapshot import CHECKPOINT
from reconmem.agents.checkpoints.spaces import build_space
from reconmem.agents.models.base import OUTPUT, Agent, Chooser, State
from reconmem.agents.models.baselines import LstmAgent, MlpAgent
from reconmem.agents.models.ntm import Ntm1Agent, NtmAgent
from reconmem.agents.models.reconstructive import ReconstructiveAgent
from reconmem.agents.networks import head
from reconmem.agents.networks.encoders import give_weights, pretrain_encoder, train_encoder_further
from reconmem.agents.networks.observations import Batch, check_finite, check_spaces
from reconmem.agents.policy import MemoryPolicy
from reconmem.agents.settings import MAX_ENVS, AgentSettings, PPOSettings, Schedule, from_keywords
from reconmem.agents.training import reports
from reconmem.agents.training.footprint import check_footprint, find_device, fits_easily
from reconmem.agents.training.losses import ppo_loss, step_log_prob
from reconmem.agents.training.optimizer import MuonAdam
from reconmem.agents.training.rollout import Rollout, Step
from reconmem.agents.training.warmup import Warmup
from reconmem.agents.trees import tree_index
from reconmem.archive import AnyPath, Tensors
from reconmem.envs.factory import AnyEnv, as_vec_env
from reconmem.envs.vector.attributes import check_mask_is_observed
from reconmem.envs.vector.gymnasium import IDLE
from reconmem.envs.wrappers.adapters import flatten_observation, flatten_space
from reconmem.errors import InputError, check_range, unknown

AGENTS: dict[str, type[Agent]] = {
    "reconstructive": ReconstructiveAgent,
    "lstm": LstmAgent,
    "mlp": MlpAgent,
    "ntm": NtmAgent,
    "ntm1": Ntm1Agent,
}
SCHEDULABLE = ("learning_rate", "clip_range", "clip_range_vf")
PROBE_EVERY = 2  # rollouts
PICTURES_EVERY = 20
ADVANTAGE_FLOOR = 0.1  # of the deviation of returns; once a task is solved, what is left is noise
TRAINING_SEEDS = 2**30  # environments train on seeds that start below this; evaluation stays far above


class SettingAttribute:
    """Makes `model.ent_coef = 0.01` change the setting, as it does in Stable-Baselines3."""

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __get__(self, model: "MemoryPPO | None", owner: type) -> Any:
        return self if model is None else model.schedules.get(self.name, getattr(model.resolved_settings(), self.name))

    def __set__(self, model: "MemoryPPO", value: Any) -> None:
        if callable(value) and self.name in SCHEDULABLE:
            model.schedules[self.name] = value
        else:
            model.settings = dataclasses.replace(model.settings, **{self.name: value})
            model.schedules.pop(self.name, None)
        model.missing_schedules.discard(self.name)


class MemoryPPO(OnPolicyAlgorithm):
    """Proximal policy optimisation of an agent with memory.

    `policy` is an agent's name or an `Agent` subclass. `env` is an id, an environment or a vector environment.
    `policy_kwargs` are `AgentSettings`, and the other keyword arguments are `PPOSettings`; of those,
    `learning_rate`, `clip_range` and `clip_range_vf` may be functions of the progress that remains, from 1 to 0.
    """

    policy: MemoryPolicy  # type: ignore[assignment]
    rollout_buffer: Rollout  # type: ignore[assignment]
    learning_rate: Any = SettingAttribute()
    clip_range: Any = SettingAttribute()
    clip_range_vf: Any = SettingAttribute()
    gamma: Any = SettingAttribute()
    gae_lambda: Any = SettingAttribute()
    ent_coef: Any = SettingAttribute()
    vf_coef: Any = SettingAttribute()
    max_grad_norm: Any = SettingAttribute()
    batch_size: Any = SettingAttribute()
    n_epochs: Any = SettingAttribute()
    target_kl: Any = SettingAttribute()

    def __init__(
        self,
        policy: str | type[Agent],
        env: AnyEnv | None,
        *,
        env_kwargs: Mapping[str, Any] | None = None,
        policy_kwargs: dict[str, Any] | None = None,
        seed: int | None = None,
        device: torch.device | str = "auto",
        tensorboard_log: AnyPath | None = None,
        stats_window_size: int = 100,
        verbose: int = 0,
        **settings: Any,
    ) -> None:
        if isinstance(policy, str) and policy.endswith("Policy"):
            raise InputError(f"in place of {policy!r}, name an agent: {', '.join(AGENTS)}. Each takes any observation")
        if isinstance(policy, str) and policy not in AGENTS:
            raise unknown("agent", policy, AGENTS)
        if seed is not None:
            check_range("seed", seed, 0, 2**32 - 1, whole=True)
        self.agent_class = AGENTS[policy] if isinstance(policy, str) else policy
        self.agent_name = next((name for name, known in AGENTS.items() if known is self.agent_class), None)
        self.schedules: dict[str, Schedule] = {
            name: settings.pop(name) for name in SCHEDULABLE if callable(settings.get(name))
        }
        self.missing_schedules: set[str] = set()  # those that a loaded model trained with, and has not been given again
        self.settings = from_keywords(PPOSettings, settings)
        self.agent_settings = from_keywords(AgentSettings, policy_kwargs or {})
        super().__init__(
            MemoryPolicy,  # type: ignore[arg-type]
            # Set below, because the base class would transpose pictures and refuse spaces that we can take.
            None,  # type: ignore[arg-type]
            learning_rate=self.schedules.get("learning_rate", self.settings.learning_rate),
            n_steps=0,
            gamma=self.settings.gamma,  # type: ignore[arg-type]
            gae_lambda=self.settings.gae_lambda,  # type: ignore[arg-type]
            ent_coef=self.settings.ent_coef,  # type: ignore[arg-type]
            vf_coef=self.settings.vf_coef,
            max_grad_norm=self.settings.max_grad_norm,
            use_sde=False,
            sde_sample_freq=-1,
            stats_window_size=stats_window_size,
            tensorboard_log=None if tensorboard_log is None else os.fspath(tensorboard_log),
            policy_kwargs=policy_kwargs,
            verbose=verbose,
            seed=seed,
            device=find_device(device),
            _init_setup_model=False,
        )
        self.generator = torch.Generator()  # all of training's randomness, so that nothing else can disturb it
        self.generator.manual_seed(self.generator.seed() if seed is None else int(seed))
        self.rollout_buffer = Rollout(self.settings.gradient_window)
        self.reward_scale = 0.0  # the running mean of a step's absolute reward
        self.rollouts = 0
        self.longest_episode = 1  # finished or not
        self.seconds = 0.0  # spent in `learn`
        self.lasting_banks: Tensors = {}  # a persistent agent's, as training has left them
        if env is not None:
            if seed is not None:
                set_random_seed(int(seed))  # for environments that draw from the global generators
            vec_env = as_vec_env(env, self.settings.n_envs, env_kwargs)
            self.observation_space = flatten_space(vec_env.observation_space)
            self.action_space = vec_env.action_space
            self.set_env(vec_env)
            self._setup_model()
            give_weights(self.policy.agent.encoder, self.policy_kwargs.get("encoder", ""), self.agent_settings.weights)

    def _build_policy(self) -> MemoryPolicy:
        return MemoryPolicy(self.agent_class, self.observation_space, self.action_space, self.agent_settings)

    def _setup_model(self) -> None:
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(self._draw_seed())
            self.policy = self._build_policy().to(self.device)
        budget, routine = self.policy.agent.max_operations, self.settings.routine
        if 0 < budget < len(routine):
            raise InputError(f"the routine has {len(routine)} operations, but max_operations is {budget}")
        self.warmup = Warmup(released=not (budget and routine))
        self.policy.optimizer = MuonAdam(self.policy.named_parameters(), self.settings.muon)
        self._setup_lr_schedule()

    def set_env(self, env: AnyEnv, force_reset: bool = True) -> None:
        """Train on `env` from now on. It may have any number of copies, and it inherits any normalisation."""
        env = as_vec_env(env, self.settings.n_envs)
        normaliser = self._vec_normalize_env
        if normaliser and (normaliser.venv is None or not unwrap_vec_normalize(env)):
            env = normalisation.normalised(env, normaliser)
        check_spaces(env, self.observation_space, self.action_space)
        n_steps = self.settings.rollout_length(env.num_envs, 1)
        check_footprint(self._build_policy, self.settings, env.num_envs, n_steps, self.device)
        if force_reset or self.env is None or env.num_envs != self.n_envs:
            self._last_obs = None
        self.env, self.n_envs, self.n_steps = env, env.num_envs, n_steps
        self._vec_normalize_env = unwrap_vec_normalize(env)
        self._lengthen_rollouts()

    def _lengthen_rollouts(self) -> None:
        wanted = self.settings.rollout_length(self.n_envs, self.longest_episode)
        if wanted > self.n_steps and fits_easily(self._build_policy, self.settings, self.n_envs, wanted, self.device):
            self.n_steps = wanted

    def learn(
        self,
        total_timesteps: int,
        callback: MaybeCallback = None,
        log_interval: int = 1,
        tb_log_name: str = "MemoryPPO",
        reset_num_timesteps: bool = True,
        progress_bar: bool = False,
        minutes: float | None = None,
    ) -> Self:
        """Pre-train the encoder if that is still to do, then train for `total_timesteps` environment steps.

        With `minutes`, stop sooner if the time is up; schedules then follow whichever limit is nearer.
        """
        if self.env is None:
            raise InputError("there is no environment to learn from: pass one to load() or set_env()")
        if minutes is not None:
            check_range("minutes", minutes, 1e-9)
        if self.missing_schedules:
            names = " and ".join(sorted(self.missing_schedules))
            raise InputError(f"the checkpoint trained with a schedule, which is code: pass {names} to load() again")
        if reset_num_timesteps:
            self.seconds = 0.0
        self._began = time.monotonic() - self.seconds
        self._time_limit = math.inf if minutes is None else self.seconds + 60 * minutes
        if reset_num_timesteps or self._last_obs is None:
            self._last_obs = None
            if not self.policy.agent.encoder.pretrained:
                self.env.seed(self._draw_seed())
                pretrain_encoder(self.policy, self.env, self.settings, self.generator, progress_bar or self.verbose > 0)
            self.env.seed(self._draw_seed())
            self._state = self.policy.agent.initial_state(self.n_envs)
            if self.lasting_banks:
                banks.fill(self._state, self.lasting_banks)
            if self.agent_settings.persistent:  # banks are written in place, so these stay up to date
                self.lasting_banks = banks.extract(self._state)
            self._elapsed = np.zeros(self.n_envs, np.int64)
        self._stepping, self._training_since = 0.0, time.monotonic()
        super().learn(total_timesteps, callback, log_interval, tb_log_name, reset_num_timesteps, progress_bar)
        return self

    def _update_current_progress_remaining(self, num_timesteps: int, total_timesteps: int) -> None:
        progress = max(num_timesteps / total_timesteps, self.seconds / self._time_limit)
        self._current_progress_remaining = max(0, 1 - progress)

    def collect_rollouts(self, env: VecEnv, callback: BaseCallback, rollout_buffer: Any, n_rollout_steps: int) -> bool:
        """Fill a new `Rollout`. Callbacks read this method's locals by Stable-Baselines3's names."""
        policy, released = self.policy, self.warmup.released
        self.rollout_buffer = rollout_buffer = Rollout(self.settings.gradient_window)
        reads: reports.TimedReads = []
        check_finite(flatten_observation(self._last_obs), f"step {self.num_timesteps // env.num_envs}")
        check_mask_is_observed(env)
        callback.on_rollout_start()

        for n_steps in range(n_rollout_steps):
            observations = flatten_observation(self._last_obs)
            situation = policy.perceive(observations, self._elapsed)
            rollout_buffer.begin_step(observations, self._state)
            with reports.recording_reads(policy.agent, n_steps, reads):
                decision, self._state = policy.decide(situation, self._state, self._chooser())
            with torch.no_grad():
                sampled = policy.actions.sample(decision.distribution, self.generator)
                values, log_probs = decision.value, step_log_prob(policy, decision, sampled, released)
                self._state = policy.feed_back(sampled, self._state)
            actions = clipped_actions = policy.actions.to_env(sampled)

            stepping_since = time.monotonic()
            new_obs, rewards, dones, infos = env.step(actions)
            self._stepping += time.monotonic() - stepping_since
            self.num_timesteps += env.num_envs
            for outcome in (flatten_observation(new_obs), {"reward": rewards}):  # before a callback can save
                check_finite(outcome, f"step {self.num_timesteps // env.num_envs}")
            self._last_obs, self._last_episode_starts = new_obs, dones  # type: ignore[assignment]
            final_values = self._final_values(infos, dones)
            self._elapsed = np.where(dones, 0, self._elapsed + 1)
            self._update_info_buffer(infos, dones)
            callback.update_locals(locals())
            self.seconds = time.monotonic() - self._began
            if not callback.on_step() or self.seconds >= self._time_limit:
                return False

            reward = torch.tensor(rewards, dtype=torch.float32, device=self.device)
            done = torch.tensor(dones, dtype=torch.bool, device=self.device)
            real = torch.tensor([IDLE not in info for info in infos], device=self.device)
            operations = decision.thought.operations
            rollout_buffer.end_step(
                Step(situation, operations, sampled, log_probs, values, reward, done, final_values, real)
            )

        self._finish(rollout_buffer, reads)
        callback.update_locals(locals())
        callback.on_rollout_end()
        return True

    def _chooser(self) -> Chooser:
        if self.warmup.released:
            return head.sampled(self.generator)
        settings, ticks = self.settings, self.policy.agent.max_operations
        return head.routine(settings.routine, settings.skip_rate, self.n_envs, ticks, self.generator, self.device)

    def _final_values(self, infos: list[dict[str, Any]], dones: NDArray[np.bool_]) -> Tensor:
        values = torch.zeros(self.n_envs, device=self.device)
        cut = [int(env) for env in dones.nonzero()[0] if infos[env].get("TimeLimit.truncated")]
        if cut and self.settings.bootstrap_truncation:
            finals = [flatten_observation(infos[env]["terminal_observation"]) for env in cut]
            batch = {name: np.stack([final[name] for final in finals]) for name in finals[0]}
            values[cut] = self._peek_values(batch, self._elapsed[cut] + 1, cut)
        return values

    def _peek_values(self, observations: Batch, elapsed: NDArray[np.int64], envs: list[int]) -> Tensor:
        """The critic's view of observations that are not acted on. It runs on a copy, and writes to no live bank."""
        check_finite(observations, f"step {self.num_timesteps // self.n_envs}", envs)
        situation = self.policy.perceive(observations, elapsed)
        return self.policy.decide(situation, tree_index(self._state, envs), head.output_only)[0].value

    def _finish(self, rollout: Rollout, reads: reports.TimedReads) -> None:
        """Charge for operations, estimate advantages and report."""
        rollout.close()
        self.rollouts += 1
        mean_reward = rollout.steps.reward.abs().mean().item()
        self.reward_scale += max(1 / self.rollouts, 0.02) * (mean_reward - self.reward_scale)
        price = self.settings.operation_cost * self.reward_scale * self.warmup.released
        costs = price * (rollout.steps.operations != OUTPUT).sum(-1)
        last_values = self._peek_values(flatten_observation(self._last_obs), self._elapsed, list(range(self.n_envs)))
        self.longest_episode = max(self.longest_episode, int(rollout.steps.situation.elapsed.max()) + 1)
        rollout.estimate_advantages(costs, last_values, self.gamma, self.gae_lambda)

        self.logger.record("time/environment_share", self._stepping / (time.monotonic() - self._training_since))
        reports.record_memory_use(self.logger, rollout, reads)
        if self.rollouts % PICTURES_EVERY == 1:
            reports.record_pictures(self.logger, self.policy, rollout, reads)
        if self.policy.agent.max_operations:
            self.logger.record("head/released", float(self.warmup.released))
            self.logger.record("head/operation_cost", price)

    def train(self) -> None:
        """Update the policy on the last rollout, and release the head when it is time."""
        rollout, settings, released = self.rollout_buffer, self._scheduled_settings(), self.warmup.released
        if not rollout.steps.real.any():
            return
        if not released and self.rollouts % PROBE_EVERY == 0:
            self.warmup.probe(self.policy, rollout)
            self.logger.record("head/read_usefulness", self.warmup.usefulness)

        optimizer = self.policy.optimizer
        optimizer.param_groups[0]["lr"] = settings.learning_rate
        self.policy.critic.rescale(rollout.returns[rollout.steps.real])
        if settings.normalize_advantage:
            rollout.standardise_advantages(floor=ADVANTAGE_FLOOR * self.policy.critic.deviation)

        history = defaultdict(list)
        epochs = (rollout.minibatches(settings.batch_size, self.generator) for _ in range(settings.n_epochs))
        for batch in itertools.chain.from_iterable(epochs):
            loss, parts = ppo_loss(self.policy, batch, settings, released)
            for name, part in parts.items():
                history[name].append(part)
            if settings.target_kl is not None and parts["approx_kl"] > 1.5 * settings.target_kl:
                break
            optimizer.zero_grad()
            loss.backward()
            norm = torch.nn.utils.clip_grad_norm_(
                optimizer.param_groups[0]["params"], settings.max_grad_norm, foreach=True
            )
            if not norm.isfinite():
                raise FloatingPointError(f"the gradient is not finite at step {self.num_timesteps:,}")
            optimizer.step()
            self._n_updates += 1

        if settings.encoder_updates:
            losses = train_encoder_further(self.policy, rollout.observations, settings.encoder_updates, self.generator)
            history.update({f"encoder_{name}_loss": [loss] for name, loss in losses.items()})
        self.warmup.consider_release(settings, self.num_timesteps)
        self._lengthen_rollouts()
        for name, parts_seen in history.items():
            self.logger.record(f"train/{name}", float(np.mean(parts_seen)))
        values, returns = rollout.steps.value.cpu().numpy().ravel(), rollout.returns.cpu().numpy().ravel()
        self.logger.record("train/explained_variance", explained_variance(values, returns))
        self.logger.record("train/learning_rate", settings.learning_rate)
        self.logger.record("train/gamma", self.gamma)
        self.logger.record("train/gae_lambda", self.gae_lambda)
        self.logger.record("train/clip_range", settings.clip_range)
        self.logger.record("train/n_updates", self._n_updates, exclude="tensorboard")

    def resolved_settings(self) -> PPOSettings:
        """The settings, with those that were left to adapt filled in."""
        ent_coef = self.policy.actions.default_ent_coef if self.settings.ent_coef is None else self.settings.ent_coef
        gamma, gae_lambda = (
            self.settings.discount(self.longest_episode),
            self.settings.trace_decay(self.longest_episode),
        )
        return dataclasses.replace(self.settings, gamma=gamma, gae_lambda=gae_lambda, ent_coef=ent_coef)

    def _scheduled_settings(self) -> PPOSettings:
        remaining = self._current_progress_remaining
        values: dict[str, Any] = {name: float(schedule(remaining)) for name, schedule in self.schedules.items()}
        if self.settings.anneal:
            values.setdefault("learning_rate", self.settings.learning_rate * min(1, 0.1 + 1.8 * remaining))
        return dataclasses.replace(self.resolved_settings(), **values)

    def predict(
        self, observation: Any, state: State | None = None, episode_start: Any = None, deterministic: bool = False
    ) -> tuple[NDArray[Any], State]:
        """Return the action and the next state. Pass the state back in: it is the agent's whole memory."""
        return self.policy.predict(observation, state, episode_start, deterministic)

    def save_banks(self, path: AnyPath, state: State | None = None) -> None:
        """Write the banks in a `state` from `predict` or, without one, those that a persistent agent trained with."""
        if state is None and not self.lasting_banks:
            raise InputError("there are no banks from training, since the agent is new or not persistent: pass a state")
        banks.BANKS.write(path, {}, self.lasting_banks if state is None else banks.extract(state))

    def load_banks(self, path: AnyPath, n_envs: int | None = None) -> State:
        """A `state` for `predict` that holds the saved banks, for as many environments as were saved or `n_envs`."""
        if n_envs is not None:
            check_range("n_envs", n_envs, 1, MAX_ENVS, whole=True)
        _, tensors = banks.BANKS.read(path)
        with banks.BANKS.interpreting(path):
            return banks.fill(self.policy.agent.initial_state(n_envs or len(tensors["working/ages"])), tensors)

    def save(self, path: AnyPath) -> None:  # type: ignore[override]
        """Write `path`.zip, all or nothing."""
        CHECKPOINT.write(path, *snapshot.describe(self))

    @classmethod
    def load(  # type: ignore[override]
        cls,
        path: AnyPath,
        env: AnyEnv | None = None,
        device: torch.device | str = "auto",
        custom_objects: dict[str, Any] | None = None,
        policy: type[Agent] | None = None,
        **changes: Any,
    ) -> Self:
        """Read a checkpoint, which is data: pass a custom agent's class as `policy`, and any schedules, again.

        `changes`, or `custom_objects` as Stable-Baselines3 calls them, replace the constructor's saved arguments.
        """
        changes = {**(custom_objects or {}), **changes}
        env_kwargs = changes.pop("env_kwargs", None)
        description, tensors = CHECKPOINT.read(path)
        with CHECKPOINT.interpreting(path):
            if not (policy or description["agent"]):
                raise InputError(f"{path} holds a custom agent: pass its class to load() as `policy`")
            saved = {name: description[name] for name in ("policy_kwargs", "seed", "tensorboard_log")}
            changes["policy_kwargs"] = {**saved["policy_kwargs"], **changes.get("policy_kwargs", {})}
            model = cls(
                policy or description["agent"], None, device=device, **(saved | description["settings"] | changes)
            )
            model.missing_schedules = set(description["schedules"]) - set(changes)
            model.observation_space = build_space(description["observation_space"])
            model.action_space = build_space(description["action_space"])
            check_footprint(model._build_policy, model.settings, 1, 1, model.device)
            model._setup_model()
            snapshot.restore(model, description, tensors)
        if "seed" in changes and model.seed is not None:
            model.generator.manual_seed(model.seed)
        if env is not None:
            model.set_env(as_vec_env(env, model.settings.n_envs, env_kwargs))
        return model

    def set_parameters(
        self, load_path_or_dict: AnyPath | dict[str, Any], exact_match: bool = True, device: Any = "auto"
    ) -> None:
        """Take the weights and optimiser from a checkpoint, or from `get_parameters`."""
        if isinstance(load_path_or_dict, dict):
            super().set_parameters(load_path_or_dict, exact_match, device)
        else:
            snapshot.restore_parameters(self, *CHECKPOINT.read(load_path_or_dict))

    def _draw_seed(self) -> int:
        return int(torch.randint(TRAINING_SEEDS, (), generator=self.generator))
