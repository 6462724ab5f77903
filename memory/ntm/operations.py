"""A Neural Turing Machine's memory operations. Equation numbers are those of Graves, Wayne and Danihelka (2014).

memory is [batch, row, column], and weights are [batch, head, row].
"""

import torch
from torch import Tensor

from reconmem.memory.banks.addressing import cosine_similarity

SHORTEST_ROW = 0.1  # a row shorter than this matches in proportion, so a faint smear of a write finds nothing
FAINTEST_WEIGHT = 1e-12
STEEPEST = 1e6


def by_content(memory: Tensor, keys: Tensor, strengths: Tensor) -> Tensor:
    """(5), (6): w = softmax(β cos(k, M)), for keys [batch, head, column] and strengths [batch, head, 1]."""
    return (strengths * cosine_similarity(keys, memory, SHORTEST_ROW)).softmax(2)


def interpolate(content: Tensor, previous: Tensor, gates: Tensor) -> Tensor:
    """(7): w = g w_content + (1 − g) w_previous, for gates [batch, head, 1]."""
    return torch.lerp(previous, content, gates)


def shift(weights: Tensor, shifts: Tensor) -> Tensor:
    """(8): w(i) = Σ w(i − j) s(j), around the ends, for shifts [batch, head, 2n + 1] over j = −n … n."""
    reach = shifts.shape[2] // 2
    return (torch.stack([weights.roll(step, 2) for step in range(-reach, reach + 1)], 2) * shifts.unsqueeze(3)).sum(2)


def sharpen(weights: Tensor, powers: Tensor) -> Tensor:
    """(9): w ∝ w^γ, for powers [batch, head, 1]. In logarithms, since small weights would underflow to 0 / 0.

    While rows tie, each step multiplies the gradient by γ, so it is limited before it can overflow.
    """
    weights = weights + FAINTEST_WEIGHT
    if weights.requires_grad:
        weights.register_hook(lambda gradient: gradient.clamp(-STEEPEST, STEEPEST))
    return (powers * weights.log()).softmax(2)


def read(memory: Tensor, weights: Tensor) -> Tensor:
    """(2): r = Σ w(i) M(i), as [batch, head, column]."""
    return weights @ memory


def write(memory: Tensor, weights: Tensor, erase: Tensor, add: Tensor) -> Tensor:
    """(3), (4): M(i) ← M(i) Π(1 − w(i) e) + Σ w(i) a, over the heads, for erase and add [batch, head, column]."""
    for head_weights, head_erase in zip(weights.unsqueeze(3).unbind(1), erase.unsqueeze(2).unbind(1), strict=True):
        memory = torch.addcmul(memory, head_weights, memory * head_erase, value=-1)
    return torch.baddbmm(memory, weights.mT, add)
