"""Each shortcut gives what the plain way gives."""

import pytest
import torch
from gymnasium import spaces
from torch.testing import assert_close
from toys import Noise, same_weights, tiny

from reconmem.agents.models.base import Agent, Course
from reconmem.agents.networks.actions import Choices
from reconmem.agents.trees import tree_map
from reconmem.memory.banks.eviction import Oldest


@pytest.mark.parametrize("name", ["lstm", "mlp"])
@pytest.mark.parametrize("start_rate", [0, 0.3, 1])
@pytest.mark.parametrize("time", [1, 9])
def test_a_whole_sequence_at_once_has_the_values_and_gradients_of_single_steps(name, start_rate, time):
    agent = tiny(Noise(), name).policy.agent
    seen, starts = torch.randn(time, 5, 8, requires_grad=True), torch.rand(time, 5) < start_rate
    course = Course(seen, (), starts, torch.zeros(time, 5, 0), heard=None)
    state, direction = tree_map(torch.randn_like, agent.initial_state(5)), torch.randn(time, 5, agent.outlook_size)
    weights = [weight for name, weight in agent.named_parameters() if name.startswith(("controller", "hidden"))]

    def with_gradients(thought):
        return thought, torch.autograd.grad((thought.conclusion * direction).sum(), [seen, *weights])

    assert type(agent).replay is not Agent.replay
    assert_close(with_gradients(agent.replay(course, state)), with_gradients(Agent.replay(agent, course, state)))


@pytest.mark.parametrize("name", ["reconstructive", "lstm", "ntm"])
def test_an_agent_that_reads_no_trace_learns_the_same_without_storing_any(name):
    fast, plain = (tiny(Noise(), name, {"without": ["look", "reconstructive"]}, routine=()) for _ in range(2))
    plain.policy.agent.reads_traces = True
    assert same_weights(fast.learn(32), plain.learn(32))
    sizes = [model.rollout_buffer.steps.situation.percept.trace.units.numel() for model in (fast, plain)]
    assert sizes[0] == 0 < sizes[1]


def test_an_eviction_that_ignores_redundancy_learns_the_same_without_tracking_it(monkeypatch):
    fast = tiny(Noise(length=20), policy_kwargs={"eviction": "fifo"}).learn(32)
    monkeypatch.setattr(Oldest, "weighs_redundancy", True)
    plain = tiny(Noise(length=20), policy_kwargs={"eviction": "fifo"}).learn(32)
    assert same_weights(fast, plain)
    assert [model.rollout_buffer.states.working.redundancy.any() for model in (fast, plain)] == [False, True]


def test_choices_of_one_size_need_no_padding():
    outputs, no_mask = torch.randn(4, 8), torch.zeros(4, 0, dtype=torch.bool)
    padded = Choices(spaces.MultiDiscrete([3, 3, 2])).parametrise(outputs, no_mask)
    assert_close(Choices(spaces.MultiDiscrete([3, 3])).parametrise(outputs[:, :6], no_mask), padded[:, :2])
