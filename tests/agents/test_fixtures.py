"""Files that releases have saved. They must never be written again: a change that fails here needs a migration."""

import dataclasses
import json

import gymnasium as gym
import numpy as np
import pytest
import torch
from toys import ROOT, play

from reconmem import MemoryPPO, make_env
from reconmem.agents.checkpoints import snapshot
from reconmem.agents.checkpoints.snapshot import CHECKPOINT
from reconmem.agents.models.base import replayed
from reconmem.agents.networks import head
from reconmem.agents.settings import AgentSettings, PPOSettings
from reconmem.envs.wrappers.adapters import flatten_observation

FIXTURES = ROOT / "tests" / "fixtures"
RECORDS = sorted((FIXTURES / "probabilities").iterdir())
# Before format 7, rounding chose among a pooling's tied places. These record choices that only torch 2.13's made.
BY_ROUNDING = {("format-2", "forced"), ("format-5-large", "forced"), ("format-5-large", "greedy")}


def checkpoint(record):
    return FIXTURES / (f"{record.stem}/model" if record.stem.startswith("run") else record.stem)


def probabilities(policy, env, forced):
    """Of each action on each step of three greedy episodes; for continuous actions, the mean.

    If `forced`, the head takes every operation in turn.
    """
    state, episodes = policy.initial_state(1), []
    for seed in range(3):
        observation, reward, steps, done = env.reset(seed=seed)[0], 0, [], False
        while not done:
            time, batch = (
                len(steps),
                {name: np.array([part]) for name, part in flatten_observation(observation).items()},
            )
            choose = replayed(torch.tensor([[(time + seed) % 3, (time + 1) % 3]])) if forced else head.likeliest
            decision, state = policy.decide(policy.perceive(batch, np.array([time]), [reward], state), state, choose)
            action, values = policy.actions.mode(decision.distribution), decision.distribution.flatten()
            state = policy.feed_back(action, state)
            steps.append((values if isinstance(env.action_space, gym.spaces.Box) else values.exp()).tolist())
            observation, reward, terminated, truncated, _ = env.step(policy.actions.to_env(action)[0])
            done = terminated or truncated
        episodes.append(steps)
    return episodes


def test_every_format_has_a_record():
    assert {CHECKPOINT.read(checkpoint(record))[0]["version"] for record in RECORDS} == {
        *range(1, CHECKPOINT.version + 1)
    }


@pytest.mark.parametrize("record", RECORDS, ids=lambda record: record.stem)
def test_a_saved_agent_gives_the_probabilities_that_it_gave_and_still_trains(record, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "examples")
    expected = json.loads(record.read_text())
    model = MemoryPPO.load(checkpoint(record), expected["env"], env_kwargs=expected["env_kwargs"])
    for mode in expected.keys() & {"greedy", "forced"}:
        played = probabilities(model.policy, make_env(expected["env"], **expected["env_kwargs"]), mode == "forced")
        errors = np.abs(np.concatenate(played) - np.concatenate(expected[mode])).max(1)
        most, least = (0.025, 2e-4) if (record.stem, mode) in BY_ROUNDING else (2e-5, 2e-5)
        assert errors.max() < most
        assert np.quantile(errors, 0.2) < least  # on steps that a tie hardly reaches

    steps, before = model.num_timesteps, model.policy.agent.sight.weight.clone()
    assert model.learn(48, reset_num_timesteps=False).num_timesteps == steps + 48
    assert not torch.equal(before, model.policy.agent.sight.weight)
    model.save("again")
    assert play(MemoryPPO.load("again"), make_env(expected["env"], **expected["env_kwargs"]))


@pytest.mark.parametrize("version", range(1, 5))
def test_a_saved_agent_takes_the_actions_that_it_took(version):
    fixture = FIXTURES / f"format-{version}"
    expected = json.loads(fixture.with_suffix(".json").read_text())
    env = gym.make(expected["env"], **expected["env_kwargs"])
    assert play(MemoryPPO.load(fixture), env, len(expected["actions"])) == expected["actions"]


@pytest.mark.parametrize("record", RECORDS, ids=lambda record: record.stem)
def test_no_setting_of_a_saved_agent_is_left_to_a_default(record):
    description, _ = snapshot.read(checkpoint(record))
    for table, settings in (("policy_kwargs", AgentSettings), ("settings", PPOSettings)):
        assert description[table].keys() == {field.name for field in dataclasses.fields(settings)}


@pytest.mark.parametrize("record", RECORDS, ids=lambda record: record.stem)
def test_the_optimisers_moments_survive_whole(record):
    stored = [name for name in CHECKPOINT.read(checkpoint(record))[1] if name.endswith("/exp_avg")]
    assert len(MemoryPPO.load(checkpoint(record)).policy.optimizer.state) == len(stored) > 0


def test_format_1_gives_the_probabilities_that_it_gave_when_it_was_written():
    """Every operation runs, on pictures of noise."""
    policy, random, log_probs = MemoryPPO.load(FIXTURES / "format-1").policy, np.random.default_rng(0), []
    state = policy.initial_state(1)
    for time in range(6):
        batch = {"image": random.integers(255, size=(1, 16, 16, 3)), "words": random.integers(3, size=(1, 4))}
        choose = replayed(torch.tensor([[time % 3, (time + 1) % 3]]))
        decision, state = policy.decide(policy.perceive(batch, np.array([time]), [0], state), state, choose)
        log_probs.append(decision.distribution.flatten()[0].item())
    assert log_probs == pytest.approx([-2.033426, -2.015632, -2.036678, -2.044904, -2.029210, -2.039772], abs=1e-5)


def test_the_first_format_of_banks_still_opens():
    """It holds one episode's first three steps."""
    state = MemoryPPO.load(FIXTURES / "format-3").load_banks(FIXTURES / "banks-1").agent
    assert state.working.ages[~state.working.recalled].max() == 3
    assert state.traces.catalogue.recalled.any()
