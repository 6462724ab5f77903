"""`MemoryPPO`: one training loop for every agent, behind Stable-Baselines3's interface."""

import dataclasses
import math
import os
import time
import warnings
from collections.abc import Mapping
from typing import Any, Self

import torch
from gymnasium import spaces
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm
from stable_baselines3.common.type_aliases import MaybeCallback
from stable_baselines3.common.utils import set_random_seed
from stable_baselines3.common.vec_env import VecEnv, unwrap_vec_normalize

from reconmem.agents.checkpoints import banks, normalisation, snapshot
from reconmem.agents.checkpoints.snapshot import CHECKPOINT
from reconmem.agents.checkpoints.spaces import build_space
from reconmem.agents.models.base import Agent
from reconmem.agents.models.registry import find_agent
from reconmem.agents.networks.encoders import load_pretrained, pretrain_encoder
from reconmem.agents.networks.extractor import Recipe
from reconmem.agents.networks.observations import check_spaces
from reconmem.agents.playing import Plays
from reconmem.agents.policy import MemoryPolicy
from reconmem.agents.settings import AgentSettings, PPOSettings
from reconmem.agents.settings.attributes import HasSettings
from reconmem.agents.settings.effects import check_effects
from reconmem.agents.settings.keywords import from_keywords
from reconmem.agents.training import reports
from reconmem.agents.training.collect import Collector
from reconmem.agents.training.defaults import for_photographs, resolved
from reconmem.agents.training.devices import fastest_device, find_device, flushing_denormals
from reconmem.agents.training.footprint import check_footprint
from reconmem.agents.training.horizon import Horizon
from reconmem.agents.training.optimizer import policy_optimizer
from reconmem.agents.training.pace import Pace
from reconmem.agents.training.rollout import Rollout
from reconmem.agents.training.update import update
from reconmem.agents.training.withholding import Withholding
from reconmem.agents.training.workers import Workers
from reconmem.archive import AnyPath
from reconmem.envs.factory import AnyEnv, as_vec_env
from reconmem.envs.offers import LABELS, shows_photographs
from reconmem.envs.vector.attributes import check_mask_is_observed, offers
from reconmem.envs.wrappers.adapters import flatten_space
from reconmem.envs.wrappers.text import in_one_form
from reconmem.errors import InputError, check_range

READS_EVERY, PICTURES_EVERY = 5, 20  # rollouts
TRAINING_SEEDS = 2**30  # environments train on seeds that start below this; evaluation stays far above


