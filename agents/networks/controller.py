"""The recurrent controller of §2.2."""

import torch
from torch import Tensor, nn

SHUT = -1e4  # a gate's input, at which it lets exactly nothing through
ControllerState = tuple[Tensor, ...]  # each layer's hidden state and cell, [batch, width]


class Controller(nn.Module):
    """A deep LSTM in which layer l reads [x_t, h_{t-1}^l, h_t^{l-1}], and y_t = W [h_t^1, …, h_t^L] + b."""

    def __init__(self, width: int, layers: int) -> None:
        super().__init__()
        self.width = width
        self.cells = [nn.LSTMCell((2 if layer else 1) * width, width) for layer in range(layers)]
        self.cell = nn.ModuleList(self.cells)  # registers them; the plain list keeps their type
        self.output = nn.Linear(layers * width, width)
        with torch.no_grad():
            for cell in self.cells:
                cell.bias_hh[width : 2 * width] += 1  # forget gates start open

    def initial_state(self, batch: int) -> ControllerState:
        return tuple(self.output.weight.new_zeros(batch, self.width) for _ in range(2 * len(self.cells)))

    def forward(self, x: Tensor, state: ControllerState) -> tuple[Tensor, ControllerState]:
        """One tick: x [batch, width] → y [batch, width]."""
        after: ControllerState = ()
        for layer, cell in enumerate(self.cells):
            after += cell(torch.cat([x, after[-2]], 1) if layer else x, state[2 * layer : 2 * layer + 2])
        return self.output(torch.cat(after[::2], 1)), after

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
        hidden: list[Tensor] = []
        for layer, cell in enumerate(self.cells):
            hidden.append(_fused(cell, torch.cat([inputs, *hidden[-1:]], 2), state[2 * layer : 2 * layer + 2]))
        return self.output(torch.cat(hidden, 2).flatten(0, 1).index_select(0, real)).view_as(x)


def _fused(layer: nn.LSTMCell, inputs: Tensor, state: tuple[Tensor, ...]) -> Tensor:
    """The hidden states [time, batch, width] for `inputs` [time, batch, shut + input]."""
    weights = [nn.functional.pad(layer.weight_ih, (1, 0), value=SHUT), layer.weight_hh, layer.bias_ih, layer.bias_hh]
    if inputs.is_cuda:  # cuDNN wants them end to end
        parts = torch.cat([weight.flatten() for weight in weights]).split([weight.numel() for weight in weights])
        weights = [part.view_as(weight) for part, weight in zip(parts, weights, strict=True)]
    first = [part.unsqueeze(0) for part in state]
    return torch.lstm(
        inputs, first, weights, True, num_layers=1, dropout=0.0, train=True, bidirectional=False, batch_first=False
    )[0]
