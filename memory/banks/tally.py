"""Sums over working memory. A read is a mean, and cannot count."""

import torch
from torch import Tensor, nn

from reconmem.memory.banks.bank import Bank
from reconmem.memory.encoders.layers import CODE_LENGTH
from reconmem.memory.encoders.statistics import RunningStandardiser
from reconmem.memory.encoders.transitions import TransitionEncoder

NAMING_GAIN = 2.0


class Tally(nn.Module):
    """How often each feature was seen and each action taken, and each action's mean reward, up to the present."""

    facts_by_action = 4

    def __init__(self, embedding_size: int, action_size: int) -> None:
        super().__init__()
        self.sizes = [embedding_size, embedding_size, action_size, 1]  # the first parts of a transition's code
        self.size = 3 * (embedding_size + action_size) + action_size
        self.standardiser = RunningStandardiser(self.size)

    def forward(self, bank: Bank, present: Tensor, encoder: TransitionEncoder) -> tuple[Tensor, Tensor]:
        """Features [row, size], and facts [row, fact, action]: each action's count on three scales, what it paid,
        whether each feature that belongs to it was ever seen, and whether it names each feature's count.

        `present` [row, feature] is the transition that each row is about to write.
        """
        batch, used = len(bank.embeddings), sum(self.sizes)
        occupied = bank.ages.sign().float().unflatten(0, (-1, batch)).transpose(0, 1)  # [batch, time, slot]
        memories = bank.embeddings[..., :used]
        sums = torch.cat([occupied, occupied * memories[:, None, :, -1]], 1) @ memories
        plain, paid = sums.transpose(0, 1).reshape(2, -1, used)
        seen, _, taken, _ = ((plain + present[:, :used]) / CODE_LENGTH).split(self.sizes, 1)
        earned = paid.addcmul(present[:, used - 1 : used], present[:, :used]).split(self.sizes, 1)[2] / CODE_LENGTH**2

        counts, steps = torch.cat([seen / encoder.gain, taken], 1), occupied.sum(2).T.reshape(-1, 1) + 1
        some, many = counts.tanh(), counts.abs().log1p() * counts.sign()
        tries = taken.abs() + 1
        features = torch.cat([some, many, counts * steps.rsqrt(), earned / tries], 1)
        actions = slice(self.sizes[0], None)
        by_action = torch.stack([some[:, actions], many[:, actions], tries.rsqrt(), 2 * earned / tries], 1)
        by_feature = encoder.by_action(some), NAMING_GAIN * encoder.by_number(counts)
        return self.standardiser(features), torch.cat([by_action, *by_feature], 1)
