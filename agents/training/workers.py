"""The processes that train one agent together, each on its own copies of the environment.

Every worker holds the same weights and takes the same steps. A worker that is alone never communicates.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from reconmem.errors import InputError


class WorkerLost(ConnectionError):
    pass


class Workers:
    """Those of the default process group, if `distributed`. Each must call the same methods in the same order."""

    def __init__(self, distributed: bool = False) -> None:
        if distributed and not dist.is_initialized():
            raise InputError("distributed training needs a process group: call torch.distributed.init_process_group")
        self.rank, self.count = (dist.get_rank(), dist.get_world_size()) if distributed else (0, 1)

    @property
    def leads(self) -> bool:
        return self.rank == 0

    def from_leader[Value](self, value: Value) -> Value:
        values = [value]
        self._call(dist.broadcast_object_list, values, 0)
        return values[0]

    def gathered[Value](self, value: Value) -> list[Value]:
        """Each worker's, by rank."""
        values = [value] * self.count
        self._call(dist.all_gather_object, values, value)
        return values

    def joined(self, tensor: Tensor) -> Tensor:
        """Every worker's rows, end to end."""
        if self.count == 1:
            return tensor
        return torch.cat(self.gathered(tensor.cpu())).to(tensor.device)

    def mean(self, value: float) -> float:
        return sum(self.gathered(value)) / self.count

    def average_gradients(self, parameters: Sequence[Tensor]) -> None:
        """A parameter that no worker has used keeps its lack of one, so that the optimiser passes it over."""
        if self.count > 1:
            gradients = [torch.zeros_like(each) if each.grad is None else each.grad for each in parameters]
            used = parameters[0].new_tensor([each.grad is not None for each in parameters])
            self._average([*gradients, used])
            for parameter, gradient, share in zip(parameters, gradients, used.tolist(), strict=True):
                parameter.grad = gradient if share else None

    @contextmanager
    def averaging_changes(self, tensors: Iterable[Tensor]) -> Iterator[None]:
        """Each worker changes `tensors` in place by its own data, and then all take the mean change."""
        before = [(each.detach(), each.detach().clone()) for each in tensors] if self.count > 1 else []
        yield
        if changes := [new - old for new, old in before]:
            self._average(changes)
            for (tensor, old), change in zip(before, changes, strict=True):
                tensor.copy_(old + change)

    def _average(self, tensors: Sequence[Tensor]) -> None:
        flat = torch.cat([each.flatten() for each in tensors]).cpu()
        self._call(dist.all_reduce, flat)
        for tensor, mean in zip(tensors, (flat / self.count).split([each.numel() for each in tensors]), strict=True):
            tensor.copy_(mean.view_as(tensor))

    def _call(self, collective: Callable[..., Any], *arguments: Any) -> None:
        try:
            if self.count > 1:
                collective(*arguments)
        except RuntimeError as error:
            raise WorkerLost("another worker has stopped, or cannot be reached") from error
