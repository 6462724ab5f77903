"""The steps of a window that read, packed so that each episode's reads are one matrix product with its bank."""

import torch
from torch import Tensor
from torch.compiler import is_exporting


def chosen(mask: Tensor) -> tuple[Tensor, ...]:
    """The indices where `mask` is true. An exported graph has fixed shapes, so it takes them all."""
    if is_exporting():
        return tuple(each.flatten() for each in torch.meshgrid(*map(torch.arange, mask.shape), indexing="ij"))
    return mask.nonzero(as_tuple=True)


class Readers:
    """Packs the steps where `reads` [time, batch] is true into [column, read], in order of time.

    A column is one of the batch's episodes. Those with fewer reads than the most are filled up with steps that do not.
    """

    def __init__(self, reads: Tensor) -> None:
        if is_exporting():  # one step, which always reads
            self.rows = self.columns = self._real = self._sources = torch.zeros(1, dtype=torch.long)
            self.grid, self.has_all_columns = self.rows.unsqueeze(1), True
            return
        batch, counts = reads.shape[1], reads.sum(0)
        self.columns = counts.nonzero().squeeze(1)
        self.has_all_columns = 2 * len(self.columns) > batch  # leaving a few out would cost a copy of the rest
        if self.has_all_columns:
            self.columns = torch.arange(batch, device=reads.device)
        reads = self.of(reads.T)
        times = (~reads).argsort(dim=1, stable=True)[:, : int(counts.max())]  # [column, read]
        self.grid = times * batch + self.columns.unsqueeze(1)  # the same, as rows of [time × batch]
        real = reads.gather(1, times).flatten()
        self._real, self._sources = real.nonzero().squeeze(1), (real.cumsum(0) - 1).clamp_(min=0)
        self.rows = self.grid.flatten()[self._real]  # [row], those that read

    def of(self, tensor: Tensor) -> Tensor:
        """[batch, ...] → [column, ...]"""
        return tensor if self.has_all_columns else tensor.index_select(0, self.columns)

    def among(self, tensor: Tensor) -> Tensor:
        """[time × batch, ...] → [column, read, ...]"""
        return tensor.index_select(0, self.grid.flatten()).unflatten(0, self.grid.shape)

    def pack(self, tensor: Tensor) -> Tensor:
        """[row, ...] → [column, read, ...]"""
        return tensor.index_select(0, self._sources).unflatten(0, self.grid.shape)

    def unpack(self, tensor: Tensor) -> Tensor:
        """[column, read, ...] → [row, ...]"""
        return tensor.flatten(0, 1).index_select(0, self._real)
