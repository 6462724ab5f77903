"""Sharpen a recall into a photograph, by searching for the picture that the encoder maps to the stored units.

Transposed filters are not an inverse, so one pass of §2.1.2 through a deep network gives outlines without colour. This
repeats the pass on what is still wrong, after Mahendran and Vedaldi (2015).
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from reconmem.memory.encoders.pretrained import PretrainedBranch

OCTAVES = 4  # the picture is a sum of ever coarser ones, so that broad areas settle as fast as edges
OCTAVE_GAIN = 1.5
STEP = 0.75  # of the picture's contrast
ROUGHNESS_PENALTY = 0.02  # for each layer up: a higher layer says less about the pixels


def refine(branch: PretrainedBranch, layer: int, units: Tensor, key: Tensor, steps: int) -> Tensor:
    """The normalised picture whose `layer` is nearest `units`, weighted by `key`. Both are [batch, *layer's shape]."""
    channels, *size = branch.input_shape
    sizes = [[max(1, side >> octave) for side in size] for octave in reversed(range(OCTAVES))]
    octaves = [units.new_zeros(len(units), channels, *each, requires_grad=True) for each in sizes]
    optimiser = torch.optim.Adam(octaves, betas=(0.7, 0.95), eps=1e-12)
    weights = key / (key * units.square()).flatten(1).sum(1).clamp(min=1e-12).view(-1, *[1] * (key.dim() - 1))

    def picture() -> Tensor:
        total = octaves[0]
        for octave in octaves[1:]:
            total = OCTAVE_GAIN * F.interpolate(total, octave.shape[2:], mode="bilinear") + octave
        return branch.grey + total

    with torch.enable_grad():
        for step in range(steps):
            signal = picture()
            error = (weights * (branch(signal, layer + 1)[0][-1] - units).square()).sum()
            roughness = sum((signal / branch.contrast).diff(dim=axis).square().mean((1, 2, 3)).sum() for axis in (2, 3))
            optimiser.zero_grad()
            (error + ROUGHNESS_PENALTY * layer * roughness).backward()
            optimiser.param_groups[0]["lr"] = STEP * branch.contrast * (1 - step / steps) / (5 + 5 * layer)
            optimiser.step()
    return picture().detach()