class MemoryPPO(Plays, HasSettings, OnPolicyAlgorithm):  # type: ignore[misc]
    """Proximal policy optimisation of an agent with memory.

    `policy` is an agent's name or an `Agent` subclass. `env` is an id, an environment or a vector environment.
    `policy_kwargs` are `AgentSettings`, and the other keyword arguments are `PPOSettings`; of those,
    `learning_rate`, `clip_range` and `clip_range_vf` may be functions of the progress that remains, from 1 to 0.
    A setting that can have no effect is refused.
    """

    policy: MemoryPolicy  # type: ignore[assignment]
    rollout_buffer: Rollout  # type: ignore[assignment]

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
        if seed is not None:
            check_range("seed", seed, 0, 2**32 - 1, whole=True)
        self.agent_name, self.agent_class = find_agent(policy)
        self._take_settings(settings, self.agent_name)
        network = dict(policy_kwargs or {})
        self.extractor_recipe = Recipe.taken_from(network)
        self.agent_settings = from_keywords(AgentSettings, network)
        super().__init__(
            MemoryPolicy,  # type: ignore[arg-type]
            # Set below, because the base class would transpose pictures and refuse spaces that we can take.
            None,  # type: ignore[arg-type]
            learning_rate=self.schedules.get("learning_rate", self.settings.learning_rate),
            n_steps=0,
            gamma=self.settings.gamma,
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
            device=find_device("cpu" if device == "auto" else device),  # until the network is known
            _init_setup_model=False,
        )
        self._chooses_device = device == "auto"
        self.generator = torch.Generator()  # all of training's randomness, so that nothing else can disturb it
        self.generator.manual_seed(self.generator.seed() if seed is None else int(seed))
        self.rollout_buffer = Rollout(self.settings.window)
        self.pace, self.horizon, self.withholding = Pace(), Horizon(), Withholding()
        self.workers = Workers()
        self._has_labels = False
        self.rollouts = 0
        self.longest_episode = 1  # finished or not
        self.seconds = 0.0  # spent in `learn`
        self.lasting_banks = {}
        if env is not None:
            if seed is not None:
                set_random_seed(int(seed))  # for environments that draw from the global generators
            self._create_for(as_vec_env(env, self.settings.n_envs, env_kwargs))

    def _create_for(self, env: VecEnv) -> None:
        implied = for_photographs(self.agent_settings) if shows_photographs(env) and not self.extractor_recipe else {}
        self.agent_settings = dataclasses.replace(self.agent_settings, **implied)
        by_word = not (self.extractor_recipe or "whole_texts" in self.agent_settings.legacy)
        self._take_spaces(in_one_form(flatten_space(env.observation_space), by_word), env.action_space)
        self.set_env(env)
        self._setup_model()
        encoder = self.policy.agent.encoder
        check_effects(self.agent_name, self.agent_settings, self.settings, encoder, exempt=implied)
        if self.extractor_recipe and self.policy.agent.max_operations:
            warnings.warn("the encoder has no decoder: the look and reconstructive read are off", stacklevel=3)
        given = self.policy_kwargs.get("encoder")
        network = given if isinstance(given, torch.nn.Module) else self.agent_settings.encoder
        load_pretrained(encoder, network, self.agent_settings.weights)

    def _take_spaces(self, observation_space: spaces.Space[Any], action_space: spaces.Space[Any]) -> None:
        self.observation_space, self.action_space = observation_space, action_space
        with torch.random.fork_rng(devices=[]), torch.device("meta"):
            self._outline = self._build_policy()  # its tensors have shapes, but no storage
        if self._chooses_device:
            self.device = fastest_device(self._outline)

    def _build_policy(self) -> MemoryPolicy:
        extractor = None
        if self.extractor_recipe:
            with torch.device("cpu"):  # even for an outline on the meta device, which a user's module may not support
                extractor = self.extractor_recipe.build(self.observation_space)
        return MemoryPolicy(self.agent_class, self.observation_space, self.action_space, self.agent_settings, extractor)

    def _setup_model(self) -> None:
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(self._draw_seed())
            self.policy = self._build_policy().to(self.device)
        self.policy.agent.make_room(self.longest_episode)
        with self.policy.agent.encoder.thawed():
            self.policy.optimizer = policy_optimizer(self.policy, self.settings.muon)
        self._setup_lr_schedule()

    def set_env(self, env: AnyEnv, force_reset: bool = True) -> None:
        """Train on `env` from now on. It may have any number of copies, and it inherits any normalisation."""
        env = as_vec_env(env, self.settings.n_envs)
        normaliser = self._vec_normalize_env
        if normaliser and (normaliser.venv is None or not unwrap_vec_normalize(env)):
            env = normalisation.normalised(env, normaliser)
        check_spaces(env, self.observation_space, self.action_space)
        n_steps = self.settings.rollout_length(env.num_envs)
        check_footprint(self._outline, self.settings, env.num_envs, n_steps, self.device)
        if force_reset or self.env is None or env.num_envs != self.n_envs:
            self._last_obs = None
        self.env, self.n_envs, self.n_steps = env, env.num_envs, n_steps
        self._vec_normalize_env, self._has_labels = unwrap_vec_normalize(env), offers(env, LABELS)

    def learn(
        self,
        total_timesteps: int,
        callback: MaybeCallback = None,
        log_interval: int = 1,
        tb_log_name: str = "MemoryPPO",
        reset_num_timesteps: bool = True,
        progress_bar: bool = False,
        minutes: float | None = None,
        distributed: bool = False,
    ) -> Self:
        """Pre-train the encoder if that is still to do, then train for `total_timesteps` environment steps.

        With `minutes`, stop sooner if the time is up; schedules then follow whichever limit is nearer.
        If `distributed`, every process of `torch.distributed`'s group trains rank 0's agent, and all their steps count.
        """
        if self.env is None:
            raise InputError("there is no environment to learn from: pass one to load() or set_env()")
        if minutes is not None:
            check_range("minutes", minutes, 1e-9)
        if self.missing_schedules:
            names = " and ".join(sorted(self.missing_schedules))
            raise InputError(f"the checkpoint trained with a schedule, which is code: pass {names} to load() again")
        if reset_num_timesteps:
            self.seconds, self.pace, self.horizon = 0.0, Pace(), Horizon()
        self._began = time.monotonic() - self.seconds
        self._time_limit = math.inf if minutes is None else self.seconds + 60 * minutes
        self.workers = Workers(distributed)
        if self.workers.leads and not self.policy.agent.encoder.pretrained:
            self.env.seed(self._draw_seed())
            shows_progress = progress_bar or self.verbose > 0
            pretrain_encoder(self.policy, self.env, self.resolved_settings(), self.generator, shows_progress)
            self._last_obs = None
        if self.workers.count > 1:
            total_timesteps = self.workers.from_leader(total_timesteps)
            snapshot.share(self)
        if reset_num_timesteps or self._last_obs is None:
            self._last_obs = None
            self.env.seed(self._draw_seed())
            state = self.policy.initial_state(self.n_envs)
            if self.lasting_banks:
                state = banks.filled(self.policy, self.n_envs, self.lasting_banks)
            if self.agent_settings.persistent:  # banks are written in place, so these stay up to date
                self.lasting_banks = banks.extract(self.policy, state)
            self._collector = Collector(self, state)
        self._collector.stepping_seconds, self._training_since = 0.0, time.monotonic()
        with flushing_denormals():
            super().learn(total_timesteps, callback, log_interval, tb_log_name, reset_num_timesteps, progress_bar)
        return self

    def _update_current_progress_remaining(self, num_timesteps: int, total_timesteps: int) -> None:
        progress = max(num_timesteps / total_timesteps, self.seconds / self._time_limit)
        self._current_progress_remaining = max(0, 1 - progress)

    def keeps_going(self, callback: BaseCallback) -> bool:
        """After each step of the environments."""
        self.seconds = time.monotonic() - self._began
        return callback.on_step() and self.seconds < self._time_limit

    def collect_rollouts(self, env: VecEnv, callback: BaseCallback, rollout_buffer: Any, n_rollout_steps: int) -> bool:
        """Fill a new `Rollout`, estimate its advantages and report."""
        settings = self.resolved_settings()
        self.rollout_buffer = rollout = Rollout(settings.window, bool(settings.trains_encoder))
        check_mask_is_observed(env)
        callback.on_rollout_start()
        if settings.n_steps is None:
            n_rollout_steps = max(n_rollout_steps, self.horizon.shortest_rollout)
        is_whole = self._collector.collect(rollout, n_rollout_steps, callback, self.rollouts % READS_EVERY == 0)
        if not all(self.workers.gathered(is_whole)):
            return False
        far_share = self.horizon.far_share if settings.gae_lambda is None else 0
        rollout.estimate_advantages(settings.gamma, settings.gae_lambda, self._collector.overtime, far_share)
        size = rollout.returns.numel() * self.workers.count
        self.horizon.note(self.withholding.told, rollout.density, self.num_timesteps, size)
        self.horizon = self.workers.from_leader(self.horizon)
        longest = max(self.workers.gathered(int(rollout.steps.situation.elapsed.max()) + 1))
        self.longest_episode = max(self.longest_episode, longest)

        seconds = time.monotonic() - self._training_since
        self.logger.record("time/environment_share", self._collector.stepping_seconds / seconds)
        self.logger.record("train/novelty_weight", self._collector.novelty.weight)
        reports.record_memory_use(self.logger, self.policy.agent, rollout)
        if self.rollouts % PICTURES_EVERY == 0:
            reports.record_pictures(self.logger, self.policy, rollout)
        self.rollouts += 1
        callback.on_rollout_end()
        return True

    def train(self) -> None:
        """Update the policy on the last rollout."""
        if any(self.workers.gathered(bool(self.rollout_buffer.steps.real.any()))):
            settings = self.scheduled_settings(self.workers.from_leader(self._current_progress_remaining))
            for name, value in update(self, self.rollout_buffer, settings).items():
                self.logger.record(f"train/{name}", value)
            self.logger.record("train/n_updates", self._n_updates, exclude="tensorboard")

    def resolved_settings(self) -> PPOSettings:
        rollout_size = self.n_steps * self.env.num_envs if self.env else 0
        return resolved(self.settings, self.policy, self.num_timesteps, rollout_size, self._has_labels)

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
        description, tensors = snapshot.read(path)
        with CHECKPOINT.interpreting(path):
            if not (policy or description["agent"]):
                raise InputError(f"{path} holds a custom agent: pass its class to load() as `policy`")
            model = cls(policy or description["agent"], None, device=device, **snapshot.arguments(description, changes))
            model.missing_schedules = set(description["schedules"]) - set(changes)
            model._take_spaces(build_space(description["observation_space"]), build_space(description["action_space"]))
            snapshot.fitted(model._outline, description, tensors)  # before anything is allocated for the declared sizes
            check_footprint(model._outline, model.settings, 1, 1, model.device)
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
            snapshot.restore_parameters(self, *snapshot.read(load_path_or_dict))

    def _draw_seed(self) -> int:
        return int(torch.randint(TRAINING_SEEDS, (), generator=self.generator))
