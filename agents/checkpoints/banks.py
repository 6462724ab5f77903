"""An agent's banks, taken out of its state and put back in: for `persistent` agents, and for files."""

import torch

from reconmem.agents.policy import MemoryPolicy, PolicyState
from reconmem.archive import Format, Tensors
from reconmem.errors import InputError

BANKS = Format("file of banks", version=1)


def extract(policy: MemoryPolicy, state: PolicyState) -> Tensors:
    """Each is [env, slot, ...], and shares its storage with `state`."""
    if not (banks := policy.agent.banks(state.agent)):
        raise InputError("only the state of the reconstructive agent has banks")
    return banks


def filled(policy: MemoryPolicy, n_envs: int, banks: Tensors) -> PolicyState:
    """A new state with `banks`, which may have fewer slots. Its environments take theirs in turn."""
    state = policy.initial_state(n_envs)
    if (slots := banks["working/ages"].shape[1]) > extract(policy, state)["working/ages"].shape[1]:
        policy.agent.make_room(slots)  # they were saved while episodes were longer
        state = policy.initial_state(n_envs)
    for name, own in extract(policy, state).items():
        given = banks[name]
        if given.shape[1] > own.shape[1] or given.shape[2:] != own.shape[2:]:
            shapes = tuple(given.shape[1:]), tuple(own.shape[1:])
            raise InputError(f"the banks do not fit the agent: {name} is {shapes[0]}, and the agent's is {shapes[1]}")
        own[:, : given.shape[1]] = given[torch.arange(n_envs) % len(given)]
    return state
