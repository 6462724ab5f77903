"""A value network that adapts to the scale of the returns."""

import torch
from torch import Tensor, nn

TIME_SCALES = (2, 8, 32, 128, 512, 2048)  # steps
TIMED_STEPS = 1024  # later steps share one entry of the table
INERTIA = 32  # samples that it takes to move an entry half way


class Critic(nn.Module):
    """Predicts standardised returns and reports them in the reward's units (PopArt, van Hasselt et al. 2016).

    It is told the time. Otherwise its loss trains the controller to count steps, at the expense of the task.
    What time alone explains goes in a table. That is often most of a return, and a network that had to learn it would
    make errors as large as the advantages.
    """

    mean: Tensor
    deviation: Tensor
    rescales: Tensor
    time_scales: Tensor
    by_time: Tensor  # [step], what is to come on average, beyond what the network expects
    latest: Tensor  # the last step in the table that has been seen

    def __init__(self, inputs: int, hidden: int) -> None:
        super().__init__()
        self.hidden = nn.Linear(inputs + len(TIME_SCALES), hidden)
        self.output = nn.Linear(hidden, 1)
        nn.init.zeros_(self.output.weight)
        nn.init.zeros_(self.output.bias)
        self.register_buffer("mean", torch.tensor(0.0))
        self.register_buffer("deviation", torch.tensor(1.0))
        self.register_buffer("rescales", torch.tensor(0))
        self.register_buffer("by_time", torch.zeros(TIMED_STEPS))
        self.register_buffer("latest", torch.tensor(0))
        self.register_buffer("time_scales", torch.tensor(TIME_SCALES).float(), persistent=False)

    def forward(self, outlook: Tensor, elapsed: Tensor) -> Tensor:
        clock = 6 * (-elapsed.unsqueeze(-1) / self.time_scales).exp() - 3
        hidden = self.hidden(torch.cat([outlook, clock], -1)).relu()
        return self.by_time[elapsed.minimum(self.latest)] + self.mean + self.deviation * self.output(hidden).squeeze(-1)

    def fit_time(self, returns: Tensor, values: Tensor, elapsed: Tensor) -> Tensor:
        """Move the table by each step's mean error. Returns what it leaves of `returns` for the network."""
        times, latest = elapsed.clamp(max=TIMED_STEPS - 1), int(self.latest)
        self.by_time[latest:] = self.by_time[latest].item()
        self.latest.clamp_(min=times.max())
        errors = torch.zeros_like(self.by_time).index_add_(0, times, returns - values)
        self.by_time += errors / (times.bincount(minlength=TIMED_STEPS) + INERTIA)
        return returns - self.by_time[times]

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
