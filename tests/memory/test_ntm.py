"""The Neural Turing Machine, its tasks and its study."""

import itertools
import json
import math
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch
from torch.testing import assert_close
from toys import TINY, TINY_NETWORK, episode, events, tiny

from reconmem import NTM, MemoryPPO, make_vec_env
from reconmem.agents.evaluation import evaluate
from reconmem.envs import sequences
from reconmem.errors import InputError
from reconmem.memory.ntm import operations as ops
from reconmem.scripts.studies import ntm, supervised


def one(*rows):
    return torch.tensor([rows], dtype=torch.float)


MEMORY = one([1, 0], [0, 2], [-3, 0])


def test_content_addressing_by_hand():
    assert_close(ops.by_content(MEMORY, one([5, 0]), one([math.log(2)])), one([4, 2, 1]) / 7)  # cosines 1, 0 and −1


def test_a_faint_row_hardly_matches():
    assert ops.by_content(one([1, 0], [1e-4, 0]), one([1, 0]), one([10]))[0, 0, 0] > 0.999


def test_location_addressing_by_hand():
    assert_close(ops.interpolate(one([1, 0, 0]), one([0, 0, 1]), one([0.25])), one([0.25, 0, 0.75]))
    assert_close(ops.shift(one([1, 0, 0, 0]), one([0.1, 0.2, 0.7])), one([0.2, 0.7, 0, 0.1]))
    assert_close(ops.shift(one([0, 0, 0, 1, 0]), one([0, 0, 0, 0, 1])), one([1, 0, 0, 0, 0]))
    assert_close(ops.sharpen(one([0.25, 0.75, 0]), one([2])), one([0.1, 0.9, 0]))


def test_reading_and_writing_by_hand():
    assert_close(ops.read(MEMORY, one([0.5, 0.5, 0], [0, 0, 1])), one([0.5, 1], [-3, 0]))
    written = ops.write(MEMORY, one([0.5, 1, 0]), erase=one([1, 0.5]), add=one([2, 4]))
    assert_close(written, one([1.5, 2], [2, 5], [-3, 0]))


def test_every_head_erases_before_any_adds():
    written = ops.write(one([8]), one([0.5], [0.5]), erase=one([1], [1]), add=one([2], [4]))
    assert_close(written, one([8 / 4 + 1 + 2]))


@pytest.mark.parametrize(("key_scale", "memory_scale"), [(0, 0), (0, 1), (1, 0), (1, 1)])
def test_extreme_addressing_stays_finite_for_a_thousand_steps(key_scale, memory_scale):
    keys = (key_scale * torch.randn(2, 1, 4)).requires_grad_()
    memory = (memory_scale * torch.randn(2, 128, 4)).requires_grad_()
    weights, total = torch.full((2, 1, 128), 1 / 128), 0
    for _ in range(1000):
        weights = ops.interpolate(ops.by_content(memory, keys, torch.tensor(1e4)), weights, torch.rand(2, 1, 1))
        weights = ops.sharpen(ops.shift(weights, torch.randn(2, 1, 3).softmax(2)), torch.tensor(100.0))
        total += ops.read(memory, weights).sum()
    total.backward()
    assert_close(weights.sum(2), torch.ones(2, 1))
    assert all(tensor.isfinite().all() for tensor in (total, keys.grad, memory.grad))


@pytest.mark.parametrize(
    ("controller", "addressing", "smoothing"),
    [*itertools.product(["lstm", "feedforward"], ["full", "content"], [0, 0.5])],
)
def test_a_sequence_in_pieces_or_alone_gives_the_same_and_every_weight_learns(controller, addressing, smoothing):
    machine = NTM(3, 2, 8, 6, 4, 2, 3, controller, addressing, max_shift=2, smoothing=smoothing)
    inputs = torch.randn(7, 2, 3) * torch.tensor([[1], [1e6]])
    whole, _ = machine(inputs)
    first, state = machine(inputs[:3, :1])
    assert_close(torch.cat([first, machine(inputs[3:, :1], state)[0]]), whole[:, :1])
    whole.sum().backward()
    assert all(parameter.grad.isfinite().all() and parameter.grad.any() for parameter in machine.parameters())
    machine.batch_first = True
    assert_close(machine(inputs.transpose(0, 1))[0].transpose(0, 1), whole)


def test_ntm1_reads_a_running_mean_of_what_it_writes():
    machine = NTM(3, 2, 8, rows=5, smoothing=0.75)
    _, before = machine(torch.randn(3, 1, 3))
    _, after = machine.step(torch.randn(1, 3), before)
    assert_close(after.hidden_memory, 0.75 * before.hidden_memory + 0.25 * after.memory)
    assert_close(after.reads, after.weights[:, 1] @ before.hidden_memory[0])


def test_bad_arguments_are_named():
    with pytest.raises(InputError, match="the nearest is 'feedforward'"):
        NTM(3, 2, controller="feed-forward")
    with pytest.raises(InputError, match=r"must be \[time, batch, 3\], not \[5, 3\]"):
        NTM(3, 2)(torch.zeros(5, 3))


