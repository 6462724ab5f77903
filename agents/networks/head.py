"""Ways to pick the four-way head's operations, and the probability of those picked."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from reconmem.agents.models.base import OPERATIONS, OUTPUT, Chooser, Thought, replayed
from reconmem.agents.networks.actions import sample_categorical

LABEL_SMOOTHING = 0.1  # leaves the released head something to explore with


def likeliest(tick: int, logits: Tensor) -> Tensor:
    return logits.argmax(1)


def sampled(generator: torch.Generator | None) -> Chooser:
    return lambda tick, logits: sample_categorical(logits, generator)


def output_only(tick: int, logits: Tensor) -> Tensor:
    return logits.new_full((len(logits),), OUTPUT, dtype=torch.long)


def routine(
    names: Sequence[str], skip_rate: float, batch: int, ticks: int, generator: torch.Generator, device: torch.device
) -> Chooser:
    """One step of the warm-up: the operations `names` in order, each now and then left out.

    A network that has never gone without a read comes to lean on it even if it tells nothing, and the released head
    could then never drop it.
    """
    planned = torch.tensor([OPERATIONS.index(name) for name in names] + [OUTPUT] * (ticks - len(names)))
    operations = planned.where(torch.rand(batch, ticks, generator=generator) >= skip_rate, OUTPUT)
    outputs_last = (operations == OUTPUT).argsort(dim=1, stable=True)
    return replayed(operations.gather(1, outputs_last).to(device))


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


def barrier(thought: Thought) -> Tensor:
    return (-thought.operation_logits.log_softmax(-1).mean(-1) * decided(thought.operations)).sum(-1)


def imitation_loss(thought: Thought) -> Tensor:
    """Of the head against the operations that were run."""
    log_probs = thought.operation_logits.log_softmax(-1)
    run = F.one_hot(thought.operations, len(OPERATIONS))
    targets = (1 - LABEL_SMOOTHING) * run + LABEL_SMOOTHING / len(OPERATIONS)
    return (-(targets * log_probs).sum(-1) * decided(thought.operations)).sum(-1)


def count_operations(operations: Tensor) -> Tensor:
    """[..., tick] → [..., operation]. Every step ends in exactly one output, chosen or forced."""
    counts = (operations.unsqueeze(-1) == torch.arange(len(OPERATIONS), device=operations.device)).sum(-2)
    counts[..., OUTPUT] = 1
    return counts
