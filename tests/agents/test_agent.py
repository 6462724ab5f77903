"""The controller, the four-way head, and one step of the agent."""

import math

import numpy as np
import pytest
import torch
from gymnasium import spaces
from torch.testing import assert_close
from toys import AGENTS, TRACED, Noise, play, situations, tiny, vectorised

from reconmem.agents.models.base import LOOK, OUTPUT, RECONSTRUCTIVE, WORKING, Thought, replayed
from reconmem.agents.networks import head
from reconmem.agents.networks.controller import Controller
from reconmem.agents.networks.critic import Critic
from reconmem.agents.trees import tree_index, tree_leaves, tree_map, tree_stack


def test_the_controller_follows_the_lstm_equations():
    def lstm(layer, x, hidden, cell):
        i, f, g, o = (x @ layer.weight_ih.T + hidden @ layer.weight_hh.T + layer.bias_ih + layer.bias_hh).chunk(4, 1)
        cell = f.sigmoid() * cell + i.sigmoid() * g.tanh()
        return o.sigmoid() * cell.tanh(), cell

    controller, x, state = Controller(3, layers=2), torch.randn(2, 3), tuple(torch.randn(4, 2, 3))
    lower = lstm(controller.cells[0], x, *state[:2])
    upper = lstm(controller.cells[1], torch.cat([x, lower[0]], 1), *state[2:])
    y, after = controller(x, state)
    assert_close(tuple(after), (*lower, *upper))
    assert_close(y, torch.cat([lower[0], upper[0]], 1) @ controller.output.weight.T + controller.output.bias)


def test_a_steps_probability_covers_its_ticks_up_to_the_output():
    operations = torch.tensor([[WORKING, RECONSTRUCTIVE], [LOOK, OUTPUT], [OUTPUT, OUTPUT]])
    thought = Thought(None, None, operations, torch.tensor([0.1, 0.2, 0.3, 0.4]).log().expand(3, 2, 4), None)
    assert_close(head.log_prob(thought).exp(), torch.tensor([0.06, 0.04, 0.4]))
    assert head.count_operations(operations).tolist() == [[0, 1, 1, 1], [1, 0, 0, 1], [0, 0, 0, 1]]


@pytest.mark.parametrize("offered", [[WORKING], [LOOK, WORKING, RECONSTRUCTIVE]])
def test_a_hesitant_head_reads_as_often_however_many_reads_it_has(offered):
    _, prior = head.Head(1, offered, True, False)(torch.zeros(1, 1), torch.zeros(1, 4, dtype=torch.bool))
    chances = torch.tensor([0, 0, 0, 0.6]).index_fill(0, torch.tensor(offered), 0.4 / len(offered))
    thought = Thought(None, None, torch.tensor([[OUTPUT]]), (chances + 1e-20).log().view(1, 1, 4), None, prior[None])
    assert head.divergence(thought, len(offered))[1].item() == pytest.approx(0, abs=1e-4)


def test_the_heads_regularisers():
    thought = Thought(None, None, torch.tensor([[OUTPUT]]), torch.tensor([[[1 / 8, 1 / 8, 1 / 4, 1 / 2]]]).log(), None)
    assert head.divergence(thought, 1).flatten().tolist() == pytest.approx([0.25 * math.log(2)] * 2)  # an even prior
    assert head.reluctance(thought).item() == pytest.approx(math.log(2))


@pytest.mark.parametrize(("is_eager", "second"), [(True, RECONSTRUCTIVE), (False, OUTPUT)])
def test_an_untrained_head_leans_to_one_read_and_never_to_a_repeat(is_eager, second):
    untrained = head.Head(2, offered=[WORKING, RECONSTRUCTIVE], starts_at_prior=True, is_eager=is_eager)
    has_run = torch.tensor([[0, 0, 0, 0], [0, 1, 0, 0], [0, 1, 1, 0]]).bool()
    logits, prior = untrained(torch.randn(3, 2), has_run)
    assert head.likeliest(0, logits).tolist() == [WORKING, second, OUTPUT]
    assert not logits.softmax(1)[:, LOOK].any()
    assert torch.equal(logits, prior)


