"""The paper's optional mechanisms, in a whole agent."""

import gymnasium as gym
import numpy as np
import pytest
import torch
from torch.testing import assert_close
from toys import TINY_OPTIONS, TRACED, Counter, Noise, collected, play, same_weights, tiny

from reconmem import MemoryPPO, make_vec_env
from reconmem.agents.evaluation import evaluate
from reconmem.agents.models.base import replayed
from reconmem.agents.networks.task_network import TaskNetworks
from reconmem.agents.training.losses import replay, step_log_prob
from reconmem.agents.trees import tree_leaves
from reconmem.errors import InputError

ENV = "reconmem/CuedRecall-v0"
VARIANTS = [
    {"key": "dense", "eviction": "fifo", "feeds_back": True},
    {"key": "cached", "eviction": "lru", "selection": "activation", "task_networks": 3},
    {"key_layers": [2, 3], "key_density": 0.2, "selection": "recency", "imagines": True, "eviction": "learned"},
    {"selection": "iterative", "writes_back": True, "keeps_layout": True, "keeps_motion": True},
    {"persistent": True, "checks_fidelity": True, "consolidate_after": 1, "distil": True, "writes_back": True},
    {"carries_reads": True, "layers": 2, "eviction": "anchored", "vector_features": 5, "writes_back": True},
    {"without": ["look", "reconstructive"], "max_operations": 2},
]


@pytest.mark.parametrize("settings", VARIANTS, ids=str)
def test_a_variant_replays_exactly_and_survives_a_checkpoint(settings):
    banks = {"working_capacity": 4} | ({} if "without" in settings else {"reconstructive_capacity": 3})
    model = tiny(ENV, policy_kwargs=settings | banks, learning_rate=0.02).learn(32)
    (batch,) = collected(model).minibatches(16, None)
    decision = replay(model.policy, batch)
    assert_close(step_log_prob(model.policy, decision, batch.steps.actions), batch.steps.log_prob)
    assert_close(decision.value, batch.steps.value)
    model.save("model")
    assert play(MemoryPPO.load("model"), gym.make(ENV)) == play(model, gym.make(ENV))


def test_every_mechanism_at_once_trains_from_the_command_line_and_can_be_watched(reconmem):
    options = (
        "--key cached --key-layers 0 3 --selection recency --eviction learned --persistent --writes-back --imagines"
    )
    options += " --checks-fidelity --consolidate-after 2 --task-networks 2 --feeds-back --encoder-updates 1 --steps 32"
    reconmem("train", "--out", "run", *TINY_OPTIONS, *options.split())
    reconmem("train", "--out", "run", "--resume", "--steps", "48")
    assert "watch.html" in reconmem("watch", "run", "--episodes", "1", "--no-deterministic")
    assert MemoryPPO.load("run/model").agent_settings.key_layers == (0, 3)


def test_reward_reaches_the_weights_that_a_variant_adds():
    settings = TRACED | {"eviction": "learned", "imagines": True, "feeds_back": True, "task_networks": 2}
    before, after = tiny(Noise(), policy_kwargs=settings), tiny(Noise(), policy_kwargs=settings).learn(32)
    for part in ("working.eviction", "reconstructive.eviction", "part_requests", "feedback", "task_network.choice"):
        name = next(name for name in after.policy.state_dict() if part in name)
        assert not torch.equal(before.policy.state_dict()[name], after.policy.state_dict()[name]), name


def test_a_reconstruction_goes_into_both_banks():
    policy = tiny(Counter(), policy_kwargs={"writes_back": True}).policy
    state, reads = policy.initial_state(2), replayed(torch.tensor([[2, 3], [1, 3]]))
    for time in range(2):
        _, state = policy.decide(
            policy.perceive({"observation": np.ones((2, 1))}, np.full(2, time), [0, 0], state), state, reads
        )
    for bank in (state.agent.working, state.agent.traces.catalogue):
        assert bank.recalled.sum(1).tolist() == [1, 0]


