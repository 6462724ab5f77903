"""Tied layers made of other people's networks: runs of ordinary torch modules, and residual blocks."""

from collections.abc import Iterable, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.grad import conv2d_input

from reconmem.errors import InputError
from reconmem.memory.encoders.layers import TiedLayer, unpool

Shape = tuple[int, ...]
MAX_POOLINGS = (nn.MaxPool2d, nn.AdaptiveMaxPool2d)


class Residual(nn.Module):
    """body(x) + shortcut(x)"""

    def __init__(self, input_shape: Shape, body: Sequence[nn.Module], shortcut: Sequence[nn.Module]) -> None:
        super().__init__()
        self.body, self.shortcut = Stage(input_shape, body), Stage(input_shape, shortcut)

    def forward(self, below: Tensor) -> Tensor:
        return self.body(below)[0] + self.shortcut(below)[0]

    def reverse(self, units: Tensor) -> Tensor:
        return self.body.reverse(units, None) + self.shortcut.reverse(units, None)


class Stage(TiedLayer):
    """Modules in a row, of which only the last output is kept in a trace. Only ReLUs may follow a max pooling."""

    def __init__(self, input_shape: Shape, modules: Sequence[nn.Module]) -> None:
        super().__init__()
        self.steps = nn.ModuleList(modules)
        self.input_shapes, self.shape = [], input_shape
        for module in modules:
            self.input_shapes.append(self.shape)
            if isinstance(module, MAX_POOLINGS):
                self.pools, self.unpooled_size = True, self.shape[1:]
            self.shape = output_shape(module, self.shape)

    def pool(self, maps: Tensor) -> tuple[Tensor, Tensor]:
        (pooling,) = (module for module in self.steps if isinstance(module, MAX_POOLINGS))
        if isinstance(pooling, nn.AdaptiveMaxPool2d):
            return F.adaptive_max_pool2d_with_indices(maps, pooling.output_size)
        window: tuple[Any, ...] = (
            pooling.kernel_size,
            pooling.stride,
            pooling.padding,
            pooling.dilation,
            pooling.ceil_mode,
        )
        return F.max_pool2d_with_indices(maps, *window)

    def forward(self, below: Tensor) -> tuple[Tensor, Tensor | None]:
        switches = None
        if below.dim() == 4:
            below = below.contiguous(memory_format=torch.channels_last)  # the fast layout on a CPU
        for module in self.steps:
            if isinstance(module, MAX_POOLINGS):
                below, switches = self.pool(below)
            else:
                below = module(below)
        return below, switches

    def reverse(self, units: Tensor, switches: Tensor | None) -> Tensor:
        for module, shape in zip(reversed(self.steps), reversed(self.input_shapes), strict=True):
            units = _transposed(module, shape, units, switches)
        return units


def stacked(shape: Shape, groups: Iterable[Sequence[nn.Module]]) -> list[Stage]:
    stages: list[Stage] = []
    for modules in groups:
        stages.append(Stage(stages[-1].shape if stages else shape, modules))
    return stages


def output_shape(module: nn.Module, input_shape: Shape) -> Shape:
    """Of a module on the meta device."""
    try:
        return tuple(module(torch.empty(2, *input_shape, device="meta")).shape[1:])
    except (RuntimeError, ValueError, IndexError) as error:
        raise InputError(
            f"the encoder's {type(module).__name__} cannot take an input of shape {input_shape}"
        ) from error


def _transposed(module: nn.Module, input_shape: Shape, units: Tensor, switches: Tensor | None) -> Tensor:
    """A ReLU rectifies on the way down too (§2.1.2 c). Every other module is linear, given the switches."""
    match module:
        case nn.ReLU():
            return units.relu()
        case Residual():
            return module.reverse(units)
        case nn.Linear():
            return units @ module.weight
        case nn.MaxPool2d() | nn.AdaptiveMaxPool2d() if switches is not None:
            return unpool(units, switches, input_shape[1:])
        case nn.Conv2d(padding=tuple(), padding_mode="zeros"):
            geometry = module.stride, module.padding, module.dilation, module.groups
            return conv2d_input((len(units), *input_shape), module.weight, units, *geometry)
    return torch.func.vjp(module, units.new_zeros(len(units), *input_shape))[1](units)[0]
