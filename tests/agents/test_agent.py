"""The controller, the four-way head, and one step of the agent."""

import math

import numpy as np
import pytest
import torch
from gymnasium import spaces
from torch.testing import assert_close
from toys import AGENTS, Noise, tiny, vectorised

from reconmem.agents.models.base import LOOK, OUTPUT, RECONSTRUCTIVE, WORKING, Thought, replayed
from reconmem.agents.networks import head
from reconmem.agents.networks.controller import Controller, ControllerState
from reconmem.agents.networks.critic import Critic
from reconmem.agents.trees import tree_index, tree_leaves, tree_map, tree_stack


def test_the_controller_follows_the_lstm_equations():
    def lstm(layer, x, hidden, cell):
        i, f, g, o = (x @ layer.weight_ih.T + hidden @ layer.weight_hh.T + layer.bias_ih + layer.bias_hh).chunk(4, 1)
        cell = f.sigmoid() * cell + i.sigmoid() * g.tanh()
        return o.sigmoid() * cell.tanh(), cell

    controller, x, state = Controller(3), torch.randn(2, 3), ControllerState(*torch.randn(4, 2, 3))
    lower = lstm(controller.lower, x, *state[:2])
    upper = lstm(controller.upper, torch.cat([x, lower[0]], 1), *state[2:])
    y, after = controller(x, state)
    assert_close(tuple(after), (*lower, *upper))
    assert_close(y, torch.cat([lower[0], upper[0]], 1) @ controller.output.weight.T + controller.output.bias)


def test_a_steps_probability_covers_its_ticks_up_to_the_output():
    operations = torch.tensor([[WORKING, RECONSTRUCTIVE], [LOOK, OUTPUT], [OUTPUT, OUTPUT]])
    thought = Thought(None, None, operations, torch.tensor([0.1, 0.2, 0.3, 0.4]).log().expand(3, 2, 4), None)
    assert_close(head.log_prob(thought).exp(), torch.tensor([0.06, 0.04, 0.4]))
    assert head.count_operations(operations).tolist() == [[0, 1, 1, 1], [1, 0, 0, 1], [0, 0, 0, 1]]


def test_the_heads_regularisers():
    thought = Thought(None, None, torch.tensor([[OUTPUT]]), torch.tensor([[[1 / 8, 1 / 8, 1 / 4, 1 / 2]]]).log(), None)
    assert head.entropy(thought).item() == pytest.approx(1.75 * math.log(2))
    assert head.barrier(thought).item() == pytest.approx(2.25 * math.log(2))
    assert head.imitation_loss(thought).item() == pytest.approx((0.9 + 0.1 * 2.25) * math.log(2))


def test_the_routine_keeps_its_order_and_sometimes_skips():
    choose = head.routine(["reconstructive", "working"], 0.2, 4000, 3, torch.Generator().manual_seed(0), "cpu")
    rows = [tuple(row) for row in torch.stack([choose(tick, None) for tick in range(3)], 1).tolist()]
    whole = (RECONSTRUCTIVE, WORKING, OUTPUT)
    assert set(rows) == {whole, (RECONSTRUCTIVE, OUTPUT, OUTPUT), (WORKING, OUTPUT, OUTPUT), (OUTPUT,) * 3}
    assert rows.count(whole) / 4000 == pytest.approx(0.8**2, abs=0.03)


def test_rescaling_the_critic_keeps_its_predictions():
    critic, inputs = Critic(3, 5), (torch.randn(4, 3), torch.arange(4))
    torch.nn.init.normal_(critic.output.weight)
    before = critic(*inputs)
    critic.rescale(torch.tensor([100.0, 300]))
    assert (critic.mean, critic.deviation) == (200, 100)
    assert_close(critic(*inputs), before, atol=1e-4, rtol=0)


def situations(policy, elapsed):
    """Random observations, for `elapsed` [time, batch]."""
    random = np.random.default_rng(0)
    batches = ({"observation": random.uniform(-1, 1, (len(row), 3))} for row in elapsed)
    return tree_stack([policy.perceive(batch, np.array(row)) for batch, row in zip(batches, elapsed, strict=True)])


def stepped(policy, steps, state, operations):
    """Take `steps` [time, batch] one at a time, each with `operations` [batch, tick]."""
    decisions = []
    for time in range(len(steps.elapsed)):
        decision, state = policy.decide(tree_index(steps, time), state, replayed(torch.tensor(operations)))
        decisions.append(decision)
    return tree_stack(decisions), state


