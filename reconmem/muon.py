"""Muon (Jordan et al. 2024) for weight matrices and filters, and Adam for the rest."""

from collections.abc import Iterable
from typing import NamedTuple

import torch
from torch import Tensor

MUON_GAIN = 3  # Muon's steps are this many times the size of Adam's,
ADAM_STEP = 0.2  # which on a noisy gradient move each weight by about this share of the learning rate
NEWTON_SCHULZ = (3.4445, -4.7750, 2.0315)


def orthogonalised(matrix: Tensor) -> Tensor:
    """The same singular vectors, with every singular value that is not tiny brought near 1."""
    if matrix.shape[0] > matrix.shape[1]:
        return orthogonalised(matrix.T).T
    linear, cubic, quintic = NEWTON_SCHULZ
    matrix = matrix / (matrix.norm() + 1e-12)
    for _ in range(5):
        gram = matrix @ matrix.T
        matrix = matrix.addmm(gram.addmm(gram, gram, beta=cubic, alpha=quintic), matrix, beta=linear)
    return matrix


class Rule(NamedTuple):
    muon: bool
    gain: float  # multiplies the learning rate


class MuonAdam(torch.optim.Adam):
    """Adam lets a few strong directions take up a matrix's whole step. Muon moves as far along the faint ones, where
    the link between a question and a memory first shows.

    Both keep Adam's state, so a run can change from one to the other.
    """

    def __init__(self, parameters: Iterable[tuple[str, Tensor, Rule]]) -> None:
        groups: dict[Rule, list[tuple[str, Tensor]]] = {}
        for name, parameter, rule in parameters:
            groups.setdefault(rule, []).append((name, parameter))
        super().__init__([{"params": own, **rule._asdict()} for rule, own in groups.items()], eps=1e-7, fused=True)

    def named_parameters(self) -> dict[str, Tensor]:
        return {
            name: parameter
            for group in self.param_groups
            for name, parameter in zip(group["param_names"], group["params"], strict=True)
        }

    def set_learning_rate(self, rate: float) -> None:
        for group in self.param_groups:
            group["lr"] = group["gain"] * rate

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        before = [
            (matrix, matrix.clone(), group["lr"])
            for group in self.param_groups
            for matrix in group["params"]
            if group["muon"] and matrix.grad is not None
        ]
        super().step()
        for matrix, old, rate in before:
            momentum = self.state[matrix]["exp_avg"].flatten(1)
            size = rate * ADAM_STEP * max(momentum.shape) ** 0.5
            torch.sub(old, orthogonalised(momentum).reshape_as(old), alpha=size, out=matrix)
