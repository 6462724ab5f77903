"""Muon (Jordan et al. 2024) for weight matrices, and Adam for the rest."""

import itertools
from collections.abc import Iterable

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


class MuonAdam(torch.optim.Adam):
    """Adam lets a few strong directions take up a matrix's whole step. Muon moves as far along the faint ones, where
    the link between a question and a memory first shows.

    Both keep Adam's state, so a run can change from one to the other.
    """

    def __init__(self, named_parameters: Iterable[tuple[str, Tensor]], muon: bool, narrowest: int = 3) -> None:
        """Matrices with a side under `narrowest` stay with Adam, and so do output layers, named `last`."""
        trainable = {name: parameter for name, parameter in named_parameters if parameter.requires_grad}
        super().__init__(trainable.values(), eps=1e-7, fused=True)
        self.param_groups[0]["muon"] = [
            muon
            and "weight" in name
            and parameter.dim() == 2
            and min(parameter.shape) >= narrowest
            and "last" not in name
            for name, parameter in trainable.items()
        ]

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        (group,) = self.param_groups
        matrices = itertools.compress(group["params"], group["muon"])
        before = {matrix: matrix.clone() for matrix in matrices if matrix.grad is not None}
        super().step()
        for matrix, old in before.items():
            size = group["lr"] * MUON_GAIN * ADAM_STEP * max(matrix.shape) ** 0.5
            matrix.copy_(old - size * orthogonalised(self.state[matrix]["exp_avg"]))
