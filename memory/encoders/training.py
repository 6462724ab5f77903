"""Encoder pre-training: tied reconstruction, plus classification or, with no labels, spreading out (§2.1)."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from reconmem.memory.encoders.encoder import Encoder
from reconmem.memory.encoders.keys import FactorisedKey
from reconmem.memory.encoders.pretrained import PretrainedBranch
from reconmem.memory.encoders.statistics import Standardiser, Unchanged
from reconmem.memory.encoders.strided import StridedBranch
from reconmem.muon import MUON_GAIN, MuonAdam, Rule

BATCH = 64
LEARNING_RATE = 6e-3
# For large pictures with no labels. A higher rate leaves only filters for what random play happens to show.
GENTLE_LEARNING_RATE = 5e-4
FURTHER_LEARNING_RATE = 1e-4
STATISTICS_SAMPLES = 2048
NEAR = 0.15  # a mean squared gap between standardised embeddings


class Labelled(NamedTuple):
    inputs: Sequence[Tensor]  # one [sample, ...] tensor for each branch
    classes: Tensor  # [sample, class], 1 where the class is present


def pretrain(
    encoder: Encoder,
    inputs: Sequence[Tensor],
    labelled: Labelled | None = None,
    *,
    updates: int,
    generator: torch.Generator,
    progress: Callable[[range], Iterable[int]] = iter,
) -> dict[str, float]:
    """Train `encoder` on `inputs` (one [sample, ...] tensor a branch), fit its statistics and freeze it.

    A pretrained network stays as it is. Returns the last losses.
    """
    for branch, samples in zip(encoder.branches, inputs, strict=True):
        branch.fit_input(samples)
    if any(isinstance(branch, PretrainedBranch) for branch in encoder.branches):
        labelled = None  # the labels are of what a pretrained network sees
    is_gentle = labelled is None and any(isinstance(branch, StridedBranch) for branch in encoder.branches)
    rate = GENTLE_LEARNING_RATE if is_gentle else LEARNING_RATE
    losses = _train(encoder, inputs, labelled, updates, rate, generator, progress, muon=not is_gentle)
    if not encoder.is_raw:
        fit_statistics(encoder, _draw(inputs, STATISTICS_SAMPLES, generator, encoder), generator)
    encoder.pretrained.fill_(True)
    return losses


def train_further(
    encoder: Encoder, inputs: Sequence[Tensor], updates: int, generator: torch.Generator, pace: float = 1.0
) -> dict[str, float]:
    """§2.1.2: stored traces stay as they are, and are recalled through the new filters."""
    return _train(encoder, inputs, None, updates, pace * FURTHER_LEARNING_RATE, generator, iter, muon=False)


def _train(
    whole: Encoder,
    inputs: Sequence[Tensor],
    labelled: Labelled | None,
    updates: int,
    learning_rate: float,
    generator: torch.Generator,
    progress: Callable[[range], Iterable[int]],
    muon: bool,
) -> dict[str, float]:
    learned = [index for index, branch in enumerate(whole.branches) if branch.learns]
    if not learned:
        return {}
    encoder, inputs = Encoder([whole.branches[index] for index in learned]), [inputs[index] for index in learned]
    trained = nn.ModuleList([encoder.requires_grad_(True)])
    if labelled is not None:
        labelled = labelled._replace(inputs=[labelled.inputs[index] for index in learned])
        sizes = encoder.embedding_size, labelled.classes.shape[1]
        classifier = nn.utils.skip_init(nn.Linear, *sizes, device=whole.pretrained.device)
        for parameter in classifier.parameters():
            nn.init.zeros_(parameter)
        trained.append(classifier)
        frequency, variance = labelled.classes.mean().item(), labelled.classes.var().item() + 1e-3
    by_muon, by_adam = Rule(True, MUON_GAIN), Rule(False, 1)
    optimiser = MuonAdam(
        (name, each, by_muon if muon and each.dim() == 4 else by_adam) for name, each in trained.named_parameters()
    )

    losses: dict[str, Tensor] = {}
    for update in progress(range(updates)):
        batch = _draw(inputs, BATCH, generator, whole)
        losses["reconstruction"] = reconstruction_loss(encoder, batch, generator)
        large = [pair for pair in zip(encoder.branches, batch, strict=True) if isinstance(pair[0], StridedBranch)]
        if large and labelled is None:
            embeddings = (branch.embed(branch(branch.normalise(raw))[0][branch.top]) for branch, raw in large)
            losses["crowding"] = torch.stack([*map(crowding_loss, embeddings)]).sum()
        if labelled is not None:
            *examples, classes = _draw([*labelled.inputs, labelled.classes], BATCH, generator, whole)
            guesses = frequency + classifier(encoder.encode(encoder.normalise(examples)).embedding)
            # Cross-entropy is content once classes can be told apart. This makes each one a direction, so that sums
            # and means of memories can still be read.
            losses["classification"] = F.mse_loss(guesses, classes) / variance
        optimiser.set_learning_rate(learning_rate * min(1, 2 * (1 - update / updates)))
        optimiser.zero_grad()
        torch.stack(list(losses.values())).sum().backward()
        optimiser.step()

    optimiser.zero_grad()
    encoder.requires_grad_(False)
    return {name: loss.item() for name, loss in losses.items()}


def _draw(tensors: Sequence[Tensor], count: int, generator: torch.Generator, encoder: Encoder) -> list[Tensor]:
    chosen = torch.randperm(len(tensors[0]), generator=generator)[:count]
    return [tensor[chosen].to(encoder.pretrained.device) for tensor in tensors]


def reconstruction_loss(encoder: Encoder, inputs: Sequence[Tensor], generator: torch.Generator) -> Tensor:
    """1 − cos(reconstruction, input), since the decoder's scale is discarded anyway.

    Each lower layer is left out half of the time, so the top layers too must hold the input.
    """
    signals = encoder.normalise(inputs)
    trace = encoder.encode(signals).trace
    is_top = torch.tensor([layer is branch.layers[-1] for branch in encoder.branches for layer in branch.layers])
    used = (torch.rand(len(trace.units), len(is_top), generator=generator) < 0.5) | is_top
    key = used.repeat_interleave(torch.tensor(encoder.unit_counts), 1).to(trace.units)
    losses = []
    for signal, reconstruction in zip(signals, encoder.decode(trace, key), strict=True):
        lit = signal.flatten(1).any(1)  # a blank input has no direction to match
        errors = 1 - F.cosine_similarity(reconstruction.flatten(1), signal.flatten(1), eps=1e-4)
        losses.append((errors * lit).sum() / lit.sum().clamp(min=1))
    return torch.stack(losses).sum()


def crowding_loss(embeddings: Tensor) -> Tensor:
    """The log of the mean closeness of pictures that differ, by their standardised `embeddings` [batch, feature].

    Reconstruction spends little on a small shape in a large scene. This pushes hardest on the pairs that differ by no
    more than that (after Wang and Isola 2020).
    """
    deviation = (embeddings.var(0, correction=0) + 1e-12).sqrt()
    standard = embeddings / (deviation + 0.1 * deviation.mean())
    gaps = (standard.unsqueeze(1) - standard).square().mean(2)
    return (((gaps > 0) / (1 + gaps / NEAR).square()).mean() + 1e-6).log()


def fit_statistics(encoder: Encoder, inputs: Sequence[Tensor], generator: torch.Generator) -> None:
    for statistics, samples in _features(encoder, inputs, generator):
        statistics.fit(samples)


def follow_statistics(encoder: Encoder, inputs: Sequence[Tensor], rate: float, generator: torch.Generator) -> None:
    """As its filters change, and as better play shows it new things."""
    for statistics, samples in _features(encoder, inputs, generator):
        statistics.follow(samples, rate)


@torch.no_grad()
def _features(
    encoder: Encoder, inputs: Sequence[Tensor], generator: torch.Generator
) -> list[tuple[Standardiser | Unchanged, Tensor]]:
    """Seen and recalled features differ in distribution, so each get their own. Recall uses random, sharp keys."""
    keys = FactorisedKey(encoder).to(inputs[0].device)
    seen, layouts, recalled = [], [], []
    for chunk in zip(*(samples.split(BATCH) for samples in inputs), strict=True):
        trace, embedding, layout = encoder.encode(encoder.normalise(chunk))
        code = torch.randn(len(embedding), keys.code_size, generator=generator).to(embedding)
        code[:, keys.gates :] *= 4 * torch.rand(len(code), 1, generator=generator).to(code)
        seen.append(embedding)
        layouts.append(layout)
        recalled.append(encoder.reencode(encoder.decode(trace, keys(code))))
    return [
        (encoder.seen_statistics, torch.cat(seen)),
        (encoder.layout_statistics, torch.cat(layouts)),
        (encoder.recalled_statistics, torch.cat(recalled)),
    ]
