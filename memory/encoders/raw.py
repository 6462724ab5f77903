"""A vector as its own embedding: an encoder branch with nothing to pre-train, and nothing lost."""

import torch
from torch import Tensor

from reconmem.memory.encoders.encoder import Branch
from reconmem.memory.encoders.layers import TiedLayer
from reconmem.memory.encoders.statistics import OUTLIER, robust_scale

FIRST_FITS = 8
REACH = 8  # spreads


class IdentityLayer(TiedLayer):
    def __init__(self, size: int) -> None:
        super().__init__()
        self.shape = (size,)

    def forward(self, below: Tensor) -> tuple[Tensor, None]:
        return below, None

    def reverse(self, units: Tensor, switches: Tensor | None) -> Tensor:
        return units


class RawBranch(Branch):
    """One-hot codes pass as they are. `quantities` [feature] marks the rest, whose scale follows what is seen."""

    is_raw, learns = True, False
    quantities: Tensor
    fits: Tensor  # [feature], how often it has been seen to move

    def __init__(self, quantities: list[bool]) -> None:
        super().__init__((len(quantities),), [IdentityLayer(len(quantities))])
        self.has_quantities = any(quantities)
        self.register_buffer("quantities", torch.tensor(quantities), persistent=False)
        self.register_buffer("fits", torch.zeros(len(quantities)))

    def fit_input(self, samples: Tensor) -> None:
        """Take the mean of a feature's first few fits, whenever in the run it begins to move.

        After that its scale moves only while its values lie far outside. One that followed a policy into the narrow
        range of good play would squash the rest, and shift the ground under what has been learned.
        """
        if not self.has_quantities:
            return
        centre, spread = robust_scale(samples.to(self.centre.device))
        moved = self.quantities & ~spread.isnan()
        self.fits += moved
        has_strayed = (centre - self.centre).abs() + spread > REACH * self.spread
        rate = (1 / self.fits).where(self.fits <= FIRST_FITS, has_strayed / FIRST_FITS)
        follows = moved | (self.quantities & (self.fits == 0))
        self.centre.copy_(self.centre.lerp(centre, rate.clamp(max=1)).where(follows, self.centre))
        self.spread.copy_(self.spread.log().lerp(spread.log(), rate).exp().where(moved, self.spread))

    def normalise(self, raw: Tensor) -> Tensor:
        if not self.has_quantities:
            return raw
        return ((raw - self.centre) / self.spread).asinh().clamp(-OUTLIER, OUTLIER).where(self.quantities, raw)
