"""Fixed statistics that put a frozen encoder's features on a scale that networks learn from."""

import torch
from torch import Tensor, nn

LIMIT = 10  # deviations; a feature that pre-training never saw move must not swamp the rest
RIDGE = 0.5  # directions with less variance than this are not amplified to 1


class Standardiser(nn.Module):
    """Brings each feature to mean 0 and deviation about 1."""

    mean: Tensor
    deviation: Tensor

    def __init__(self, features: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(features))
        self.register_buffer("deviation", torch.ones(features))

    def fit(self, samples: Tensor) -> None:
        """`samples` is [sample, feature]. The floor keeps a nearly silent feature from being blown up."""
        if samples.numel():
            deviation = samples.std(0, correction=0)
            self.mean.copy_(samples.mean(0))
            self.deviation.copy_(deviation + 0.1 * deviation.mean() + 1e-3)

    def forward(self, features: Tensor) -> Tensor:
        return ((features - self.mean) / self.deviation).clamp(-LIMIT, LIMIT)


class Whitener(Standardiser):
    """Also decorrelates the features (ZCA).

    Otherwise a contrast that many features share, such as picture against blank, decides every cosine, and a
    detail, such as a matching tag, goes unnoticed.
    """

    rotation: Tensor

    def __init__(self, features: int) -> None:
        super().__init__(features)
        self.register_buffer("rotation", torch.eye(features))

    def fit(self, samples: Tensor) -> None:
        super().fit(samples)
        standard = super().forward(samples).double()
        variances, axes = torch.linalg.eigh(standard.T @ standard / len(standard))
        self.rotation.copy_(axes * (variances + RIDGE).rsqrt() @ axes.T)

    def forward(self, features: Tensor) -> Tensor:
        return super().forward(features) @ self.rotation
