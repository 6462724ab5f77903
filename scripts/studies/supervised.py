"""Train a Neural Turing Machine, or an LSTM, on a sequence task with its answers given."""

import itertools
import json
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from statistics import mean
from typing import Any, NamedTuple

import numpy as np
import safetensors.torch
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.utils.tensorboard import SummaryWriter

from reconmem.agents.training.optimizer import is_hidden_matrix
from reconmem.archive import atomic_write
from reconmem.envs.sequences import Sequences
from reconmem.memory.ntm.machine import NTM
from reconmem.muon import MUON_GAIN, MuonAdam, Rule
from reconmem.scripts.console import console

CONVERGED = 0.05  # wrong bits a sequence
REPORT_EVERY = 50  # updates
TESTED = 1000  # sequences of the trained sizes
TESTED_BEYOND = 100  # sequences of each larger size
LSTM_WIDTH = 256
Size = tuple[int, ...]
Results = dict[str, list[dict[str, Any]]]  # by experiment, the `result.json` of each seed


class Task(NamedTuple):
    generator: Callable[..., Sequences]
    bits: int
    sizes: Sequence[Size]  # those trained on
    beyond: Sequence[Size]  # those tested afterwards

    def draw(self, rng: np.random.Generator, batch: int, size: Size) -> Sequences:
        return self.generator(rng, batch, self.bits, *size)


@dataclass(frozen=True)
class Experiment:
    task: Task
    sequences: int  # at most; the rate falls to a tenth over the second half
    network: Mapping[str, Any] | None = field(default_factory=dict)  # arguments of `NTM`, or None for an LSTM
    optimiser: str = "adam"
    learning_rate: float = 3e-3
    batch: int = 16
    resets_memory: bool = True


class PlainLstm(nn.Module):
    def __init__(self, input_size: int, output_size: int) -> None:
        super().__init__()
        self.lstm, self.output = nn.LSTM(input_size, LSTM_WIDTH, num_layers=2), nn.Linear(LSTM_WIDTH, output_size)

    def forward(self, inputs: Tensor, state: None) -> tuple[Tensor, None]:
        return self.output(self.lstm(inputs)[0]), None


class Learner:
    def __init__(self, experiment: Experiment, seed: int) -> None:
        self.experiment, self.task = experiment, experiment.task
        example = self.task.draw(np.random.default_rng(seed), 1, self.task.sizes[0])
        sizes = example.shown.shape[2], example.answers.shape[2]
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(seed)
            self.network = PlainLstm(*sizes) if experiment.network is None else NTM(*sizes, **experiment.network)
        self.left_over: Tensor | None = None  # the memory after the last batch, if it is never reset

    def optimiser(self) -> torch.optim.Optimizer:
        if self.experiment.optimiser == "muon":
            rules = {True: Rule(True, MUON_GAIN), False: Rule(False, 1)}
            named = self.network.named_parameters()
            return MuonAdam((name, each, rules[is_hidden_matrix(name, each, narrowest=3)]) for name, each in named)
        if self.experiment.optimiser == "rmsprop":  # with Graves's momentum
            return torch.optim.RMSprop(self.network.parameters(), alpha=0.95, momentum=0.9)
        return torch.optim.Adam(self.network.parameters(), betas=(0.9, 0.99), fused=True)

    def attempt(self, sequences: Sequences) -> tuple[Tensor, float]:
        """The loss, and the wrong bits a sequence."""
        batch, state = sequences.answers.shape[1], None
        if isinstance(self.network, NTM) and self.left_over is not None:
            memory = self.left_over[torch.arange(batch) % len(self.left_over)]
            state = self.network.initial_state(batch)._replace(memory=memory)
        logits, state = self.network(torch.from_numpy(sequences.inputs), state)
        if not self.experiment.resets_memory:
            self.left_over = state.memory.detach()
        logits, answers = logits[len(sequences.shown) :], torch.from_numpy(sequences.answers).float()
        return F.binary_cross_entropy_with_logits(logits, answers), ((logits > 0) != answers).sum().item() / batch

    @torch.no_grad()
    def wrong_bits(self, rng: np.random.Generator) -> float:
        """A sequence, over all of the trained sizes."""
        each = TESTED // len(self.task.sizes)
        return mean(self.attempt(self.task.draw(rng, each, size))[1] for size in self.task.sizes)

    @torch.no_grad()
    def wrong_share(self, rng: np.random.Generator, size: Size) -> float:
        sequences = self.task.draw(rng, TESTED_BEYOND, size)
        return self.attempt(sequences)[1] / sequences.answers[:, 0].size


def train(experiment: Experiment, seed: int, folder: Path) -> None:
    """Until it has converged. `folder` gets TensorBoard events, the weights and `result.json`."""
    learner, rng, task = Learner(experiment, seed), np.random.default_rng(seed), experiment.task
    optimiser, began = learner.optimiser(), time.monotonic()
    recent, curve, converged = [], [], False
    with SummaryWriter(folder, purge_step=0) as writer:
        for seen in itertools.count(experiment.batch, experiment.batch):
            loss, wrong = learner.attempt(
                task.draw(rng, experiment.batch, task.sizes[int(rng.integers(len(task.sizes)))])
            )
            optimiser.zero_grad()
            loss.backward()
            if not nn.utils.clip_grad_norm_(learner.network.parameters(), 1).isfinite():
                raise FloatingPointError(f"the gradient of {folder.name} is not finite after {seen:,} sequences")
            rate = experiment.learning_rate * min(1, 1.9 - 1.8 * min(1, seen / experiment.sequences))
            for group in optimiser.param_groups:
                group["lr"] = group.get("gain", 1) * rate
            optimiser.step()
            recent.append((loss.item(), wrong))
            if len(recent) == REPORT_EVERY or seen >= experiment.sequences:
                mean_loss, mean_wrong = np.mean(recent, 0).tolist()
                recent.clear()
                curve.append((seen, mean_wrong))
                writer.add_scalar("train/loss", mean_loss, seen)
                writer.add_scalar("train/wrong_bits", mean_wrong, seen)
                converged = mean_wrong < CONVERGED and learner.wrong_bits(rng) < CONVERGED
                if converged or seen >= experiment.sequences:
                    break
    result = {
        "converged": converged,
        "sequences": seen,
        "seconds": time.monotonic() - began,
        "wrong_bits": learner.wrong_bits(rng),
        "beyond": [learner.wrong_share(rng, size) for size in task.beyond],
        "curve": curve,
    }
    safetensors.torch.save_file(learner.network.state_dict(), folder / "weights.safetensors")
    with atomic_write(folder / "result.json") as file:
        file.write(json.dumps(result).encode())
    console.print(f"{folder.name}: {result['wrong_bits']:.3f} wrong bits a sequence, after {seen:,} sequences")