def test_a_vector_leaves_no_trace_so_its_agent_only_reads_working_memory():
    raw, traced = (tiny(Noise(), policy_kwargs=network).policy.agent for network in ({}, {"key": "dense"}))
    assert (raw.offered, raw.max_operations) == ([WORKING], 1)
    assert (traced.offered, traced.max_operations) == ([LOOK, WORKING, RECONSTRUCTIVE], 2)


def test_rescaling_the_critic_keeps_its_predictions():
    critic, inputs = Critic(3, 5), (torch.randn(4, 3), torch.arange(4))
    torch.nn.init.normal_(critic.output.weight)
    before = critic(*inputs)
    critic.rescale(torch.tensor([100.0, 300]))
    assert (critic.mean, critic.deviation) == (200, 100)
    assert_close(critic(*inputs), before, atol=1e-4, rtol=0)


def test_the_critics_table_takes_up_what_time_alone_explains():
    """32 errors of 10 move a step's value half way. Later steps than any seen share the last one's."""
    critic, elapsed = Critic(3, 5), torch.tensor([1] * 32 + [2] * 32)
    left = critic.fit_time(returns=10.0 * elapsed, values=torch.zeros(64), elapsed=elapsed)
    assert left.unique().tolist() == [5, 10]
    assert critic(torch.randn(4, 3), torch.tensor([0, 1, 2, 5000])).tolist() == [0, 5, 10, 10]


def stepped(policy, steps, state, operations):
    """Take `steps` [time, batch] one at a time, each with `operations` [batch, tick]."""
    decisions = []
    for time in range(len(steps.elapsed)):
        decision, state = policy.decide(tree_index(steps, time), state, replayed(torch.tensor(operations)))
        decisions.append(decision)
    return tree_stack(decisions), state


def test_only_the_rows_that_chose_an_operation_compute_it():
    policy, reads = tiny(Noise(), policy_kwargs=TRACED).policy, []
    policy.agent.on_read = lambda read: reads.append((read.operation, read.rows.tolist()))
    operations = [[WORKING, RECONSTRUCTIVE], [OUTPUT, WORKING], [RECONSTRUCTIVE, OUTPUT]]
    stepped(policy, situations(policy, [[0] * 3]), policy.initial_state(3), operations)
    assert reads == [(WORKING, [0]), (RECONSTRUCTIVE, [2]), (RECONSTRUCTIVE, [0])]


@pytest.mark.parametrize("chosen", [LOOK, WORKING, RECONSTRUCTIVE])
def test_a_lesion_silences_its_own_operation_only(chosen):
    policy = tiny(Noise(), policy_kwargs=TRACED).policy
    for lesion in (LOOK, WORKING, RECONSTRUCTIVE):
        with policy.agent.lesioned([lesion]):
            decision, _ = stepped(policy, situations(policy, [[0], [1]]), policy.initial_state(1), [[chosen, OUTPUT]])
        results = decision.thought.conclusion[1, 0].view(-1, 8)[2:5]  # after y and what is seen
        assert results.any(1).tolist() == [operation == chosen != lesion for operation in range(3)]


@pytest.mark.parametrize("agent", AGENTS)
def test_an_episode_start_wipes_even_nan_from_that_row_alone(agent):
    policy, operations = (
        tiny(Noise(), agent, TRACED if agent == "reconstructive" else {}).policy,
        [[RECONSTRUCTIVE, WORKING]] * 2,
    )
    _, state = stepped(policy, situations(policy, [[0, 0], [1, 1], [2, 2]]), policy.initial_state(2), operations)
    spoiled = tree_map(torch.clone, state)
    for tensor in tree_leaves(spoiled):
        tensor[0] = math.nan if tensor.is_floating_point() else 12345
    steps = situations(policy, [[0, 3], [1, 4], [2, 5]])

    def decisions(state):
        return stepped(policy, steps, state, operations)[0].distribution

    result = decisions(spoiled)
    assert_close(result[:, 0], decisions(policy.initial_state(2))[:, 0])
    assert_close(result[:, 1], decisions(state)[:, 1])


