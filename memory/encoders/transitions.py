"""What an agent is given on a step: the observation, the one before, the action between them and its reward."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from numpy.typing import ArrayLike
from torch import Tensor

from reconmem.memory.encoders.encoder import Branch, Encoder, Percept, Trace
from reconmem.memory.encoders.layers import CODE_LENGTH
from reconmem.memory.encoders.statistics import OUTLIER, SLOWEST_RATE

FADING = 0.7  # so that a cue a few steps back can still be matched


class Transition(NamedTuple):
    """A `Percept`, and what led to it. On an episode's first step, nothing did, and those parts are 0."""

    trace: Trace
    embedding: Tensor
    layout: Tensor
    before: Tensor  # [batch, feature], the previous embedding
    recent: Tensor  # [batch, feature], that and the earlier ones, each faded by `FADING` for every step further back
    action: Tensor  # [batch, action feature], one-hot or from −1 to 1
    reward: Tensor  # [batch, 1], scaled; 0 if it was not told
    told: Tensor  # [batch, 1], 1 if the reward was told
    first: Tensor  # [batch, 1], 1 on an episode's first step


class TransitionEncoder(Encoder):
    """An encoder that also knows the scales of what it joins into a transition."""

    gain: Tensor  # brings an embedding to the length of a one-hot code
    reward_scale: Tensor  # the typical size of a reward that is not 0
    reward_fits: Tensor
    aligned: Tensor  # [fact, action], the embedding's features that belong to each action
    counted: Tensor  # [fact], those whose counts an action may name

    def __init__(
        self,
        branches: Sequence[Branch],
        action_size: int,
        aligned: ArrayLike = (),
        counted: ArrayLike = (),
        first_number: int = 0,
    ) -> None:
        super().__init__(branches)
        self.action_size, self.first_number = action_size, first_number
        self.transition_size = 2 * self.embedding_size + action_size + 2
        self.register_buffer("gain", torch.tensor(self.embedding_size**-0.5))
        self.register_buffer("reward_scale", torch.tensor(1.0))
        self.register_buffer("reward_fits", torch.tensor(0))
        self.register_buffer("aligned", torch.tensor(aligned).long().view(-1, action_size), persistent=False)
        self.register_buffer("counted", torch.tensor(counted).long(), persistent=False)

    def transition(
        self, percept: Percept, before: Tensor, recent: Tensor, action: Tensor, reward: Tensor, first: Tensor
    ) -> Transition:
        """`reward` [batch] is the environment's own, or NaN if it is not told. `first` is [batch]."""
        scaled = (reward / self.reward_scale).asinh().nan_to_num(0).clamp(-OUTLIER, OUTLIER)
        first, parts = (
            first.unsqueeze(1),
            (before, recent, action, scaled.unsqueeze(1), (~reward.isnan()).float().unsqueeze(1)),
        )
        before, recent, action, scaled, told = (part.masked_fill(first, 0) for part in parts)
        return Transition(*percept, before, recent, action, scaled, told, first.float())

    def code(self, step: Transition) -> Tensor:
        """[..., transition_size]: the embedding, the recent ones, the action, the reward and the first-step flag."""
        parts = [self.gain * step.embedding, self.gain * step.recent, step.action, step.reward, step.first]
        return CODE_LENGTH * torch.cat(parts, -1)

    def by_action(self, embedding: Tensor) -> Tensor:
        """[..., feature] → [..., fact, action]"""
        return embedding.index_select(-1, self.aligned.flatten()).unflatten(-1, self.aligned.shape)

    def by_number(self, counts: Tensor) -> Tensor:
        """[row, feature] → [row, fact, action], 1 for the action whose number a count is.

        A count of 0 has no vote. All that was never seen would vote together, for ever, and only shake one action.
        """
        named = counts.index_select(1, self.counted).round().unsqueeze(2)
        numbers = self.first_number + torch.arange(self.action_size, device=counts.device)
        return ((named == numbers) & (named > 0)).float()

    def fit_gain(self, embeddings: Tensor) -> None:
        self.gain.copy_(embeddings.square().sum(1).mean().clamp(min=1).rsqrt())

    def fit_rewards(self, rewards: Tensor) -> None:
        if rewards.any():
            self.reward_fits += 1
            size = rewards[rewards != 0].abs().mean()
            self.reward_scale.lerp_(size.to(self.reward_scale), max(1 / int(self.reward_fits), SLOWEST_RATE))
