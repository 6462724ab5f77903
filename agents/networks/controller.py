"""The recurrent controller of §2.2, and the same with gated recurrent units."""

import math

import torch
from torch import Tensor, nn

SHUT = -1e4  # a gate's input, at which it lets exactly nothing through
ControllerState = tuple[Tensor, ...]  # each layer's hidden state and any cell, [batch, width]


class Controller(nn.Module):
    """A deep LSTM in which layer l reads [x_t, h_{t-1}^l, h_t^{l-1}], and y_t = W [h_t^1, …, h_t^L] + b."""

    cell_class: type[nn.LSTMCell] | type[nn.GRUCell] = nn.LSTMCell
    parts = 2  # of a layer's state

    def __init__(self, width: int, layers: int) -> None:
        super().__init__()
        self.width = width
        self.cells = [self.cell_class((2 if layer else 1) * width, width) for layer in range(layers)]
        self.cell = nn.ModuleList(self.cells)  # registers them; the plain list keeps their type
        self.output = nn.Linear(layers * width, width)
        with torch.no_grad():
            for cell in self.cells:
                cell.bias_hh[width : 2 * width] += 1  # the gates that keep the state start open

    def initial_state(self, batch: int) -> ControllerState:
        return tuple(self.output.weight.new_zeros(batch, self.width) for _ in range(self.parts * len(self.cells)))

    def forward(self, x: Tensor, state: ControllerState) -> tuple[Tensor, ControllerState]:
        """One tick: x [batch, width] → y [batch, width]."""
        after: ControllerState = ()
        for layer, cell in enumerate(self.cells):
            after += self._tick(cell, torch.cat([x, after[-self.parts]], 1) if layer else x, self._of(layer, state))
        return self.output(torch.cat(after[:: self.parts], 1)), after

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
            weights = [torch.cat([self._shutting(cell), cell.weight_ih], 1), cell.weight_hh, cell.bias_ih, cell.bias_hh]
            if x.is_cuda:  # cuDNN wants them end to end
                joined = torch.cat([each.flatten() for each in weights]).split([each.numel() for each in weights])
                weights = [part.view_as(each) for part, each in zip(joined, weights, strict=True)]
            first = [part.unsqueeze(0) for part in self._of(layer, state)]
            hidden.append(self._fused(torch.cat([inputs, *hidden[-1:]], 2), first, weights))
        return self.output(torch.cat(hidden, 2).flatten(0, 1).index_select(0, real)).view_as(x)

    def _of(self, layer: int, state: ControllerState) -> ControllerState:
        return state[self.parts * layer : self.parts * (layer + 1)]

    def _tick(self, cell: nn.RNNCellBase, x: Tensor, state: ControllerState) -> ControllerState:
        return cell(x, state)

    def _shutting(self, cell: nn.RNNCellBase) -> Tensor:
        """The weights [gate × width, 1] of the input that clears the state."""
        return torch.full_like(cell.bias_ih, SHUT).unsqueeze(1)

    def _fused(self, inputs: Tensor, first: list[Tensor], weights: list[Tensor]) -> Tensor:
        """The hidden states [time, batch, width] for `inputs` [time, batch, shut + input]."""
        return torch.lstm(inputs, first, weights, True, 1, 0.0, True, bidirectional=False, batch_first=False)[0]


class GruController(Controller):
    cell_class, parts = nn.GRUCell, 1

    def __init__(self, width: int, layers: int) -> None:
        """Its units start with time scales from 1 step to 1,000 (Tallec and Ollivier 2018)."""
        super().__init__(width, layers)
        for cell in self.cells:
            cell.bias_hh.data[width : 2 * width] = torch.linspace(0, math.log(1000), width)

    def _tick(self, cell: nn.RNNCellBase, x: Tensor, state: ControllerState) -> ControllerState:
        return (cell(x, *state),)

    def _shutting(self, cell: nn.RNNCellBase) -> Tensor:
        """With both gates shut, the state becomes the candidate, whose bias must then be cancelled."""
        return nn.functional.pad(-cell.bias_ih[2 * self.width :], (2 * self.width, 0), value=SHUT).unsqueeze(1)

    def _fused(self, inputs: Tensor, first: list[Tensor], weights: list[Tensor]) -> Tensor:
        return torch.gru(inputs, first[0], weights, True, 1, 0.0, True, bidirectional=False, batch_first=False)[0]
