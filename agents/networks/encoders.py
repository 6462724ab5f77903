"""A policy's encoder: build it for an observation space, then give it its weights or train it."""

import functools
import math
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import numpy as np
import torch
from rich.console import Console
from rich.progress import track
from stable_baselines3.common.vec_env import VecEnv, VecNormalize
from torch import Tensor

from reconmem.agents.networks.observations import Batch, ObservationReader, check_finite
from reconmem.agents.settings import LEARNED, AgentSettings, PPOSettings
from reconmem.envs.vector.attributes import check_mask_is_observed, offers
from reconmem.envs.wrappers.adapters import flatten_observation
from reconmem.errors import InputError
from reconmem.memory.encoders.encoder import Branch, Encoder
from reconmem.memory.encoders.pretrained import GivenBranch, Network, given_parameters
from reconmem.memory.encoders.training import Labelled, pretrain, train_further

if TYPE_CHECKING:
    from reconmem.agents.policy import MemoryPolicy

MAX_VALUES = 2**26  # inputs kept at once: 256 MiB
LONGEST_WAIT = 512  # steps of random play, for episodes to end
LABELS = "labelled_observations"


def build_encoder(reader: ObservationReader, settings: AgentSettings) -> Encoder:
    """A given network takes each picture or, if there is none, the only other input."""
    given = [index for index, part in enumerate(reader.spatial) if part.kind == "picture"]
    if settings.encoder == LEARNED:
        given = []
    elif not given and len(reader.shapes) > 1:
        raise InputError("the observation has no picture for the encoder, and several other parts")
    else:
        given = given or [0]
    branches = [
        GivenBranch(settings.encoder, shape, settings.encoder_depth, (settings.trace_cache << 20) // len(given))
        if index in given
        else Branch.for_shape(shape, settings.top_channels, settings.vector_features)
        for index, shape in enumerate(reader.shapes)
    ]
    return Encoder(branches).requires_grad_(False)


def give_weights(encoder: Encoder, network: Network, weights: str | None) -> None:
    given = [branch for branch in encoder.branches if isinstance(branch, GivenBranch)]
    parameters = given_parameters(network, weights) if given else []
    for branch in given:
        branch.take(parameters)


def train_encoder_further(
    policy: "MemoryPolicy", observations: Sequence[Batch], updates: int, generator: torch.Generator
) -> dict[str, float]:
    inputs = [torch.cat(parts) for parts in zip(*map(policy.reader.inputs, observations), strict=True)]
    return train_further(policy.agent.encoder, inputs, updates, generator)


def pretrain_encoder(
    policy: "MemoryPolicy", env: VecEnv, settings: PPOSettings, generator: torch.Generator, show_progress: bool
) -> None:
    """On random play. An environment offers labels through a `labelled_observations(count, seed)` method."""
    progress = functools.partial(track, console=Console(stderr=True), disable=not show_progress)
    most = max(MAX_VALUES // sum(map(math.prod, policy.reader.shapes)), 16)
    count = min(settings.pretrain_steps, most)
    play = progress(_random_play(policy, env, count, most, generator), "Gathering observations", count / env.num_envs)
    inputs = [torch.cat(parts) for parts in zip(*play, strict=True)]

    labelled = None
    if offers(env, LABELS):
        seed = int(torch.randint(2**31, (), generator=generator))
        ((examples, classes),) = env.env_method(LABELS, count, seed, indices=0)
        if isinstance(env, VecNormalize):
            examples = env.normalize_obs(examples)
        labelled = Labelled(
            policy.reader.inputs(flatten_observation(examples)), torch.tensor(np.array(classes)).float()
        )

    pretrain(
        policy.agent.encoder,
        inputs,
        labelled,
        updates=settings.pretrain_updates,
        generator=generator,
        progress=functools.partial(progress, description="Pre-training the encoder"),
    )


def _random_play(
    policy: "MemoryPolicy", env: VecEnv, fewest: int, most: int, generator: torch.Generator
) -> Iterator[list[Tensor]]:
    """The encoder's inputs on each step, until there are `fewest` and half of the copies have ended an episode.

    What first appears late in an episode would otherwise be a stranger to the encoder, and far off its scale.
    """
    observation, ended = env.reset(), np.zeros(env.num_envs, bool)
    check_mask_is_observed(env)
    for step in range(math.ceil(most / env.num_envs)):
        if step * env.num_envs >= fewest and (ended.mean() >= 0.5 or step >= LONGEST_WAIT):
            return
        batch = flatten_observation(observation)
        check_finite(batch, f"step {step} of the random play before training")
        yield policy.reader.inputs(batch)
        allowed = policy.reader.allowed_actions(batch).to(policy.device)
        uniform = policy.actions.parametrise(allowed.new_zeros(env.num_envs, policy.actions.size).float(), allowed)
        actions = policy.actions.to_env(policy.actions.sample(uniform, generator).detach())
        observation, rewards, dones, _ = env.step(actions)
        check_finite({"reward": rewards}, f"step {step + 1} of the random play before training")
        ended |= dones
