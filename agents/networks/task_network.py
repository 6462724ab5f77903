"""The networks that turn the controller's conclusion into an action (§2.2.4)."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from reconmem.memory.encoders.layers import high_gain_linear


class TaskNetwork(nn.Module):
    """A normalised layer and a residual one. Its outputs start at 0, so a new agent plays at random."""

    def __init__(self, inputs: int, hidden: int, outputs: int) -> None:
        super().__init__()
        self.first = nn.Sequential(high_gain_linear(inputs, hidden), nn.LayerNorm(hidden), nn.ReLU())
        self.second = high_gain_linear(hidden, hidden)
        self.last = nn.Linear(hidden, outputs)
        for parameter in self.last.parameters():
            nn.init.zeros_(parameter)

    def forward(self, conclusion: Tensor) -> Tensor:
        hidden = self.first(conclusion)
        return self.last(hidden + self.second(hidden).relu())


def shallow_network(inputs: int, hidden: int, outputs: int) -> nn.Sequential:
    """That of checkpoint formats 1 to 4."""
    return nn.Sequential(high_gain_linear(inputs, hidden), nn.ReLU(), nn.Linear(hidden, outputs))


class TaskNetworks(nn.Module):
    """Several, of which the conclusion picks one. The choice learns as if it had been a softmax mixture."""

    def __init__(
        self, count: int, inputs: int, hidden: int, outputs: int, kind: Callable[..., nn.Module] = TaskNetwork
    ) -> None:
        super().__init__()
        self.choice = high_gain_linear(inputs, count)
        self.networks = nn.ModuleList(kind(inputs, hidden, outputs) for _ in range(count))

    def forward(self, conclusion: Tensor) -> Tensor:
        soft = self.choice(conclusion).softmax(-1)
        chosen = F.one_hot(soft.argmax(-1), len(self.networks)) + (soft - soft.detach())
        return (torch.stack([network(conclusion) for network in self.networks], -1) * chosen.unsqueeze(-2)).sum(-1)
