"""Statistics that put features on a scale that networks learn from."""

import math

import torch
from torch import Tensor, nn

LIMIT = 10  # deviations; a feature that pre-training never saw move must not swamp the rest
RIDGE = 0.5  # directions with less variance than this are not amplified to 1
OUTLIER = 5  # deviations
VARIANCE_FLOOR = 0.01
SLOWEST_RATE = 0.004  # of a running statistic, for each rollout
COMMONEST_SHARE = 0.01


class Standardiser(nn.Module):
    """Brings each feature to mean 0 and deviation about 1."""

    mean: Tensor
    deviation: Tensor

    def __init__(self, features: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(features))
        self.register_buffer("deviation", torch.ones(features))

    def fit(self, samples: Tensor) -> None:
        """`samples` is [sample, feature]."""
        if samples.numel():
            self.mean.copy_(samples.mean(0))
            self.deviation.copy_(_floored(samples.std(0, correction=0)))

    def follow(self, samples: Tensor, rate: float) -> None:
        """Move a share of the way to the statistics of `samples`."""
        if samples.numel():
            deviation = (samples - self.mean).square().mean(0).sqrt()
            self.mean.lerp_(samples.mean(0), rate)
            self.deviation.square_().lerp_(_floored(deviation).square(), rate).sqrt_()

    def forward(self, features: Tensor) -> Tensor:
        return ((features - self.mean) / self.deviation).clamp(-LIMIT, LIMIT)


def _floored(deviation: Tensor) -> Tensor:
    """So that a nearly silent feature is not blown up."""
    return deviation + 0.1 * deviation.mean() + 1e-3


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
        standard = super().forward(samples).cpu().double()  # not every device has doubles
        variances, axes = torch.linalg.eigh(standard.T @ standard / len(standard))
        self.rotation.copy_(axes * (variances + RIDGE).rsqrt() @ axes.T)

    def forward(self, features: Tensor) -> Tensor:
        return super().forward(features) @ self.rotation


class Unchanged(nn.Identity):
    """For features that need no statistics."""

    def fit(self, samples: Tensor) -> None:
        pass

    def follow(self, samples: Tensor, rate: float) -> None:
        pass


class RunningStandardiser(nn.Module):
    """Standardises features whose distribution follows the policy.

    It takes note of what passes with a gradient, and moves only on `update`, so a replay gives what was collected.
    """

    mean: Tensor
    variance: Tensor
    updates: Tensor

    def __init__(self, features: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(features))
        self.register_buffer("variance", torch.ones(features))
        self.register_buffer("updates", torch.tensor(0))
        self.sample: Tensor | None = None

    def forward(self, features: Tensor) -> Tensor:
        """`features` is [..., feature]."""
        if torch.is_grad_enabled():
            self.sample = features.detach()
        return ((features - self.mean) * (self.variance + VARIANCE_FLOOR).rsqrt()).clamp_(-OUTLIER, OUTLIER)

    def update(self, pace: float = 1.0) -> None:
        if self.sample is not None:
            sample, self.sample = self.sample.flatten(0, -2), None
            self.updates += 1
            rate = max(1 / int(self.updates), pace * SLOWEST_RATE)
            self.mean.lerp_(sample.mean(0), rate)
            self.variance.lerp_((sample - self.mean).square().mean(0), rate)


def robust_scale(samples: Tensor) -> tuple[Tensor, Tensor]:
    """Each feature's median, and its median distance from that, which is NaN if it never moves.

    `samples` is [sample, feature]. No value counts for more than `COMMONEST_SHARE` of them. So a feature that is nearly
    always 0 is scaled by what it says when it speaks, and a rare spike is outvoted.
    """
    ordered, most = samples.T.sort(1).values, math.ceil(COMMONEST_SHARE * len(samples))
    ordered[:, most:] = ordered[:, most:].where(ordered[:, most:] != ordered[:, :-most], math.nan)
    centre = ordered.nanmedian(1, keepdim=True).values
    distances = (ordered - centre).abs()
    return centre.squeeze(1), distances.where(distances > 0, math.nan).nanmedian(1).values
