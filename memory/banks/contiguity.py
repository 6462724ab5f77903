"""Let a read go on from where the last one fell, as a Neural Turing Machine's head shifts."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from reconmem.memory.banks.addressing import AGE_GAIN

MOVES = 4  # to the next memory, the same one, the one before, and the oldest


class Contiguity(nn.Module):
    """A focus [batch, head, age] holds each head's last weights, by the age that those memories have now."""

    def __init__(self, context_size: int, heads: int) -> None:
        super().__init__()
        self.pulls = nn.Parameter(torch.zeros(heads, MOVES))
        self.steering = nn.Linear(context_size, heads * MOVES)
        nn.init.zeros_(self.steering.weight)
        nn.init.zeros_(self.steering.bias)

    def forward(self, context: Tensor, focus: Tensor, ages: Tensor) -> Tensor:
        """A bonus [batch, head, age] for where each move would land. The controller says how strongly each pulls."""
        pulls = AGE_GAIN * self.pulls + self.steering(context).view(-1, *self.pulls.shape)
        later, same, earlier, oldest = pulls.split(1, 2)
        padded = F.pad(focus, (1, 1))
        bonus = (same * focus).addcmul(later, padded[..., 2:]).addcmul(earlier, padded[..., :-2])
        return bonus.scatter_add(2, _columns(focus, ages.amax(1, keepdim=True)), oldest)


def focused(focus: Tensor, rows: Tensor, weights: Tensor, ages: Tensor) -> Tensor:
    """After `rows` have read with `weights` [row, head, slot] from memories of `ages` [row, slot]."""
    blank = focus.new_zeros(len(rows), *focus.shape[1:])
    return focus.index_copy(0, rows, blank.scatter_add(2, _columns(focus, ages), weights))


def aged(focus: Tensor) -> Tensor:
    """One step later."""
    return F.pad(focus, (1, -1))


def _columns(focus: Tensor, ages: Tensor) -> Tensor:
    """[batch, slot] → [batch, head, slot]. Ages beyond the last column share it."""
    return ages.clamp(max=focus.shape[2] - 1).unsqueeze(1).expand(-1, focus.shape[1], -1)
