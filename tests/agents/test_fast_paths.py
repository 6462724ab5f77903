"""Each shortcut gives what the plain way gives."""

import math

import pytest
import torch
from gymnasium import spaces
from torch.testing import assert_close
from toys import Noise, collected, same_weights, tiny, vectorised

from reconmem.agents.models.base import Agent, Trajectory
from reconmem.agents.networks.actions import IMPOSSIBLE, Choices, sample_categorical
from reconmem.agents.training.losses import replay, step_log_prob
from reconmem.agents.trees import tree_map
from reconmem.memory.banks.eviction import Oldest


@pytest.mark.parametrize("name", ["lstm", "gru", "mlp"])
@pytest.mark.parametrize("start_rate", [0, 0.3, 1])
@pytest.mark.parametrize("time", [1, 9])
def test_a_whole_sequence_at_once_has_the_values_and_gradients_of_single_steps(name, start_rate, time):
    agent = tiny(Noise(), name).policy.agent
    seen, starts = torch.randn(time, 5, 8, requires_grad=True), torch.rand(time, 5) < start_rate
    trajectory = Trajectory(seen, (), starts, torch.zeros(time, 5, 0), slots=None, heard=None)
    state, direction = tree_map(torch.randn_like, agent.initial_state(5)), torch.randn(time, 5, agent.outlook_size)
    weights = [weight for name, weight in agent.named_parameters() if name.startswith(("controller", "hidden"))]

    def with_gradients(thought):
        return thought, torch.autograd.grad((thought.conclusion * direction).sum(), [seen, *weights])

    assert type(agent).replay is not Agent.replay
    assert_close(
        with_gradients(agent.replay(trajectory, state)), with_gradients(Agent.replay(agent, trajectory, state))
    )


PICTURE = spaces.Dict(image=spaces.Box(0, 255, (6, 6, 3)), word=spaces.Discrete(3))
SMALL_BANKS = {"working_capacity": 4, "reconstructive_capacity": 3}


@pytest.mark.parametrize(
    ("space", "network"),
    [
        (None, {}),
        (None, {"max_operations": 3, "layers": 2, "working_capacity": 3}),
        (None, {"persistent": True, "working_capacity": 5, "eviction": "lru"}),
        (PICTURE, SMALL_BANKS | {"keeps_motion": True, "keeps_layout": True, "imagines": True}),
        (PICTURE, SMALL_BANKS | {"decodes": False}),
        (spaces.Text(12, charset="ab "), SMALL_BANKS),
        (
            PICTURE,
            SMALL_BANKS | {"key": "cached", "selection": "recency", "eviction": "learned", "checks_fidelity": True},
        ),
    ],
)
def test_a_windows_reads_at_once_have_the_values_and_gradients_of_single_steps(space, network):
    """Episodes end, and banks overflow, inside the windows."""
    env = vectorised(*(Noise(space, length=length) for length in (1, 3, 7, 30)))
    model = tiny(env, policy_kwargs=network, n_steps=12, gradient_window=6, learning_rate=0.02).learn(96)
    policy, rollout = model.policy, collected(model)
    weights = [weight for weight in policy.parameters() if weight.requires_grad]

    def replayed():
        (batch,) = rollout.minibatches(48, None)
        decision = replay(policy, batch._replace(steps=batch.steps._replace(recalled=None)))
        loss = (step_log_prob(policy, decision, batch.steps.actions) + decision.value + decision.thought.penalty).mean()
        return decision.distribution, decision.value, torch.autograd.grad(loss, weights, materialize_grads=True)

    assert policy.agent.unrolls
    at_once, policy.agent.unrolls = replayed(), False
    assert_close(at_once, replayed(), atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize("name", ["reconstructive", "lstm", "ntm"])
def test_an_agent_that_reads_no_trace_learns_the_same_without_storing_any(name):
    fast, plain = (tiny(Noise(), name) for _ in range(2))
    plain.policy.agent.reads_traces = True
    assert same_weights(fast.learn(32), plain.learn(32))
    sizes = [model.rollout_buffer.steps.situation.percept.trace.units.numel() for model in (fast, plain)]
    assert sizes[0] == 0 < sizes[1]


def test_an_eviction_that_ignores_redundancy_learns_the_same_without_tracking_it(monkeypatch):
    fast = tiny(Noise(length=20), policy_kwargs={"eviction": "fifo", "working_capacity": 4}).learn(32)
    monkeypatch.setattr(Oldest, "weighs_redundancy", True)
    plain = tiny(Noise(length=20), policy_kwargs={"eviction": "fifo", "working_capacity": 4}).learn(32)
    assert same_weights(fast, plain)
    assert [model.rollout_buffer.states.working.redundancy.any() for model in (fast, plain)] == [False, True]


def test_sampling_follows_the_probabilities_and_never_picks_a_masked_choice():
    logits = torch.tensor([IMPOSSIBLE, 0, IMPOSSIBLE, math.log(3), IMPOSSIBLE]).expand(20_000, 5)
    counts = sample_categorical(logits, torch.Generator().manual_seed(0)).bincount(minlength=5)
    assert (counts / 20_000).tolist() == [0, pytest.approx(0.25, abs=0.01), 0, pytest.approx(0.75, abs=0.01), 0]


def test_choices_of_one_size_need_no_padding():
    outputs, no_mask = torch.randn(4, 8), torch.zeros(4, 0, dtype=torch.bool)
    padded = Choices(spaces.MultiDiscrete([3, 3, 2])).parametrise(outputs, no_mask)
    assert_close(Choices(spaces.MultiDiscrete([3, 3])).parametrise(outputs[:, :6], no_mask), padded[:, :2])


def test_the_transformer_cannot_see_an_earlier_episode_and_attends_to_its_own():
    model = tiny(Noise(), "transformer", {"layers": 2}).learn(32)

    def value(first, starts_again):
        state = None
        for observation, start in ((first, True), (0, starts_again), (0, False), (0, False)):
            step = model.assess([observation] * 3, state, [start], deterministic=True)
            state = step.state._replace(action=0 * step.state.action)
        return step.value

    assert value(1, starts_again=True) == value(-1, starts_again=True)
    assert value(1, starts_again=False) != value(-1, starts_again=False)
