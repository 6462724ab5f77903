"""Teach a pretrained network new classes, which changes how it recalls old traces (§2.1.2, §3)."""

import torch
import torch.nn.functional as F
from torch import Tensor

from reconmem.memory.encoders.encoder import Encoder

BATCH = 32
LEARNING_RATE = 3e-5
SHARPNESS = 20
JITTER = 0.25


def learn_classes(
    encoder: Encoder, pictures: Tensor, classes: Tensor, updates: int, generator: torch.Generator
) -> None:
    """Draw the embeddings of shifted and scaled `pictures` [picture, RGB, row, column] towards their class's mean."""
    device = encoder.pretrained.device

    def embed(batch: Tensor) -> Tensor:
        return F.normalize(encoder.encode(encoder.normalise([batch.to(device)])).embedding)

    with torch.no_grad():
        embeddings = torch.cat([embed(batch.float()) for batch in pictures.split(BATCH)])
    classes = classes.to(device)
    means = F.normalize(F.one_hot(classes).T.float() @ embeddings)
    optimiser = torch.optim.Adam(encoder.requires_grad_(True).parameters(), LEARNING_RATE)
    try:
        for update in range(updates):
            chosen = torch.randint(len(pictures), (BATCH,), generator=generator)
            with torch.enable_grad():
                logits = SHARPNESS * embed(_jittered(pictures[chosen].float(), generator)) @ means.T
                F.cross_entropy(logits, classes[chosen]).backward()
            optimiser.param_groups[0]["lr"] = LEARNING_RATE * min(1, 2 * (1 - update / updates))
            optimiser.step()
            optimiser.zero_grad()
    finally:
        encoder.requires_grad_(False)


def _jittered(pictures: Tensor, generator: torch.Generator) -> Tensor:
    scale, shift = (JITTER * (2 * torch.rand(len(pictures), 2, 2, generator=generator) - 1)).unbind(2)
    affine = torch.cat([torch.diag_embed(1 + scale[:, :1].expand(-1, 2)), shift.unsqueeze(2)], 2)
    grid = F.affine_grid(affine, list(pictures.shape), align_corners=False)
    return F.grid_sample(pictures, grid, padding_mode="border", align_corners=False)
