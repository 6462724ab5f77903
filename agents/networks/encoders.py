"""A policy's encoder: build it for an observation space, then give it its weights or train it."""

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING

import numpy as np
import torch
from rich.console import Console
from rich.progress import track
from stable_baselines3.common.vec_env import VecEnv, VecNormalize
from torch import Tensor

from reconmem.agents.networks.actions import Actions
from reconmem.agents.networks.alignment import aligned_features, counted_features
from reconmem.agents.networks.extractor import ExtractorBranch, ExtractorReader
from reconmem.agents.networks.observations import Batch, ObservationReader, check_finite
from reconmem.agents.settings import AgentSettings, PPOSettings
from reconmem.envs.offers import LABELS
from reconmem.envs.vector.attributes import check_mask_is_observed, offers
from reconmem.envs.wrappers.adapters import flatten_observation
from reconmem.errors import InputError
from reconmem.memory.encoders.encoder import Branch, Encoder
from reconmem.memory.encoders.layers import ConvLayer
from reconmem.memory.encoders.pretrained import Network, PretrainedBranch, pretrained_parameters
from reconmem.memory.encoders.raw import RawBranch
from reconmem.memory.encoders.strided import SMALLEST_SIDE, StridedBranch
from reconmem.memory.encoders.training import BATCH, Labelled, follow_statistics, pretrain, train_further
from reconmem.memory.encoders.transitions import TransitionEncoder
from reconmem.memory.encoders.words import WordBranch

if TYPE_CHECKING:
    from reconmem.agents.policy import MemoryPolicy

MAX_VALUES = 2**26  # inputs kept at once: 256 MiB
GAIN_SAMPLES = 251  # a prime, so that a stride does not keep to a few copies
LONGEST_WAIT = 512  # steps of random play, for episodes to end
WIDEST_RAW = 512  # inputs
STATISTICS_RATE = 0.02  # for each rollout


