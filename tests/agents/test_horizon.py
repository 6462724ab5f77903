"""What training does about late rewards, quiet rollouts and greedy play."""

import pytest
import torch
from toys import Counter, Noise, collected, tiny, vectorised

from reconmem.agents.training import collect
from reconmem.agents.training.horizon import Horizon
from reconmem.agents.training.overtime import Overtime
from reconmem.agents.training.pace import Pace
from reconmem.agents.training.rollout import eventfulness
from reconmem.agents.training.withholding import Returns


def followed(slope, density):
    horizon = Horizon()
    for steps in range(4000, 200_000, 4000):
        horizon.note(Returns(1000, slope * steps, 1.0), density, steps, 4000)
    return horizon


def test_only_a_stalled_run_with_rare_surprises_reaches_further():
    stalled = followed(0, 0.05)
    assert (stalled.reach, stalled.shortest_rollout, stalled.far_share, stalled.blame) == (1, 48, 0.7, 1)
    assert followed(1e-5, 0.05).reach == followed(0, 0.5).reach == 0


@pytest.mark.parametrize(("n_steps", "length"), [(None, 48), (8, 8)])
def test_a_long_reach_lengthens_a_rollout_unless_its_length_was_given(n_steps, length):
    model = tiny(vectorised(*(Noise() for _ in range(64))), "mlp", n_steps=n_steps).learn(1)
    model.horizon = followed(0, 0.05)
    assert len(collected(model).returns) == length


def test_the_far_share_of_an_advantage_is_the_critics_own_error():
    rollout = collected(tiny(Noise(length=30), "mlp"))
    rollout.estimate_advantages(0.99, 0.0, Overtime())
    near = rollout.advantages
    rollout.estimate_advantages(0.99, 0.0, Overtime(), far_share=0.25)
    torch.testing.assert_close(rollout.advantages, 0.75 * near + 0.25 * (rollout.returns - rollout.steps.value))


def test_a_rollout_has_events_only_if_rewards_differ_or_an_episode_terminates():
    def events(env):
        return eventfulness(*collected(tiny(env, "mlp")).outcomes().T[-2:], gamma=0.5)

    assert events(Counter(length=4, truncates=True)) == 0
    assert events(Counter(length=2)) == pytest.approx(0.5 * 4 / 3 * 0.5, rel=1e-4)  # γ × value × the ends' deviation
    assert events(Noise(length=99)) > 0.1


def test_learning_waits_while_nothing_happens_and_resumes_when_something_does():
    pace, stakes = Pace(), []
    for events in [1] * 9 + [0] * 12 + [1]:
        pace.advantage_unit(1.0)
        pace.note_events(events)
        stakes.append(pace.stake)
    assert (stakes[8], stakes[-2], stakes[-1]) == (1, 0.01, 1)


def test_an_episode_may_begin_greedily_and_those_steps_are_not_trained_on(monkeypatch):
    monkeypatch.setattr(collect, "ROLLED_IN_SHARE", 1)
    model = tiny(Noise(length=8), "mlp", n_steps=64).learn(1)
    model.horizon.density, model.policy.task_network.last.bias.data[1] = 0, 1
    steps = collected(model).steps
    assert steps.actions[~steps.real].unique().tolist() == [1]
    assert len(steps.actions[steps.real].unique()) > 1
    assert steps.real[steps.done].all()
