"""An encoder branch whose network is given, and not learned from the environment."""

import hashlib
from collections import OrderedDict
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from reconmem.archive import AnyPath
from reconmem.errors import InputError, check_range
from reconmem.memory.encoders.blueprint import blueprint, blueprint_parameters, blueprint_stages
from reconmem.memory.encoders.encoder import Branch
from reconmem.memory.encoders.networks import IMAGENET_DEVIATION, IMAGENET_MEAN, NETWORKS, published_parameters
from reconmem.memory.encoders.stages import Shape

Network = str | nn.Module  # one of NETWORKS, or an `nn.Sequential`
CONTRAST = 0.2  # the deviation of a photograph's pixels, from 0 to 1


def design(network: Network) -> str:
    """What a saved file keeps of a network, apart from its weights."""
    return blueprint(network) if isinstance(network, nn.Module) else network


def pretrained_parameters(network: Network, weights: AnyPath | None) -> list[Tensor]:
    if isinstance(network, str) and network in NETWORKS:
        return published_parameters(network, weights)
    if weights or not isinstance(network, nn.Module):
        raise InputError("an encoder of your own brings its weights with it: pass the nn.Sequential, and no file")
    return blueprint_parameters(network)


class PretrainedBranch(Branch):
    """Takes pixels from 0 to 255. A user's network gets them from 0 to 1, and a published one as it was trained.

    It keeps the first `depth` layers, or all. Its weights are zeros until `take`.
    """

    learns = False

    def __init__(self, design: str, input_shape: Shape, depth: int | None = None, cache_bytes: int = 0) -> None:
        with torch.device("meta"):  # there is no point in drawing random weights
            if design not in NETWORKS:
                stages = blueprint_stages(design, input_shape)
            elif len(input_shape) == 3 and input_shape[0] == 3:
                stages = NETWORKS[design].stages(input_shape)
            else:
                raise InputError(f"{design} takes RGB pictures, not an input of shape {input_shape}")
        if depth is not None:
            check_range("encoder_depth", depth, 1, len(stages), whole=True)
        stages = stages[:depth]
        for stage in stages:
            stage.to_empty(device=torch.get_default_device()).requires_grad_(False)
        super().__init__(input_shape, stages)
        for parameter in self.parameters():
            parameter.zero_()
        self.is_picture = len(input_shape) == 3
        mean, deviation = (IMAGENET_MEAN, IMAGENET_DEVIATION) if design in NETWORKS else ((0.0,), (1.0,))
        self.grey, self.contrast = (0.0, CONTRAST / deviation[0]) if design in NETWORKS else (0.5, CONTRAST)
        self.levels = torch.tensor([mean, deviation]).view(2, -1, 1, 1)
        if self.is_picture:
            self._set_white(255)
        self.cache_size = cache_bytes // sum(
            4 * (1 + stage.pools) * torch.Size(stage.shape).numel() for stage in stages
        )
        self.cache: OrderedDict[bytes, tuple[Tensor, ...]] = OrderedDict()

    @torch.no_grad()
    def take(self, parameters: Sequence[Tensor]) -> None:
        """Those of the whole network, in order."""
        for own, given in zip(self.parameters(), parameters[: len([*self.parameters()])], strict=True):
            if own.shape != given.shape:
                raise InputError(f"the weights do not fit the encoder: {tuple(given.shape)} for {tuple(own.shape)}")
            own.copy_(given)

    def fit_input(self, samples: Tensor) -> None:
        """An environment's pixels may run from 0 to 1."""
        if self.is_picture:
            self._set_white(255 if samples.max() > 1 else 1)

    def _set_white(self, white: float) -> None:
        self.centre.copy_(white * self.levels[0])
        self.spread.copy_(white * self.levels[1])

    def normalise(self, raw: Tensor) -> Tensor:
        return (raw - self.centre) / self.spread

    def pixels(self, signal: Tensor) -> Tensor:
        """The inverse of `normalise`."""
        return signal * self.spread + self.centre

    def embed(self, top: Tensor) -> Tensor:
        """Each channel's mean, which tells photographs apart better than its peak does."""
        return top.flatten(2).mean(2) if top.dim() > 2 else top

    def develop(self, reconstruction: Tensor) -> Tensor:
        """A deep network's reconstruction has a few extreme values, so its deviation sets the scale, not its peak."""
        if not self.is_picture:
            return super().develop(reconstruction)
        deviation = reconstruction.square().mean((1, 2, 3), keepdim=True).add(1e-20).sqrt()
        return self.grey + self.contrast * (reconstruction / deviation).clamp(-2.5, 2.5)

    def perceive(self, signal: Tensor) -> tuple[list[Tensor], list[Tensor]]:
        """Encode only the inputs that are not among the `cache_size` seen last."""
        if not self.cache_size:
            return self(signal)
        digests = [hashlib.sha256(each).digest() for each in signal.cpu().contiguous().numpy()]
        fresh = {digest: row for row, digest in enumerate(digests) if digest not in self.cache}
        if fresh:
            units, switches = self(signal[list(fresh.values())])
            parts = [*units, *(each.int() for each in switches)]
            for row, digest in enumerate(fresh):
                self.cache[digest] = tuple(part[row].clone(memory_format=torch.contiguous_format) for part in parts)
        parts = [torch.stack(rows) for rows in zip(*map(self.cache.__getitem__, digests), strict=True)]
        for digest in digests:
            self.cache.move_to_end(digest)
        while len(self.cache) > self.cache_size:
            self.cache.popitem(last=False)
        return parts[: len(self.layers)], parts[len(self.layers) :]

    def _load_from_state_dict(self, *args, **kwargs) -> None:  # type: ignore[no-untyped-def]
        self.cache.clear()  # it came from the weights that are being replaced
        super()._load_from_state_dict(*args, **kwargs)
