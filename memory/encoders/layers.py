"""Encoder layers that also run backwards, through the same filters (§2.1.2 c and d)."""

import math
from abc import ABC, abstractmethod

import torch
import torch.nn.functional as F
from torch import Tensor, nn

GAIN = 3.0
CODE_LENGTH, CODE_DEVIATION = 3.0, 0.15  # of a block, and of the weights that read it
CENTRE_TAP, OUTER_TAP = 10.0, 0.1
TIE = 1e-4


def high_gain_linear(inputs: int, outputs: int, bias: bool = True) -> nn.Linear:
    """A layer with weights of variance 3 / inputs, nine times torch's own.

    A stack of torch's all but silences a signal, and then takes long to learn how two signals interact.
    """
    layer = nn.Linear(inputs, outputs, bias)
    with torch.no_grad():
        layer.weight *= GAIN
    return layer


def code_linear(inputs: int, outputs: int) -> nn.Linear:
    """A layer for blocks of a fixed length, such as one-hot codes. Its weights do not shrink as the blocks widen."""
    layer = nn.Linear(inputs, outputs, bias=False)
    nn.init.normal_(layer.weight, std=CODE_DEVIATION)
    return layer


def unpool(maps: Tensor, switches: Tensor, size: tuple[int, ...]) -> Tensor:
    """Return each value of `maps` [batch, channel, row, column] to where it came from, in maps of `size`."""
    blank = maps.new_zeros(len(maps), math.prod(size), maps.shape[1]).mT  # channels last in memory
    return blank.scatter_add_(2, switches.flatten(2).long(), maps.flatten(2)).unflatten(2, size)


class TiedLayer(nn.Module, ABC):
    """A filter, a ReLU and perhaps a pooling. `shape` is that of one output, channels first."""

    shape: tuple[int, ...]
    pools: bool = False
    unpooled_size: tuple[int, ...]  # rows and columns, if it pools

    @abstractmethod
    def forward(self, below: Tensor) -> tuple[Tensor, Tensor | None]:
        """Return the layer's units and, if it pools, where each maximum came from."""

    @abstractmethod
    def reverse(self, units: Tensor, switches: Tensor | None) -> Tensor:
        """Rectify, unpool and apply the transposed filters."""

    def pool(self, maps: Tensor) -> tuple[Tensor, Tensor]:
        return F.max_pool2d(maps, 2, ceil_mode=True, return_indices=True)

    def corners(self, device: torch.device) -> Tensor:
        """The switches [1, 1, place] that point at the top left of each pooling window."""
        falling = -torch.arange(math.prod(self.unpooled_size), device=device).float()
        return self.pool(falling.view(1, 1, *self.unpooled_size))[1].flatten(2).int()


class DenseLayer(TiedLayer):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.filters = nn.Linear(inputs, outputs)
        self.shape = (outputs,)

    def forward(self, below: Tensor) -> tuple[Tensor, None]:
        return self.filters(below).relu(), None

    def reverse(self, units: Tensor, switches: Tensor | None) -> Tensor:
        return units.relu() @ self.filters.weight


class ConvLayer(TiedLayer):
    """A 3×3 convolution over `input_shape` = (channel, row, column), with 2×2 max pooling if `pools`."""

    handicap: Tensor | None  # [row, column]

    def __init__(self, input_shape: tuple[int, ...], channels: int, pools: bool) -> None:
        super().__init__()
        self.filters = nn.Conv2d(input_shape[0], channels, kernel_size=3, padding=1)
        if not pools:  # a feature that starts out centred stays over what it detects, so a key can find that cell
            with torch.no_grad():
                self.filters.weight *= F.pad(torch.full((1, 1), CENTRE_TAP), (1,) * 4, value=OUTER_TAP)
        self.pools = pools
        self.register_buffer("handicap", None, persistent=False)
        self.unpooled_size = input_shape[1:]
        self.shape = (channels, *((side + 1) // 2 if pools else side for side in self.unpooled_size))

    def break_ties(self) -> None:
        """Give a pooling's tie to the first place. Otherwise rounding decides, and each runtime rounds its own way."""
        rows, columns = (torch.arange(side) % 2 for side in self.unpooled_size)
        self.handicap = TIE * (2 * rows.unsqueeze(1) + columns)

    def forward(self, below: Tensor) -> tuple[Tensor, Tensor | None]:
        responses = self.filters(below.contiguous(memory_format=torch.channels_last))  # the fast layout on a CPU
        if not self.pools:
            return responses.relu(), None
        pooled, switches = self.pool(responses if self.handicap is None else responses - self.handicap)
        return pooled.relu(), switches

    def reverse(self, units: Tensor, switches: Tensor | None) -> Tensor:
        maps = units.relu()
        if switches is not None:
            maps = unpool(maps, switches, self.unpooled_size)
        return F.conv_transpose2d(maps, self.filters.weight, padding=1)
