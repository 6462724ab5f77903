"""The networks that turn the controller's conclusion into an action (§2.2.4)."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from reconmem.memory.encoders.layers import lively_linear


def task_network(inputs: int, hidden: int, outputs: int) -> nn.Sequential:
    last = nn.Linear(hidden, outputs)
    with torch.no_grad():
        last.weight.mul_(0.5)
        last.bias.zero_()
    return nn.Sequential(lively_linear(inputs, hidden), nn.ReLU(), last)


class TaskNetworks(nn.Module):
    """Several, of which the conclusion picks one. The choice learns as if it had been a softmax mixture."""

    def __init__(self, count: int, inputs: int, hidden: int, outputs: int) -> None:
        super().__init__()
        self.choice = lively_linear(inputs, count)
        self.networks = nn.ModuleList(task_network(inputs, hidden, outputs) for _ in range(count))

    def forward(self, conclusion: Tensor) -> Tensor:
        soft = self.choice(conclusion).softmax(-1)
        chosen = F.one_hot(soft.argmax(-1), len(self.networks)) + (soft - soft.detach())
        return (torch.stack([network(conclusion) for network in self.networks], -1) * chosen.unsqueeze(-2)).sum(-1)
