"""Networks that were trained elsewhere: VGG-16 and ResNet-18 from timm's weights."""

import hashlib
import logging
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import NamedTuple

import safetensors.torch
from torch import Tensor, nn

from reconmem.archive import AnyPath
from reconmem.errors import InputError
from reconmem.memory.encoders.stages import Residual, Shape, Stage, stacked

Weights = Mapping[str, Tensor]
Filter = tuple[Tensor, Tensor]  # a weight and a bias
VGG_BLOCKS = ((64, 64), (128, 128), (256, 256, 256), (512, 512, 512), (512, 512, 512))
RESNET_WIDTHS = (64, 128, 256, 512)
BATCH_NORM_EPSILON = 1e-5
IMAGENET_MEAN, IMAGENET_DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def vgg16(shape: Shape) -> list[Stage]:
    """§2.1.1's six layers: the five pooled blocks, then the class scores."""
    groups, channels = [], shape[0]
    for widths in VGG_BLOCKS:
        block: list[nn.Module] = []
        for width in widths:
            block += [nn.Conv2d(channels, width, 3, padding=1), nn.ReLU()]
            channels = width
        groups.append([*block, nn.MaxPool2d(2)])
    hidden = [nn.Linear(channels * 7 * 7, 4096), nn.ReLU(), nn.Linear(4096, 4096), nn.ReLU()]
    return stacked(shape, [*groups, [nn.AdaptiveAvgPool2d(7), nn.Flatten(), *hidden, nn.Linear(4096, 1000)]])


def vgg16_filters(weights: Weights) -> Iterator[Filter]:
    convolutions = (f"features.{index}" for index in (0, 2, 5, 7, 10, 12, 14, 17, 19, 21, 24, 26, 28))
    for name in convolutions:
        yield weights[f"{name}.weight"], weights[f"{name}.bias"]
    for name in ("pre_logits.fc1", "pre_logits.fc2", "head.fc"):
        yield weights[f"{name}.weight"].flatten(1), weights[f"{name}.bias"]


def resnet18(shape: Shape) -> list[Stage]:
    """Six layers too: the pooled stem, the four pairs of residual blocks, then the class scores."""
    stages = [Stage(shape, [nn.Conv2d(shape[0], 64, 7, 2, 3), nn.ReLU(), nn.MaxPool2d(3, 2, 1)])]
    for width in RESNET_WIDTHS:
        first = _block(stages[-1].shape, width)
        stages.append(Stage(stages[-1].shape, [first, nn.ReLU(), _block(first.body.shape, width), nn.ReLU()]))
    return [*stages, Stage(stages[-1].shape, [nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(512, 1000)])]


def _block(shape: Shape, width: int) -> Residual:
    stride = width // shape[0]
    body = [nn.Conv2d(shape[0], width, 3, stride, 1), nn.ReLU(), nn.Conv2d(width, width, 3, 1, 1)]
    return Residual(shape, body, [nn.Conv2d(shape[0], width, 1, stride)] if stride > 1 else [])


def resnet18_filters(weights: Weights) -> Iterator[Filter]:
    yield folded(weights, "conv1", "bn1")
    for block in (f"layer{layer}.{index}" for layer in range(1, 5) for index in range(2)):
        yield folded(weights, f"{block}.conv1", f"{block}.bn1")
        yield folded(weights, f"{block}.conv2", f"{block}.bn2")
        if f"{block}.downsample.0.weight" in weights:
            yield folded(weights, f"{block}.downsample.0", f"{block}.downsample.1")
    yield weights["fc.weight"], weights["fc.bias"]


def folded(weights: Weights, convolution: str, norm: str) -> Filter:
    """One convolution that does what `convolution` and then the BatchNorm `norm` do."""
    gain = weights[f"{norm}.weight"] * (weights[f"{norm}.running_var"] + BATCH_NORM_EPSILON).rsqrt()
    bias = weights[f"{norm}.bias"] - gain * weights[f"{norm}.running_mean"]
    return weights[f"{convolution}.weight"] * gain.view(-1, 1, 1, 1), bias


class Published(NamedTuple):
    repository: str  # on the Hugging Face hub
    revision: str
    stages: Callable[[Shape], list[Stage]]
    filters: Callable[[Weights], Iterator[Filter]]  # in the order of the stages' parameters


NETWORKS = {
    "resnet18": Published(
        "timm/resnet18.a1_in1k", "491b427b45c94c7fb0e78b5474cc919aff584bbf", resnet18, resnet18_filters
    ),
    "vgg16": Published("timm/vgg16.tv_in1k", "b8d8aa2dd860af9233c8c67385a8097fd6c35d3f", vgg16, vgg16_filters),
}


def published_parameters(name: str, file: AnyPath | None = None) -> list[Tensor]:
    """From a safetensors `file`, or else from the hub."""
    with _opened(name, file) as weights:
        return [tensor for each in NETWORKS[name].filters(weights) for tensor in each]


def published_digest(name: str, file: AnyPath | None = None) -> str:
    """Of the values as they were published: a file's layout may vary, and folding rounds differently on each CPU."""
    digest = hashlib.sha256()
    with _opened(name, file) as weights:
        for key in sorted(weights):
            if weights[key].is_floating_point():
                digest.update(weights[key].float().numpy().data)
    return digest.hexdigest()


@contextmanager
def _opened(name: str, file: AnyPath | None) -> Iterator[Weights]:
    path = os.path.expanduser(file) if file else _download(NETWORKS[name].repository, NETWORKS[name].revision)
    try:
        yield safetensors.torch.load_file(path)
    except (OSError, KeyError, RuntimeError, safetensors.SafetensorError) as error:
        raise InputError(f"cannot read {path} as timm's {name} in safetensors ({error!r})") from error


def _download(repository: str, revision: str) -> str:
    import huggingface_hub  # here, or every command would wait for it at start-up

    log = logging.getLogger("huggingface_hub")
    level = log.level
    log.setLevel(logging.ERROR)  # it warns of every retry
    try:
        return huggingface_hub.hf_hub_download(repository, "model.safetensors", revision=revision)
    except Exception as error:  # the hub's client lets its HTTP library's errors through
        raise InputError(
            f"cannot download {repository} from the Hugging Face hub ({type(error).__name__}): check the network, "
            "or give a copy of its model.safetensors as the weights"
        ) from error
    finally:
        log.setLevel(level)