def build_encoder(reader: ObservationReader, settings: AgentSettings, actions: Actions) -> TransitionEncoder:
    """A pretrained network takes each picture or, if there is none, the only other input."""
    if isinstance(reader, ExtractorReader):
        return TransitionEncoder([ExtractorBranch(reader.extractor)], actions.size).eval().requires_grad_(False)
    given = [index for index, part in enumerate(reader.spatial) if part.kind == "picture"]
    if not settings.is_pretrained:
        given = []
    elif not given and len(reader.shapes) > 1:
        raise InputError("the observation has no picture for the encoder, and several other parts")
    else:
        given = given or [0]
    branches = [
        PretrainedBranch(settings.encoder, shape, settings.encoder_depth, (settings.trace_cache << 20) // len(given))
        if index in given
        else WordBranch(shape)
        if 0 <= index - len(reader.spatial) < len(reader.sentences)
        else _learned_branch(shape, index < len(reader.spatial) and reader.spatial[index].kind == "picture", settings)
        for index, shape in enumerate(reader.shapes)
    ]
    if reader.flat and branches[-1].learns and _stays_raw(reader, settings):
        branches[-1] = RawBranch([part.kind == "vector" for part in reader.flat for _ in range(part.shape[0])])
    plain = reader.flat if all(branch.is_raw for branch in branches) else ()
    numbers = range(0) if "silent_counts" in settings.legacy else actions.numbers
    voters = aligned_features(plain, actions.size), counted_features(plain, len(numbers))
    return TransitionEncoder(branches, actions.size, *voters, numbers.start).requires_grad_(False)


def _learned_branch(shape: tuple[int, ...], is_picture: bool, settings: AgentSettings) -> Branch:
    if is_picture and max(shape[1:]) >= SMALLEST_SIDE and "full_size" not in settings.legacy:
        return StridedBranch(shape, settings.top_channels)
    branch = Branch.for_shape(shape, settings.top_channels, settings.vector_features)
    for layer in branch.layers:
        if isinstance(layer, ConvLayer) and "pooling_ties" not in settings.legacy:
            layer.break_ties()
    return branch


def _stays_raw(reader: ObservationReader, settings: AgentSettings) -> bool:
    """A vector needs filters only if they are asked for, if it is wide, or if a setting needs a trace to work on."""
    needs_trace = settings.varies_traces and not (reader.spatial or reader.sentences)
    return not (settings.is_legacy or settings.vector_features or needs_trace or reader.shapes[-1][0] > WIDEST_RAW)


def load_pretrained(encoder: Encoder, network: Network, weights: str | None) -> None:
    given = [branch for branch in encoder.branches if isinstance(branch, PretrainedBranch)]
    parameters = pretrained_parameters(network, weights) if given else []
    for branch in given:
        branch.take(parameters)


def refit_raw_inputs(policy: MemoryPolicy, observations: Sequence[Batch], pooled: Callable[[Tensor], Tensor]) -> None:
    """On `observations`, once they are `pooled` with other workers'."""
    branch = policy.agent.encoder.branches[-1]
    if isinstance(branch, RawBranch) and branch.has_quantities:
        parts = [part.read(np.concatenate([batch[part.name] for batch in observations])) for part in policy.reader.flat]
        branch.fit_input(pooled(torch.cat(parts, 1)))


def train_encoder_further(
    policy: MemoryPolicy, observations: Batch, settings: PPOSettings, stake: float, generator: torch.Generator
) -> dict[str, float]:
    """By reconstruction, on a rollout's observations. Returns the losses."""
    encoder, updates = policy.agent.encoder, settings.encoder_updates + bool(settings.trains_encoder)
    if encoder.is_raw:
        return {}
    rows = torch.randperm(len(next(iter(observations.values()))), generator=generator)[: updates * BATCH].numpy()
    inputs = policy.reader.inputs({name: part[rows] for name, part in observations.items()})
    losses = train_further(encoder, inputs, updates, generator, stake)
    if settings.trains_encoder:
        follow_statistics(
            encoder, [part[:BATCH].to(policy.device) for part in inputs], stake * STATISTICS_RATE, generator
        )
    return losses


def pretrain_encoder(
    policy: MemoryPolicy, env: VecEnv, settings: PPOSettings, generator: torch.Generator, show_progress: bool
) -> None:
    """On random play, and on labelled observations, if the environment offers them."""
    progress = functools.partial(track, console=Console(stderr=True), disable=not show_progress)
    most = max(MAX_VALUES // sum(map(math.prod, policy.reader.shapes)), 16)
    count = min(settings.pretrain_steps, most)
    encoder = policy.agent.encoder
    most = count if encoder.is_raw else most  # its scale keeps adapting, so it need not wait for what comes late
    play = progress(_random_play(policy, env, count, most, generator), "Gathering observations", count / env.num_envs)
    inputs = [torch.cat(parts) for parts in zip(*play, strict=True)]

    labelled = None
    if offers(env, LABELS) and not encoder.is_raw:
        seed = int(torch.randint(2**31, (), generator=generator))
        ((examples, classes),) = env.env_method(LABELS, count, seed, indices=0)
        if isinstance(env, VecNormalize):
            examples = env.normalize_obs(examples)
        labelled = Labelled(
            policy.reader.inputs(flatten_observation(examples, policy.reader.space)),
            torch.tensor(np.array(classes)).float(),
        )

    pretrain(
        encoder,
        inputs,
        labelled,
        updates=settings.pretrain_updates or 0,
        generator=generator,
        progress=functools.partial(progress, description="Pre-training the encoder"),
    )
    sample = [part[:: math.ceil(len(part) / GAIN_SAMPLES)].to(policy.device) for part in inputs]
    encoder.fit_gain(encoder(sample).embedding)


def _random_play(
    policy: MemoryPolicy, env: VecEnv, fewest: int, most: int, generator: torch.Generator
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
        policy.agent.encoder.fit_rewards(torch.as_tensor(rewards))
        ended |= dones
