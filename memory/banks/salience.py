"""Prefer the traces that have something in them to reconstruct.

By resemblance alone, a question on a blank screen would recall the last question, and not the scene that it is about.
"""

import torch
from torch import Tensor, nn

from reconmem.memory.banks.addressing import STRENGTH_GAIN
from reconmem.memory.encoders.encoder import Encoder

POWER, FLOOR = 1.5, 0.02


def detail(encoder: Encoder, units: Tensor) -> Tensor:
    """How far the top features of pictures vary from place to place: [trace, unit] → [trace]."""
    total = units.new_zeros(len(units), dtype=torch.float32)
    for top in (top.float() for top in encoder.tops(units) if top.dim() > 2):
        places = top.shape[2]
        squares = torch.linalg.vector_norm(top, dim=(1, 2)).square()
        total += (squares - top.sum(2).square().sum(1) / places).clamp(min=0) / places
    return total


class Salience(nn.Module):
    """w_i ∝ w_i × (detail_i / the most detail)^power. The power is learned, and may turn negative."""

    def __init__(self) -> None:
        super().__init__()
        self.power = nn.Parameter(torch.tensor(POWER / STRENGTH_GAIN))

    def forward(self, weights: Tensor, details: Tensor) -> Tensor:
        """Both are [row, slot]. A free slot has no weight."""
        details = details * (weights > 0)
        shares = details / details.amax(1, keepdim=True).clamp(min=1e-9) + FLOOR
        weights = weights * shares ** (STRENGTH_GAIN * self.power).clamp(-5, 5)
        return weights / weights.sum(1, keepdim=True).clamp(min=1e-12)
