"""A user's `nn.Sequential` as text, so that a saved file can hold it as data, and as the stages of an encoder."""

import json
from collections.abc import Iterator

import torch
from torch import nn

from reconmem.errors import InputError, check_range
from reconmem.memory.encoders.stages import Shape, Stage, output_shape, stacked

_WINDOW = ("kernel_size", "stride", "padding")
ARGUMENTS: dict[type[nn.Module], tuple[str, ...]] = {
    nn.Conv2d: ("in_channels", "out_channels", *_WINDOW, "dilation", "groups", "bias", "padding_mode"),
    nn.Linear: ("in_features", "out_features", "bias"),
    nn.ReLU: (),
    nn.MaxPool2d: (*_WINDOW, "dilation", "ceil_mode"),
    nn.AvgPool2d: (*_WINDOW, "ceil_mode", "count_include_pad", "divisor_override"),
    nn.AdaptiveMaxPool2d: ("output_size",),
    nn.AdaptiveAvgPool2d: ("output_size",),
    nn.Flatten: ("start_dim", "end_dim"),
}
MAX_LAYERS = 1000
KINDS = {kind.__name__: kind for kind in ARGUMENTS}
POOLINGS = (nn.MaxPool2d, nn.AvgPool2d, nn.AdaptiveMaxPool2d, nn.AdaptiveAvgPool2d)


def has_decoder(network: nn.Module) -> bool:
    return all(type(module) in (nn.Sequential, *ARGUMENTS) for module in network.modules())


def blueprint(network: nn.Module) -> str:
    """The layers and their arguments, as JSON."""
    layers = []
    for module in _flattened(network, "encoder"):
        arguments = {name: getattr(module, name) for name in ARGUMENTS[type(module)]}
        if "bias" in arguments:
            arguments["bias"] = module.bias is not None
        layers.append([type(module).__name__, arguments])
    if not any(True for _ in network.parameters()):
        raise InputError("the encoder has no Conv2d or Linear layer")
    return json.dumps(layers)


def blueprint_parameters(network: nn.Module) -> list[torch.Tensor]:
    """In the order of the stages' own. A layer that is used twice is listed twice."""
    return [parameter.detach() for module in _flattened(network, "encoder") for parameter in module.parameters()]


def _flattened(network: nn.Module, name: str) -> Iterator[nn.Module]:
    """Types must match exactly, since a subclass may compute anything."""
    if type(network) is nn.Sequential:
        for index, child in enumerate(network):
            yield from _flattened(child, f"{name}[{index}]")
    elif type(network) in ARGUMENTS:
        yield network
    else:
        raise InputError(f"{name} is a {type(network).__name__}, which has no tied decoder: use {', '.join(KINDS)}")


def blueprint_stages(text: str, input_shape: Shape) -> list[Stage]:
    """A stage ends, with any ReLUs that follow, after each pooling, stride or linear layer, and before a flattening."""
    groups: list[list[nn.Module]] = [[]]
    shape, is_whole = input_shape, False
    check_range("the number of the encoder's layers", len(layers := json.loads(text)), 1, MAX_LAYERS)
    for name, arguments in layers:
        values = {key: arguments[key] for key in ARGUMENTS[KINDS[name]]}
        module = KINDS[name](**{key: tuple(each) if isinstance(each, list) else each for key, each in values.items()})
        if groups[-1] and not isinstance(module, nn.ReLU) and (is_whole or isinstance(module, nn.Flatten)):
            groups.append([])
            is_whole = False
        groups[-1].append(module)
        strides = isinstance(module, nn.Conv2d) and max(module.stride) > 1
        is_whole = is_whole or strides or isinstance(module, (nn.Linear, *POOLINGS))
        if isinstance(module, nn.Linear) and len(shape) > 1:
            raise InputError(f"the encoder needs a Flatten before {module}")
        shape = output_shape(module, shape)
        if isinstance(module, nn.Flatten) and len(shape) > 1:
            raise InputError(f"the encoder's {module} must flatten all but the batch")
    return stacked(input_shape, groups)
