"""Ways to pick the four-way head's operations, and the probability of those picked."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from reconmem.agents.actions import sample_categorical
from reconmem.agents.base import OPERATIONS, OUTPUT, Chooser, Thought

LABEL_SMOOTHING = 0.1  # leaves the released head something to explore with


def likeliest(tick: int, logits: Tensor) -> Tensor:
    return logits.argmax(1)


def sampled(generator: torch.Generator | None) -> Chooser:
    return lambda tick, logits: sample_categorical(logits, generator)


def replayed(operations: Tensor) -> Chooser:
    """`operations` is [batch, tick]."""
    return lambda tick, logits: operations[:, tick]


def scripted(routine: Sequence[str]) -> Chooser:
    operations = [OPERATIONS.index(name) for name in routine]
    return lambda tick, logits: logits.new_full(
        (len(logits),), operations[tick] if tick < len(operations) else OUTPUT, dtype=torch.long
    )


def decided(operations: Tensor) -> Tensor:
    """Which ticks [..., tick] the head really chose on: those up to its first OUTPUT."""
    outputs = operations == OUTPUT
    return outputs.cumsum(-1) == outputs.long()


def log_prob(thought: Thought) -> Tensor:
    """Of all of a step's operations together."""
    chosen = thought.operation_logits.log_softmax(-1).gather(-1, thought.operations.unsqueeze(-1)).squeeze(-1)
    return (chosen * decided(thought.operations)).sum(-1)


def entropy(thought: Thought) -> Tensor:
    log_probs = thought.operation_logits.log_softmax(-1)
    return (-(log_probs.exp() * log_probs).sum(-1) * decided(thought.operations)).sum(-1)


def imitation_loss(thought: Thought) -> Tensor:
    """Of the head against the operations that were run."""
    log_probs = thought.operation_logits.log_softmax(-1)
    targets = torch.lerp(F.one_hot(thought.operations, len(OPERATIONS)).float(), log_probs.new_tensor(1 / len(OPERATIONS)), LABEL_SMOOTHING)
    return (-(targets * log_probs).sum(-1) * decided(thought.operations)).sum(-1)


def count_operations(operations: Tensor) -> Tensor:
    """[..., tick] → [..., operation]. Every step ends in exactly one output, chosen or forced."""
    counts = (operations.unsqueeze(-1) == torch.arange(len(OPERATIONS), device=operations.device)).sum(-2)
    counts[..., OUTPUT] = 1
    return counts
