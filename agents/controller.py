"""The two-layer recurrent controller of §2.2."""

from typing import NamedTuple

import torch
from torch import Tensor, nn


class ControllerState(NamedTuple):
    """Each is [batch, width]."""

    lower_hidden: Tensor
    lower_cell: Tensor
    upper_hidden: Tensor
    upper_cell: Tensor


class Controller(nn.Module):
    """A deep LSTM in which layer l reads [x_t, h_{t-1}^l, h_t^{l-1}], and y_t = W [h_t^1, h_t^2] + b."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.width = width
        self.lower = nn.LSTMCell(width, width)
        self.upper = nn.LSTMCell(2 * width, width)
        self.output = nn.Linear(2 * width, width)
        with torch.no_grad():
            for layer in (self.lower, self.upper):
                layer.bias_hh[width : 2 * width] += 1  # forget gates start open

    def initial_state(self, batch: int) -> ControllerState:
        return ControllerState(*(self.output.weight.new_zeros(batch, self.width) for _ in range(4)))

    def forward(self, x: Tensor, state: ControllerState) -> tuple[Tensor, ControllerState]:
        """One tick: x [batch, width] → y [batch, width]."""
        lower = self.lower(x, state[:2])
        upper = self.upper(torch.cat([x, lower[0]], 1), state[2:])
        return self.output(torch.cat([lower[0], upper[0]], 1)), ControllerState(*lower, *upper)