@pytest.mark.parametrize("agent", ["reconstructive", "lstm"])
def test_no_gradient_crosses_an_episode_boundary(agent):
    policy = tiny(Noise(), agent).policy
    steps = situations(policy, [[0, 0], [0, 1]])
    steps.percept.embedding.requires_grad_()
    operations, slots = torch.full((2, 2, 1), WORKING), torch.tensor([[[0], [0]], [[0], [1]]])
    decision = policy.replay(steps, policy.agent.initial_state(2), operations, slots, actions=None)
    tree_index(decision, 1).thought.conclusion.sum().backward()
    assert steps.percept.embedding.grad[0].any(1).tolist() == [False, True]


def test_an_agent_without_an_operation_stays_without_it_after_a_lesion_and_a_reload():
    model = tiny(Noise(), policy_kwargs={"without": ["working"], "vector_features": 8})
    with model.policy.agent.lesioned([LOOK]):
        assert model.policy.agent.lesions == {LOOK, WORKING}
    model.save("model")
    assert type(model).load("model").policy.agent.lesions == model.policy.agent.lesions == {WORKING}


@pytest.mark.parametrize("carries_reads", [False, True])
def test_a_read_reaches_the_next_steps_controller_only_if_it_is_carried(carries_reads):
    policy = tiny(Noise(), policy_kwargs={"carries_reads": carries_reads}).policy
    steps = tree_index(situations(policy, [[0], [1], [2]]), (slice(None), [0, 0]))
    reader, other = stepped(policy, steps, policy.initial_state(2), [[WORKING], [OUTPUT]])[1].agent.controller[0]
    assert torch.allclose(reader, other) != carries_reads


@pytest.mark.parametrize("agent", AGENTS)
def test_every_agent_is_told_its_last_action_and_reward_but_not_across_episodes(agent):
    policy = tiny(Noise(spaces.Discrete(1)), agent).policy

    def outlook(action, reward, elapsed):
        state = policy.feed_back(torch.tensor([[action]]), policy.initial_state(1))
        situation = policy.perceive({"observation": np.zeros(1, int)}, np.array([elapsed]), [reward], state)
        return tuple(policy.decide(situation, state, head.output_only)[0].thought.outlook.flatten().tolist())

    for elapsed, distinct in ((1, 4), (0, 1)):
        assert len({outlook(*step, elapsed) for step in ((0, 0), (1, 0), (0, 1), (0, math.nan))}) == distinct


def test_a_bank_grows_to_the_longest_episode_and_a_checkpoint_keeps_its_size():
    model = tiny(Noise(length=21))
    _, early = model.predict(np.zeros(3))
    model.learn(64).save("model")
    for each in (model, type(model).load("model")):
        assert each.predict(np.zeros(3), early)[1].agent.working.ages.tolist() == [[2, 1] + [0] * 22]


def test_no_motion_is_seen_between_two_episodes():
    model = tiny(Noise(spaces.Box(0, 1, (6, 6, 3))), policy_kwargs={"keeps_motion": True})
    first, second = np.random.default_rng(0).random((2, 6, 6, 3))
    for starts in (False, True):
        _, state = model.predict(second, model.predict(first)[1], [starts])
        assert state.agent.working.embeddings[..., -model.policy.agent.motion.size :].any() != starts


def test_predict_leaves_the_callers_state_alone():
    model = tiny(vectorised(Noise(), Noise()))
    _, state = model.predict(np.ones((2, 3)))
    before = tree_map(torch.clone, state)
    model.predict(-np.ones((2, 3)), state, episode_start=[True, False])
    assert_close(state, before)


def test_working_memory_can_hold_more_in_play_than_it_could_in_training():
    model = tiny(Noise(length=3), policy_kwargs={"working_capacity": 4}).learn(16)
    short = play(model, Noise(length=3))
    model.policy.agent.hold(40)
    assert play(model, Noise(length=3)) == short
    state = None
    for _ in range(30):
        _, state = model.predict(model.observation_space.sample(), state, reward=0)
    assert (state.agent.working.ages > 0).sum() == 30
