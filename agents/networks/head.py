"""The four-way head: its prior, ways to pick its operations, and the probability of those picked."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from reconmem.agents.models.base import OPERATIONS, OUTPUT, Chooser, Thought
from reconmem.agents.networks.actions import IMPOSSIBLE, sample_categorical

FRESH, REPEATED = 3.0, -2.5  # the prior's logits for a read, where the output's is 0
HESITANT = -0.4  # in place of FRESH: often sampled, but not the likeliest


class Head(nn.Linear):
    """Its prior is to make one of the looks or reads that are `offered`, often another, and seldom the same again.

    A head that starts with no such leaning gives up reading before its reads are any good.
    """

    fresh: Tensor
    repeated: Tensor
    further: Tensor  # added to a fresh read's logit once any has run

    def __init__(self, context_size: int, offered: Sequence[int], starts_at_prior: bool, is_eager: bool) -> None:
        super().__init__(context_size, len(OPERATIONS))
        self.starts_at_prior = starts_at_prior
        for parameter in self.parameters():
            nn.init.zeros_(parameter)
        for name, logit in (("fresh", FRESH), ("repeated", REPEATED)):
            logits = [logit if operation in offered else IMPOSSIBLE for operation in range(OUTPUT)]
            self.register_buffer(name, torch.tensor([*logits, 0.0]), persistent=False)
        further = 0 if is_eager else HESITANT - FRESH
        self.register_buffer("further", torch.tensor([further] * OUTPUT + [0.0]), persistent=False)

    def forward(self, context: Tensor, has_run: Tensor) -> tuple[Tensor, Tensor]:  # type: ignore[override]
        """Its logits and its prior's, given which operations `has_run` on this step. Each is [row, operation]."""
        fresh = self.fresh.addcmul(self.further, has_run.any(1, keepdim=True))
        prior, learned = torch.where(has_run, self.repeated, fresh), super().forward(context)
        return learned + prior if self.starts_at_prior else learned, prior


def likeliest(tick: int, logits: Tensor) -> Tensor:
    return logits.argmax(1)


def sampled(generator: torch.Generator | None, greedy: Tensor | None = None) -> Chooser:
    """Except in the rows that are `greedy`."""
    if greedy is None:
        return lambda tick, logits: sample_categorical(logits, generator)
    return lambda tick, logits: logits.argmax(1).where(greedy, sample_categorical(logits, generator))


def output_only(tick: int, logits: Tensor) -> Tensor:
    return logits.new_full((len(logits),), OUTPUT, dtype=torch.long)


def decided(operations: Tensor) -> Tensor:
    """Which ticks [..., tick] the head really chose on: those up to its first OUTPUT."""
    outputs = operations == OUTPUT
    return outputs.cumsum(-1) == outputs.long()


def log_prob(thought: Thought) -> Tensor:
    """Of all of a step's operations together."""
    chosen = thought.operation_logits.log_softmax(-1).gather(-1, thought.operations.unsqueeze(-1)).squeeze(-1)
    return (chosen * decided(thought.operations)).sum(-1)


def reluctance(thought: Thought) -> Tensor:
    """−log P(output), over the ticks decided on. Unlike P(read), it keeps its gradient when the head is sure."""
    return -(thought.operation_logits.log_softmax(-1)[..., OUTPUT] * decided(thought.operations)).sum(-1)


def divergence(thought: Thought, reads: int) -> Tensor:
    """KL(prior ‖ head) [2, ...], to the prior itself and to a hesitant one, which its `reads` share.

    Unlike entropy, it can revive an operation that has all but died out.
    """
    prior = torch.zeros_like(thought.operation_logits) if thought.operation_prior is None else thought.operation_prior
    hesitant = prior.masked_fill((prior > REPEATED) & (prior != 0), HESITANT - math.log(reads))
    priors, own = torch.stack([prior, hesitant]), thought.operation_logits.log_softmax(-1)
    return ((priors.softmax(-1) * (priors.log_softmax(-1) - own)).sum(-1) * decided(thought.operations)).sum(-1)


def count_operations(operations: Tensor) -> Tensor:
    """[..., tick] → [..., operation]. Every step ends in exactly one output, chosen or forced."""
    counts = (operations.unsqueeze(-1) == torch.arange(len(OPERATIONS), device=operations.device)).sum(-2)
    counts[..., OUTPUT] = 1
    return counts


def names(operations: Tensor) -> list[list[str]]:
    """Of the operations [row, tick] that ran, with the output that ends each step."""
    return [[OPERATIONS[each] for each in row if each != OUTPUT] + [OPERATIONS[OUTPUT]] for row in operations.tolist()]