def test_repeat_copy_by_hand():
    shown, answers = sequences.repeat_copy(np.random.default_rng(0), 1, bits=2, length=2, repeats=3)
    vectors = np.pad(shown[:2, 0, :2] > 0, ((0, 0), (0, 1))).tolist()
    assert shown[2:, 0].tolist() == [[0, 0, 1, 0.75]]
    assert answers[:, 0].tolist() == [*vectors * 3, [0, 0, 1]]


def test_each_recall_in_a_batch_asks_for_the_item_after_its_own_query():
    batch, places = sequences.associative_recall(np.random.default_rng(0), 50, bits=2, items=4, item_length=2), set()
    for shown, answer in zip(batch.shown.swapaxes(0, 1), batch.answers.swapaxes(0, 1), strict=True):
        *items, query = (shown[:15].reshape(5, 3, 4)[:, 1:, :2] > 0).tolist()
        assert all(items.count(item) == 1 for item in items)
        assert items[items.index(query) + 1] == answer.tolist()
        places.add(items.index(query))
    assert places == {0, 1, 2}


def test_an_episode_shows_what_supervised_training_would():
    env = gym.make("reconmem/Copy-v0", bits=8, min_length=5, max_length=5)
    observed = [observation for observation, _, _ in episode(env, lambda _: 0, 0, {"secret": 7})[:-1]]
    assert np.array_equal(observed, sequences.copy(np.random.default_rng(7), 1, 8, 5).inputs[:, 0])


def test_an_ntm_learns_to_copy_and_carries_on_past_the_lengths_it_saw():
    task = supervised.Task(sequences.copy, 8, ntm.sizes(range(1, 11)), [(20,)])
    supervised.train(supervised.Experiment(task, 32_000, {"rows": 32}), seed=0, folder=Path("run"))
    result = json.loads(Path("run/result.json").read_text())
    assert result["wrong_bits"] < 0.1
    assert result["beyond"][0] < 0.05  # the same seed gives up to 0.015, depending on the CPU
    assert events("run").Scalars("train/wrong_bits")[0].value > 10


def test_the_ntm_agent_learns_to_copy_from_reward():
    options, settings = {"max_length": 3}, {"gae_lambda": 0.3, "n_envs": 64, "batch_size": 128}
    model = MemoryPPO("ntm", "reconmem/Copy-v0", env_kwargs=options, seed=0, **settings).learn(40_000)
    assert evaluate(model.policy, make_vec_env("reconmem/Copy-v0", 50, options), 200).mean_return > 0.85


def test_every_setting_reaches_the_agents_machine():
    network = {"ntm_addressing": "content", "ntm_controller": "feedforward", "ntm_heads": 2, "ntm_rows": 5}
    model = tiny("reconmem/Copy-v0", "ntm1", network | {"feeds_back": True}, n_epochs=2, batch_size=8).learn(32)
    machine = model.policy.agent.machine
    assert machine.initial_state(1).weights.shape == (1, 4, 5)
    assert (type(machine.controller), machine.smoothing) == (torch.nn.Linear, 0.5)
    assert machine.first_memory.grad is not None


def test_the_study_runs_every_experiment_and_draws_its_plots(reconmem, monkeypatch):
    monkeypatch.setattr(supervised, "TESTED", 25)
    monkeypatch.setattr(supervised, "TESTED_BEYOND", 1)
    printed = reconmem("study", "ntm", "--out", "out", "--seeds", "1", "--sequences", "32")
    assert "not run" not in printed
    assert "| At 1e-4, RMSProp converges and Adam does not | not confirmed |" in printed
    assert len(list(Path("out").glob("ntm-*.png"))) == 3


def test_a_claim_is_judged_on_the_median_seed():
    good, bad = ({"converged": is_good, "sequences": 8000, "beyond": [0.5 * (not is_good)] * 4} for is_good in (1, 0))
    results = dict.fromkeys(ntm.COMPARED, (good, good, bad)) | {"lstm": (good, bad, bad)}
    confirmed = [line for line in ntm.claims(results).splitlines() if line.endswith("| confirmed |")]
    assert [line.split()[1:3] for line in confirmed] == [["With", "full"], ["Both", "converge"]]


def test_the_study_by_reward_trains_the_agent_that_it_names(reconmem):
    tables = {"network": TINY_NETWORK, "training": TINY}
    lines = (f"{table}.{name} = {value}" for table, values in tables.items() for name, value in values.items())
    Path("tiny.toml").write_text("\n".join(["eval_episodes = 0", *lines]))
    options = ["--out", "out", "--config", "tiny.toml", "--minutes", "0.002", "--episodes", "2", "--only", "Copy-*ntm*"]
    assert "| Copy | 0.12 | 0." in reconmem("study", "sequences", *options)
    assert MemoryPPO.load("out/Copy-rewarded-ntm-0/model").agent_name == "ntm"
