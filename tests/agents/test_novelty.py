"""Exploration while reward is rare, and banks that follow the episodes' length."""

import numpy as np
import pytest
import torch
from toys import Counter, tiny

from reconmem.agents.training.novelty import Novelty
from reconmem.memory.banks.bank import Bank

NAN = float("nan")


def noted(novelty, sights, rewards=(0,), dones=(False,)):
    return novelty.note({"observation": np.array(sights)}, np.float32(rewards), np.array(dones), steps=0).tolist()


def test_a_sight_is_new_once_in_an_episode_and_worth_less_in_each_later_one():
    novelty = Novelty(1)
    flags = [noted(novelty, [sight], dones=[time == 4])[0] for time, sight in enumerate([5, 6, 5, 7, 5, 6, 5])]
    assert flags == pytest.approx([NAN, 1, 0, 1, NAN, 0.5**0.5, 0], nan_ok=True)


def test_credit_counts_from_the_mean_and_stops_at_an_episodes_end():
    is_new, done = torch.tensor([[0.0], [1], [NAN], [1], [0]]), torch.tensor([[False]] * 2 + [[True]] + [[False]] * 2)
    assert Novelty(1).advantages(is_new, done).flatten().tolist() == pytest.approx([-0.05, 0.5, 0, 0.05, -0.5])
    assert not Novelty(1).advantages(torch.ones(5, 1), done).any()


def test_worth_is_relative_to_the_usual_rarity_and_bounded():
    ends = torch.ones(10, 1, dtype=torch.bool)
    assert Novelty(1).advantages(torch.tensor([[0.01], [0.03]]), ends[:2]).flatten().tolist() == [-0.5, 0.5]
    freak = Novelty(1).advantages(torch.tensor([[1e-9]] * 9 + [[1.0]]), ends)
    assert freak.flatten().tolist() == pytest.approx([-0.4] * 9 + [3.6])


def test_it_fades_as_episodes_are_paid_and_stops_when_steps_often_are():
    novelty, first = Novelty(100), np.arange(100) < 20
    noted(novelty, range(100), first, first)
    for _ in range(200):
        noted(novelty, range(100), np.zeros(100), np.zeros(100, bool))
    assert novelty.weight == pytest.approx(0.8, abs=1e-3)
    for _ in range(20):
        flags = noted(novelty, range(100), np.arange(100) < 50, first)
    assert novelty.weight == 0
    assert np.isnan(flags).all()


def test_it_stops_in_episodes_that_are_too_short_to_explore():
    novelty = Novelty(4)
    for time in range(100):
        noted(novelty, range(4), np.zeros(4), np.arange(4) == time % 4)
    assert novelty.weight == 0


def test_a_narrowed_bank_keeps_its_newest_memories():
    bank = Bank.empty(1, 4, 1)
    bank.ages[0], bank.embeddings[0, :, 0] = torch.tensor([3, 0, 1, 2]), torch.tensor([30.0, 0, 10, 20])
    assert bank.narrowed(2).embeddings.flatten().tolist() == [10, 20]


def test_a_bank_shrinks_with_the_episodes_and_one_saved_earlier_still_opens_whole():
    env = Counter(length=150)
    model, state = tiny(env, n_steps=64, stats_window_size=5).learn(320), None
    for time in range(140):
        _, state = model.predict(np.float32([time]), state)
    model.save_banks("long", state)
    assert model.policy.agent.working.slots == 152

    env.length, env.time = 5, 0
    model.learn(192, reset_num_timesteps=False)
    assert model.policy.agent.working.slots == 64
    assert model.predict(np.float32([140]), state)[1].agent.working.ages.count_nonzero() == 141
    assert model.load_banks("long").agent.working.ages.count_nonzero() == 140
