"""An encoder branch for large pictures. Strides make it many times cheaper than convolving at full size."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from reconmem.memory.encoders.encoder import Branch
from reconmem.memory.encoders.layers import TiedLayer

SMALLEST_SIDE = 49  # of a picture that gets strides
LARGEST_TOP_SIDE = 6
PATCH, STEM_CHANNELS, CHANNELS = 4, 16, 32
BACKGROUND_SAMPLES = 101
LEAST_PIXEL_SPREAD = 64  # of bytes; what only good play reaches may be far brighter than what random play saw


class StridedLayer(TiedLayer):
    """It has no bias, which would learn to shut out all but what has been seen so far."""

    def __init__(self, input_shape: tuple[int, ...], channels: int, kernel: int, stride: int) -> None:
        super().__init__()
        self.input_shape, sides = input_shape, input_shape[1:]
        top, left = (kernel // 2 if kernel > stride else (-side % stride + 1) // 2 for side in sides)  # to cover it all
        self.padding = top, left
        size = [(side + 2 * pad - kernel) // stride + 1 for side, pad in zip(sides, self.padding, strict=True)]
        self.filters = nn.Conv2d(input_shape[0], channels, kernel, stride, self.padding, bias=False)
        nn.init.kaiming_normal_(self.filters.weight)
        self.shape = (channels, *size)

    def forward(self, below: Tensor) -> tuple[Tensor, None]:
        return self.filters(below.contiguous(memory_format=torch.channels_last)).relu_(), None

    def reverse(self, units: Tensor, switches: Tensor | None) -> Tensor:
        """The transposed convolution, without the padding."""
        weight, stride, (top, left) = self.filters.weight, self.filters.stride, self.padding
        maps = units.relu().contiguous(memory_format=torch.channels_last)
        if stride == self.filters.kernel_size:  # patches that do not overlap are one product, which is faster
            patches = (maps.movedim(1, 3) @ weight.movedim(1, 3).flatten(1)).unflatten(3, (stride[0], -1))
            below = (
                patches.transpose(2, 3).reshape(len(maps), maps.shape[2] * stride[0], -1, weight.shape[1]).movedim(3, 1)
            )
        else:
            below = F.conv_transpose2d(maps, weight, stride=stride)
        return below[:, :, top : top + self.input_shape[1], left : left + self.input_shape[2]]


class StridedBranch(Branch):
    """Patches of 4×4 pixels, then 3×3 convolutions that halve the map. It sees how a picture differs from the usual."""

    stored_as = torch.bfloat16

    def __init__(self, shape: tuple[int, ...], top_channels: int) -> None:
        layers = [StridedLayer(shape, STEM_CHANNELS, PATCH, PATCH)]
        while (side := max(layers[-1].shape[1:])) > LARGEST_TOP_SIDE:
            channels = CHANNELS if side > 2 * LARGEST_TOP_SIDE else top_channels
            layers.append(StridedLayer(layers[-1].shape, channels, kernel=3, stride=2))
        super().__init__(shape, layers)
        self.centre = torch.zeros(1, *shape).contiguous(memory_format=torch.channels_last)
        self.spread = torch.tensor(1.0)

    def fit_input(self, samples: Tensor) -> None:
        """The centre is each pixel's median, so a fixed background becomes 0."""
        some = samples[:: math.ceil(len(samples) / BACKGROUND_SAMPLES)].float()
        centre = some.median(0).values
        spread = (some - centre).abs().max().clamp(min=LEAST_PIXEL_SPREAD * (samples.dtype == torch.uint8))
        self.centre.copy_(centre)
        self.spread.copy_(spread.masked_fill(spread == 0, 1))

    def normalise(self, raw: Tensor) -> Tensor:
        raw = raw.contiguous(memory_format=torch.channels_last)
        if raw.dtype == torch.uint8:  # a byte cannot be far out of range
            return raw.float().sub_(self.centre).div_(self.spread)
        return super().normalise(raw)
