"""The two-layer recurrent controller of §2.2."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

SHUT = -1e4  # a gate's input, at which it lets exactly nothing through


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

    def run(self, x: Tensor, starts: Tensor, state: ControllerState) -> Tensor:
        """Every tick of x [time, batch, width] at once, with the state cleared where `starts` [time, batch] is true.

        Fused kernels cannot clear a state midway. So a blank tick goes before each start, with one more input, which
        shuts all the gates.
        """
        time, batch, width = x.shape
        ticks = torch.arange(time, device=x.device).unsqueeze(1) + starts.cumsum(0)
        real = (ticks * batch + torch.arange(batch, device=x.device)).flatten()
        blanks = x.new_zeros((int(ticks.max()) + 1) * batch, width + 1)
        blanks[:, 0] = 1
        inputs = blanks.index_copy(0, real, nn.functional.pad(x.flatten(0, 1), (1, 0))).view(-1, batch, width + 1)
        lower = _fused(self.lower, inputs, state[:2])
        upper = _fused(self.upper, torch.cat([inputs, lower], 2), state[2:])
        return self.output(torch.cat([lower, upper], 2).flatten(0, 1).index_select(0, real)).view_as(x)


def _fused(layer: nn.LSTMCell, inputs: Tensor, state: tuple[Tensor, ...]) -> Tensor:
    """The hidden states [time, batch, width] for `inputs` [time, batch, shut + input]."""
    weights = [nn.functional.pad(layer.weight_ih, (1, 0), value=SHUT), layer.weight_hh, layer.bias_ih, layer.bias_hh]
    first = [part.unsqueeze(0) for part in state]
    return torch.lstm(
        inputs, first, weights, True, num_layers=1, dropout=0.0, train=True, bidirectional=False, batch_first=False
    )[0]