def test_only_the_rows_that_chose_an_operation_compute_it():
    policy, reads = tiny(Noise()).policy, []
    policy.agent.on_read = lambda read: reads.append((read.operation, read.rows.tolist()))
    operations = [[WORKING, RECONSTRUCTIVE], [OUTPUT, WORKING], [RECONSTRUCTIVE, OUTPUT]]
    stepped(policy, situations(policy, [[0] * 3]), policy.agent.initial_state(3), operations)
    assert reads == [(WORKING, [0]), (RECONSTRUCTIVE, [2]), (RECONSTRUCTIVE, [0])]


@pytest.mark.parametrize("chosen", [LOOK, WORKING, RECONSTRUCTIVE])
def test_a_lesion_silences_its_own_operation_only(chosen):
    policy = tiny(Noise()).policy
    for lesion in (LOOK, WORKING, RECONSTRUCTIVE):
        with policy.agent.lesioned([lesion]):
            decision, _ = stepped(
                policy, situations(policy, [[0], [1]]), policy.agent.initial_state(1), [[chosen, OUTPUT]]
            )
        results = decision.thought.conclusion[1, 0, policy.agent.outlook_size :].view(3, -1)
        assert results.any(1).tolist() == [operation == chosen != lesion for operation in range(3)]


@pytest.mark.parametrize("agent", AGENTS)
def test_an_episode_start_wipes_even_nan_from_that_row_alone(agent):
    policy, operations = tiny(Noise(), agent, {"follows_reads": True}).policy, [[RECONSTRUCTIVE, WORKING]] * 2
    _, state = stepped(policy, situations(policy, [[0, 0], [1, 1], [2, 2]]), policy.agent.initial_state(2), operations)
    spoiled = tree_map(torch.clone, state)
    for tensor in tree_leaves(spoiled):
        tensor[0] = math.nan if tensor.is_floating_point() else 12345
    steps = situations(policy, [[0, 3], [1, 4], [2, 5]])

    def decisions(state):
        return stepped(policy, steps, state, operations)[0].distribution

    result = decisions(spoiled)
    assert_close(result[:, 0], decisions(policy.agent.initial_state(2))[:, 0])
    assert_close(result[:, 1], decisions(state)[:, 1])


@pytest.mark.parametrize("agent", ["reconstructive", "lstm"])
def test_no_gradient_crosses_an_episode_boundary(agent):
    policy = tiny(Noise(), agent).policy
    steps = situations(policy, [[0, 0], [0, 1]])
    steps.percept.embedding.requires_grad_()
    operations = torch.tensor([WORKING, OUTPUT]).expand(2, 2, 2)
    decision = policy.replay(steps, policy.agent.initial_state(2), operations, actions=None)
    tree_index(decision, 1).thought.outlook.sum().backward()
    assert steps.percept.embedding.grad[0].any(1).tolist() == [False, True]


def test_an_agent_without_an_operation_stays_without_it_after_a_lesion_and_a_reload():
    model = tiny(Noise(), policy_kwargs={"without": ["working"]})
    with model.policy.agent.lesioned([LOOK]):
        assert model.policy.agent.lesions == {LOOK, WORKING}
    model.save("model")
    assert type(model).load("model").policy.agent.lesions == model.policy.agent.lesions == {WORKING}


@pytest.mark.parametrize("operation", [LOOK, WORKING, RECONSTRUCTIVE])
def test_misremembering_swaps_what_is_read_and_keeps_the_question(operation):
    """So the warm-up's probe finds no use in a read that only passes its question on."""
    policy, operations = tiny(Noise()).policy, [[operation, OUTPUT]] * 2

    def is_misled(steps):
        true = stepped(policy, steps, policy.agent.initial_state(2), operations)[0].distribution
        with policy.agent.misremembering():
            misled = stepped(policy, steps, policy.agent.initial_state(2), operations)[0].distribution
        return not torch.allclose(true, misled)

    steps = situations(policy, [[0, 0], [1, 1]])
    assert is_misled(steps)
    assert not is_misled(tree_index(steps, (slice(None), [0, 0])))


def test_no_motion_is_seen_between_two_episodes():
    model = tiny(Noise(spaces.Box(0, 1, (6, 6, 3))), policy_kwargs={"keeps_motion": True})
    first, second = np.random.default_rng(0).random((2, 6, 6, 3))
    for starts in (False, True):
        _, state = model.predict(second, model.predict(first)[1], [starts])
        assert state.working.embeddings[..., -model.policy.agent.motion.size :].any() != starts


def test_predict_leaves_the_callers_state_alone():
    model = tiny(vectorised(Noise(), Noise()))
    _, state = model.predict(np.ones((2, 3)))
    before = tree_map(torch.clone, state)
    model.predict(-np.ones((2, 3)), state, episode_start=[True, False])
    assert_close(state, before)
