"""A value network that adapts to the scale of the returns."""

import torch
from torch import Tensor, nn

TIME_SCALES = (2, 8, 32, 128, 512, 2048)  # steps


class Critic(nn.Module):
    """Predicts standardised returns and reports them in the reward's units (PopArt, van Hasselt et al. 2016).

    It is told the time. Otherwise its loss trains the controller to count steps, at the expense of the task.
    """

    mean: Tensor
    deviation: Tensor
    rescales: Tensor
    time_scales: Tensor

    def __init__(self, inputs: int, hidden: int) -> None:
        super().__init__()
        self.hidden = nn.Linear(inputs + len(TIME_SCALES), hidden)
        self.output = nn.Linear(hidden, 1)
        nn.init.zeros_(self.output.weight)
        nn.init.zeros_(self.output.bias)
        self.register_buffer("mean", torch.tensor(0.0))
        self.register_buffer("deviation", torch.tensor(1.0))
        self.register_buffer("rescales", torch.tensor(0))
        self.register_buffer("time_scales", torch.tensor(TIME_SCALES).float(), persistent=False)

    def forward(self, outlook: Tensor, elapsed: Tensor) -> Tensor:
        clock = 6 * (-elapsed.unsqueeze(-1) / self.time_scales).exp() - 3
        hidden = self.hidden(torch.cat([outlook, clock], -1)).relu()
        return self.mean + self.deviation * self.output(hidden).squeeze(-1)

    @torch.no_grad()
    def rescale(self, returns: Tensor) -> None:
        """Move the statistics towards those of `returns`, without changing any prediction."""
        if not returns.any():
            return  # nothing has been paid yet, so there is no scale to learn
        self.rescales += 1
        rate = max(1 / int(self.rescales), 0.02)
        mean = self.mean.lerp(returns.mean(), rate)
        variance = (1 - rate) * (self.deviation**2 + (self.mean - mean) ** 2) + rate * (returns - mean).square().mean()
        deviation = variance.sqrt().maximum(0.1 * mean.abs()).clamp(min=1e-8)
        self.output.weight *= self.deviation / deviation
        self.output.bias.copy_((self.deviation * self.output.bias + self.mean - mean) / deviation)
        self.mean.copy_(mean)
        self.deviation.copy_(deviation)
