"""An agent's two banks, taken out of its state and put back in: for `persistent` agents, and for files."""

import torch

from reconmem.agents.models.base import State
from reconmem.agents.models.reconstructive import ReconstructiveState
from reconmem.archive import Format, Tensors, prefixed
from reconmem.errors import InputError

BANKS = Format("file of banks", version=1)


def extract(state: State) -> Tensors:
    """Each is [env, slot, ...], and shares its storage with `state`."""
    if not isinstance(state, ReconstructiveState):
        raise InputError("only the state of the reconstructive agent has banks")
    traces = {"units": state.traces.units, "switches": state.traces.switches, **state.traces.catalogue._asdict()}
    return prefixed("working", state.working._asdict()) | prefixed("reconstructive", traces)


def fill(state: State, banks: Tensors) -> State:
    """Copy `banks` into `state`. Its environments take theirs in turn, if there are more or fewer."""
    for name, own in extract(state).items():
        if banks[name].shape[1:] != own.shape[1:]:
            shapes = tuple(banks[name].shape[1:]), tuple(own.shape[1:])
            raise InputError(f"the banks do not fit the agent: {name} is {shapes[0]}, and the agent's is {shapes[1]}")
        own.copy_(banks[name][torch.arange(len(own)) % len(banks[name])])
    return state
