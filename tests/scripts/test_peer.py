"""RecurrentPPO gets all that our agents get."""

import numpy as np
import pytest
from gymnasium import spaces
from toys import Counter, Noise, vectorised

from reconmem.scripts.benchmark import job, peer
from reconmem.scripts.benchmark.inputs import FIT_SAMPLES, Transitions


def test_it_is_told_its_last_action_its_reward_and_when_an_episode_begins():
    env = Transitions(vectorised(Counter(length=2, truncates=True)))
    assert env.reset().tolist() == [[0, 0, 0, 0, 1]]
    assert env.step(np.array([[1]]))[0][0] == pytest.approx([np.arcsinh(1), 0, 1, np.arcsinh(1), 0])
    observation, _, _, (info,) = env.step(np.array([[0]]))
    assert observation.tolist() == [[0, 0, 0, 0, 1]]
    assert info["terminal_observation"] == pytest.approx([np.arcsinh(2), 1, 0, np.arcsinh(1), 0])


@pytest.mark.parametrize(
    ("space", "chosen", "sent"),
    [
        (spaces.Discrete(4, start=1), [3], 4),
        (spaces.MultiDiscrete([2, 3], start=[1, -1]), [5], [2, 1]),
        (spaces.Box(1000, 1100, (2,)), [-1.0, 0.5], [1000, 1075]),
    ],
    ids=str,
)
def test_its_actions_cover_the_environments(space, chosen, sent):
    env = Transitions(vectorised(noise := Noise(action_space=space)))
    env.reset()
    env.step(actions := np.array([chosen], env.action_space.dtype))
    assert env.action_space.contains(actions[0])
    assert noise.actions[0].tolist() == sent


def test_its_inputs_are_scaled_and_scoring_keeps_the_scales_of_training():
    def copies(low):
        return vectorised(*(Noise(spaces.Box(low, low + 100, (1,)), length=99) for _ in range(64)))

    env = Transitions(copies(1000))
    env.reset()
    for _ in range(FIT_SAMPLES // 64):
        observations = env.step(np.zeros((64, 1), int))[0]
    assert np.abs(observations[:, 0]).max() < 2
    assert env.for_scoring(copies(2000)).reset()[:, 0].min() > 4


def test_its_tuning_follows_the_observation_space_alone():
    vector, picture = (spaces.Box(0, 255, shape, "uint8") for shape in [(3,), (20, 20, 3)])
    assert peer.default_tuning(vector) == peer.default_tuning(spaces.Discrete(3)) != peer.default_tuning(picture)


def test_a_result_depends_on_the_versions_of_the_peer_and_of_the_environments():
    assert job.versions().keys() >= {"sb3-contrib", "gymnasium", "minigrid", "popgym"}
