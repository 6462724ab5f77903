"""One step of a greedy policy as an ONNX graph.

The graph is traced from the code that trains. Where that skips work that a step does not need, it asks
`is_exporting()`, and a graph does all of the work and keeps what was chosen.
"""

import copy
import dataclasses
import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor, nn

from reconmem.agents.networks import head
from reconmem.agents.policy import MemoryPolicy
from reconmem.agents.ppo import MemoryPPO
from reconmem.agents.settings import AgentSettings
from reconmem.agents.settings.network import TRACE_VARIANTS
from reconmem.agents.trees import tree_leaves, tree_map
from reconmem.errors import InputError

EXPORTED_AGENTS = ("reconstructive", "lstm", "gru", "transformer", "mlp")
UNEXPORTED_SETTINGS = (*TRACE_VARIANTS, "eviction", "carries_reads", "persistent")
REWARD, STATE = "reward", "state"


class GreedyStep(nn.Module):
    """For one environment, with no batch axis. The state is one vector, of zeros when an episode begins."""

    def __init__(self, policy: MemoryPolicy) -> None:
        super().__init__()
        self.policy, self.names = policy, [part.name for part in policy.reader.parts]
        self.sizes = [part.numel() for part in tree_leaves(policy.initial_state(1))]

    def forward(self, parts: tuple[Tensor, ...], reward: Tensor, packed: Tensor) -> tuple[Tensor, Tensor]:
        policy, pieces = self.policy, iter(packed.split(self.sizes))
        state = tree_map(lambda like: next(pieces).view_as(like).to(like.dtype, copy=True), policy.initial_state(1))
        batch = {name: part.unsqueeze(0) for name, part in zip(self.names, parts, strict=True)}
        situation = policy.perceive(batch, state.elapsed, reward.unsqueeze(0), state)  # type: ignore[arg-type]
        decision, state = policy.decide(situation, state, head.likeliest)
        actions = policy.actions.mode(decision.distribution)
        leaves = tree_leaves(policy.feed_back(actions, state))
        return policy.actions.members(actions)[0], torch.cat(
            [part.flatten().float() for part in leaves if part.numel()]
        )


def to_onnx(model: MemoryPPO) -> bytes:
    check_exportable(model)
    policy = copy.deepcopy(model.policy).cpu().eval().requires_grad_(False)
    for branch in policy.agent.encoder.branches:
        branch.cache_size = 0  # type: ignore[assignment]
    step = GreedyStep(policy).eval()
    parts = tuple(torch.from_numpy(np.array(part.space.sample(), part.space.dtype)) for part in policy.reader.parts)
    with _quietly():
        program = torch.onnx.export(
            step,
            (parts, torch.tensor(0.0), torch.zeros(sum(step.sizes))),
            input_names=[
                *(f"observation/{name}" if name in (REWARD, STATE) else name for name in step.names),
                REWARD,
                STATE,
            ],
            output_names=["action", "next_state"],
            verbose=False,
        )
    assert program is not None
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # stack traces, with this machine's paths
    return program.model_proto.SerializeToString()


def check_exportable(model: MemoryPPO) -> None:
    settings, defaults = model.agent_settings, dataclasses.asdict(AgentSettings())
    refused = [
        f"{name}={getattr(settings, name)!r}"
        for name in UNEXPORTED_SETTINGS
        if getattr(settings, name) != defaults[name]
    ]
    refused += [f"the agent {model.agent_name or model.agent_class.__name__}"] * (
        model.agent_name not in EXPORTED_AGENTS
    )
    refused += ["a network of checkpoint format 4 or earlier"] * settings.is_legacy
    refused += ["a features extractor"] * bool(model.extractor_recipe)
    refused += ["VecNormalize"] * bool(model.get_vec_normalize_env())
    if refused:
        raise InputError(f"cannot export {', or '.join(refused)}")


@contextmanager
def _quietly() -> Iterator[None]:
    """The exporter remarks on its own internals."""
    before = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(before)
