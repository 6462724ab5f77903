"""The Neural Turing Machine (Graves, Wayne and Danihelka 2014), and NTM1 (Zhang, Yu and Zhou 2015)."""

from typing import NamedTuple, get_args

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from reconmem.errors import InputError, check_choice, check_flag, check_range
from reconmem.memory.ntm import operations
from reconmem.memory.settings import Addressing, Controller

BLANK = 1e-6  # with CLIP, after Collier and Beel (2018)
CLIP = 20.0
STRENGTH_GAIN, POWER_GAIN = 5.0, 3.0  # a head starts out sharp enough to hold its place over a whole sequence
GATE_BIAS = -3.0  # and going by location
NTM1_SMOOTHING = 0.5


class NTMState(NamedTuple):
    memory: Tensor  # [batch, row, column], which the heads write
    hidden_memory: Tensor  # the same, which NTM1's heads read; it has no rows in a plain NTM
    weights: Tensor  # [batch, head, row]: the write heads, then the read heads
    reads: Tensor  # [batch, read head × column]
    hidden: Tensor  # [batch, hidden_size], the controller's output
    cell: Tensor  # the same; it stays 0 in a feed-forward controller


class NTM(nn.Module):
    """Called as `nn.LSTM` is: outputs, state = ntm(inputs, state). The outputs are logits.

    On each step the controller takes the input and the last reads. Every head then addresses the memory as it stands,
    the read heads read it, and the write heads write. With a `smoothing` above 0 this is NTM1, whose read heads address
    and read hidden ← smoothing × hidden + (1 − smoothing) × memory.

    `stride_bias` starts the write heads moving on a row each step, so that a sequence is there to be read from the
    first update. Set it to 0 where several inputs belong in one row.
    """

    def __init__(
        self,
        input_size: int,
        output_size: int,
        hidden_size: int = 100,
        rows: int = 128,
        columns: int = 20,
        read_heads: int = 1,
        write_heads: int = 1,
        controller: Controller = "lstm",
        addressing: Addressing = "full",
        max_shift: int = 1,
        smoothing: float = 0.0,
        stride_bias: float = 2.0,
        batch_first: bool = False,
    ) -> None:
        super().__init__()
        sizes = {"input_size": input_size, "output_size": output_size, "hidden_size": hidden_size, "rows": rows}
        for name, size in {**sizes, "columns": columns, "read_heads": read_heads, "write_heads": write_heads}.items():
            check_range(name, size, 1, whole=True)
        check_choice("controller", controller, get_args(Controller))
        check_choice("addressing", addressing, get_args(Addressing))
        check_range("max_shift", max_shift, 0, 1000, whole=True)
        check_range("smoothing", smoothing, 0, 0.999)
        check_range("stride_bias", stride_bias, -CLIP, CLIP)
        check_flag("batch_first", batch_first)
        self.input_size, self.hidden_size, self.rows, self.columns = input_size, hidden_size, rows, columns
        self.read_heads, self.write_heads = read_heads, write_heads
        self.smoothing, self.batch_first = smoothing, batch_first

        sensed = input_size + read_heads * columns
        self.controller = nn.LSTMCell(sensed, hidden_size) if controller == "lstm" else nn.Linear(sensed, hidden_size)
        self.head_sizes = [columns, 1] + [1, 2 * max_shift + 1, 1] * (addressing == "full")  # k, β, then g, s, γ
        self.control_sizes = [(write_heads + read_heads) * sum(self.head_sizes), *[write_heads * columns] * 2]
        self.controls = nn.Linear(hidden_size, sum(self.control_sizes))
        if addressing == "full":
            with torch.no_grad():
                heads = self.controls.bias[: self.control_sizes[0]].view(-1, sum(self.head_sizes))
                _, _, gates, shifts, _ = heads.split(self.head_sizes, 1)
                gates += GATE_BIAS
                shifts[:write_heads, max_shift + 1 : max_shift + 2] += stride_bias
        self.output = nn.Linear(hidden_size + read_heads * columns, output_size)
        # By content alone, rows that start out equal could never be told apart.
        self.first_memory = nn.Parameter(0.1 * torch.randn(rows, columns)) if addressing == "content" else None

    def initial_state(self, batch: int) -> NTMState:
        """Every head starts on row 0."""
        zeros = self.output.weight.new_zeros
        memory = zeros(batch, self.rows, self.columns) + (BLANK if self.first_memory is None else self.first_memory)
        weights = F.pad(zeros(batch, self.write_heads + self.read_heads, 1) + 1, (0, self.rows - 1))
        hidden_memory = memory.clone() if self.smoothing else zeros(batch, 0, self.columns)
        controller = (zeros(batch, self.hidden_size) for _ in range(2))
        return NTMState(memory, hidden_memory, weights, zeros(batch, self.read_heads * self.columns), *controller)

    def forward(self, inputs: Tensor, state: NTMState | None = None) -> tuple[Tensor, NTMState]:
        """[time, batch, input] → [time, batch, output], or with the first two axes swapped if `batch_first`."""
        time = int(self.batch_first)
        if inputs.dim() != 3 or inputs.shape[2] != self.input_size or not inputs.shape[time]:
            axes = "batch, time" if self.batch_first else "time, batch"
            raise InputError(f"the inputs must be [{axes}, {self.input_size}], not {list(inputs.shape)}")
        state = self.initial_state(inputs.shape[1 - time]) if state is None else state
        hidden, reads = [], []
        for each in inputs.unbind(time):
            state = self.advance(each, state)
            hidden.append(state.hidden)
            reads.append(state.reads)
        return self._emit(torch.stack(hidden, time), torch.stack(reads, time)), state

    def step(self, inputs: Tensor, state: NTMState) -> tuple[Tensor, NTMState]:
        """One step: [batch, input] → [batch, output]."""
        state = self.advance(inputs, state)
        return self._emit(state.hidden, state.reads), state

    def advance(self, inputs: Tensor, state: NTMState) -> NTMState:
        sensed = torch.cat([inputs, state.reads], 1)
        if isinstance(self.controller, nn.LSTMCell):
            hidden, cell = self.controller(sensed, (state.hidden, state.cell))
        else:
            hidden, cell = self.controller(sensed).tanh(), state.cell
        heads, erase, add = self.controls(hidden).clamp(-CLIP, CLIP).split(self.control_sizes, 1)
        weights = self._address(heads.unflatten(1, (-1, sum(self.head_sizes))), state)
        writing, reading = weights.split([self.write_heads, self.read_heads], 1)
        reads = operations.read(state.hidden_memory if self.smoothing else state.memory, reading).flatten(1)
        erase, add = (each.unflatten(1, (-1, self.columns)) for each in (erase.sigmoid(), add.tanh()))
        memory = operations.write(state.memory, writing, erase, add)
        hidden_memory = memory.lerp(state.hidden_memory, self.smoothing) if self.smoothing else state.hidden_memory
        return NTMState(memory, hidden_memory, weights, reads, hidden, cell)

    def _address(self, heads: Tensor, state: NTMState) -> Tensor:
        keys, strengths, *by_location = heads.split(self.head_sizes, 2)
        strengths = STRENGTH_GAIN * F.softplus(strengths)
        if self.smoothing:
            split = (part.split([self.write_heads, self.read_heads], 1) for part in (keys, strengths))
            weights = torch.cat(
                [*map(operations.by_content, (state.memory, state.hidden_memory), *split, strict=True)], 1
            )
        else:
            weights = operations.by_content(state.memory, keys, strengths)
        if not by_location:
            return weights
        gates, shifts, powers = by_location
        weights = operations.interpolate(weights, state.weights, gates.sigmoid())
        return operations.sharpen(operations.shift(weights, shifts.softmax(2)), 1 + POWER_GAIN * F.softplus(powers))

    def _emit(self, hidden: Tensor, reads: Tensor) -> Tensor:
        return self.output(torch.cat([hidden, reads], -1))
