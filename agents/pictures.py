"""An observation, a unit key over it and their reconstruction, as RGB pictures [3, row, column] in [0, 1]."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from reconmem.agents.models.reconstructive import ReconstructiveAgent
from reconmem.agents.networks.observations import Batch
from reconmem.agents.policy import MemoryPolicy
from reconmem.memory.encoders.encoder import rescale

GOLDEN_ANGLE = 2.4  # radians


class Panels(NamedTuple):
    scene: Tensor
    key: Tensor
    reconstruction: Tensor


def scene(policy: MemoryPolicy, observation: Batch) -> Tensor:
    """The first picture of `observation`, which is a batch of one."""
    picture = policy.reader.inputs(observation)[0].to(policy.device, torch.float32)
    return _as_rgb(picture - picture.min())


@torch.no_grad()
def panels(policy: MemoryPolicy, observation: Batch, code: Tensor) -> Panels:
    """What the key with `code` [code] recalls of that picture."""
    assert isinstance(policy.agent, ReconstructiveAgent)
    encoder, key = policy.agent.encoder, policy.agent.keys(code.unsqueeze(0))
    trace = encoder([tensor.to(policy.device) for tensor in policy.reader.inputs(observation)]).trace
    picture = scene(policy, observation)
    layers = [units for units, _ in encoder.split(trace._replace(units=key))[: len(encoder.branches[0].layers)]]
    lowest = next(filter(torch.any, layers), layers[0])
    attention = lowest.mean(1, keepdim=True) if lowest.dim() > 2 else lowest.mean().view(1, 1, 1, 1)
    attention = F.interpolate(rescale(attention), picture.shape[1:])[0]
    return Panels(picture, 0.6 * attention + 0.4 * picture, _as_rgb(encoder.decode(trace, key)[0].relu()))


def _as_rgb(picture: Tensor) -> Tensor:
    """From [1, channel, row, column]. More than 3 channels, such as a grid's categories, each get a hue."""
    channels = torch.arange(picture.shape[1], device=picture.device)
    if len(channels) <= 3:
        return rescale(F.adaptive_avg_pool3d(picture, (3, None, None)))[0]
    hues = 1 + (GOLDEN_ANGLE * channels + 2 * torch.pi / 3 * channels[:3, None]).cos()  # [3, channel]
    return rescale(F.conv2d(picture, hues[..., None, None] ** 2))[0]