@pytest.mark.parametrize(("persistent", "ages"), [(False, [1, 0, 0, 0]), (True, [3, 2, 1, 0])])
def test_persistent_banks_outlast_the_episode(persistent, ages):
    model, state = tiny(Counter(), policy_kwargs={"persistent": persistent, "working_capacity": 4}), None
    for start in (True, False, True):
        _, state = model.predict(np.ones(1), state, [start])
    assert state.agent.working.ages[0].tolist() == ages


def test_a_persistent_agent_resumes_with_its_banks():
    model = tiny(ENV, policy_kwargs={"persistent": True, "working_capacity": 64}).learn(32)
    model.save("model")
    loaded = MemoryPPO.load("model", ENV)
    model.set_env(ENV)
    for each in (model, loaded):
        each.learn(16, reset_num_timesteps=False).save_banks("banks")
    assert same_weights(model, loaded)
    assert loaded.load_banks("banks", n_envs=3).agent.working.ages.amax(1).tolist() == [24, 24, 24]


def test_saved_banks_come_back_whole_and_only_into_an_agent_that_they_fit():
    model, env = tiny(ENV, policy_kwargs={"working_capacity": 4}), gym.make(ENV)
    _, state = model.predict(env.reset(seed=0)[0])
    model.save_banks("banks", state)
    assert_close(model.load_banks("banks").agent[1:3], state.agent[1:3], rtol=0, atol=0)
    with pytest.raises(InputError, match=r"do not fit the agent: working/embeddings is \(4, \d+\)"):
        tiny(ENV, policy_kwargs={"working_capacity": 3}).load_banks("banks")
    with pytest.raises(InputError, match="no banks from training"):
        model.save_banks("banks")


def test_further_updates_move_a_learned_encoder_and_without_them_it_is_frozen():
    for updates in (0, 1):
        model = tiny(ENV, encoder_updates=updates).learn(16)
        before = [parameter.clone() for parameter in model.policy.agent.encoder.parameters()]
        model.learn(16, reset_num_timesteps=False)
        assert all(map(torch.equal, before, model.policy.agent.encoder.parameters(), strict=True)) == (updates == 0)


def test_just_one_task_network_speaks_at_a_time():
    several, conclusions = TaskNetworks(3, 4, 8, 2), torch.randn(50, 4)
    for network in several.networks:
        torch.nn.init.normal_(network.last.weight)
    each = torch.stack([network(conclusions) for network in several.networks], 1)
    is_chosen = (each == several(conclusions).unsqueeze(1)).all(2)
    assert is_chosen.sum(1).eq(1).all()
    assert is_chosen.any(0).all()


@pytest.mark.parametrize("agent", ["reconstructive", "lstm"])
@pytest.mark.parametrize("feeds_back", [False, True])
def test_only_with_its_output_fed_back_does_the_controller_tick_on_it(agent, feeds_back):
    policy = tiny(Noise(), agent, {"feeds_back": feeds_back}).policy
    first, second = next(tree_leaves(policy.feed_back(torch.tensor([[0], [1]]), policy.initial_state(2)).agent))
    assert torch.allclose(first, second) != feeds_back


def test_several_task_networks_with_feedback_learn_a_maze():
    options, network = {"length": 3}, {"task_networks": 2, "feeds_back": True}
    model = MemoryPPO("lstm", "reconmem/TMaze-v0", env_kwargs=options, policy_kwargs=network, seed=0)
    assert evaluate(model.learn(12_000).policy, make_vec_env("reconmem/TMaze-v0", 50, options), 100).mean_return > 0.95


@pytest.mark.parametrize(
    ("agent", "settings", "message"),
    [
        ("mlp", {"feeds_back": True}, "feeds_back needs"),
        ("lstm", {"persistent": True}, "persistent needs"),
        ("reconstructive", {"eviction": "LRU"}, "the nearest is 'lru'"),
        ("reconstructive", {"encoder": "resnet"}, "the nearest is 'resnet18'"),
        ("reconstructive", {"weights": "file"}, "needs a pretrained encoder"),
        ("reconstructive", {"bits": 16}, "from 2 to 8, or 32"),
        ("reconstructive", {"key_layers": [9]}, "layer must be a whole number from 0 to 3"),
    ],
)
def test_a_bad_choice_is_named(agent, settings, message):
    with pytest.raises(InputError, match=message):
        tiny(ENV, agent, settings)
