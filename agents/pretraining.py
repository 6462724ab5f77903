"""Gather observations by random play, and pre-train a policy's encoder on them."""

import functools
import math

import numpy as np
import torch
from rich.console import Console
from rich.progress import track
from stable_baselines3.common.vec_env import VecEnv, VecNormalize

from reconmem.agents.observations import check_finite, check_mask_is_observed
from reconmem.agents.policy import MemoryPolicy
from reconmem.agents.settings import PPOSettings
from reconmem.envs.adapters import flatten_observation
from reconmem.memory.pretrain import Labelled, pretrain

MAX_VALUES = 2**26  # inputs kept at once: 256 MiB
LABELS = "labelled_observations"


def pretrain_encoder(
    policy: MemoryPolicy, env: VecEnv, settings: PPOSettings, generator: torch.Generator, show_progress: bool
) -> None:
    """An environment offers labels through a `labelled_observations(count, seed)` method."""
    progress = functools.partial(track, console=Console(stderr=True), disable=not show_progress)
    count = min(settings.pretrain_steps, max(MAX_VALUES // sum(map(math.prod, policy.reader.shapes)), 16))

    batches = []
    observation = env.reset()
    check_mask_is_observed(env)
    for step in progress(range(math.ceil(count / env.num_envs)), "Gathering observations"):
        batch = flatten_observation(observation)
        check_finite(batch, f"step {step} of the random play before training")
        batches.append(policy.reader.inputs(batch))
        allowed = policy.reader.allowed_actions(batch).to(policy.device)
        uniform = policy.actions.parametrise(allowed.new_zeros(env.num_envs, policy.actions.size).float(), allowed)
        observation, rewards, _, _ = env.step(policy.actions.to_env(policy.actions.sample(uniform, generator).detach()))
        check_finite({"reward": rewards}, f"step {step + 1} of the random play before training")

    labelled = None
    if env.has_attr(LABELS):
        seed = int(torch.randint(2**31, (), generator=generator))
        ((examples, classes),) = env.env_method(LABELS, count, seed, indices=0)
        if isinstance(env, VecNormalize):
            examples = env.normalize_obs(examples)
        labelled = Labelled(
            policy.reader.inputs(flatten_observation(examples)), torch.tensor(np.array(classes)).float()
        )

    pretrain(
        policy.agent.encoder,
        [torch.cat(inputs) for inputs in zip(*batches, strict=True)],
        labelled,
        updates=settings.pretrain_updates,
        generator=generator,
        progress=functools.partial(progress, description="Pre-training the encoder"),
    )
