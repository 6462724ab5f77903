"""Contracts that every environment of the package meets."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env, data_equivalence
from stable_baselines3 import PPO
from toys import Counter

from reconmem import make_env
from reconmem.envs import sprites
from reconmem.envs.stagger import Stagger
from reconmem.errors import InputError

# id → (harder options, two things to remember, the phase that shows them)
TASKS = {
    "reconmem/CuedRecall-v0": (
        {"scenes": 6, "grid": 4, "questions": 5, "delay": 3},
        lambda env: [{"shapes": np.full((env.scenes, env.grid, env.grid), shape)} for shape in (0, 1)],
        "study",
    ),
    "reconmem/TMaze-v0": ({"length": 7, "distractors": True, "arms": 3}, lambda env: [{"cue": 0}, {"cue": 1}], "cue"),
}


@pytest.fixture(params=[(name, options) for name, task in TASKS.items() for options in ({}, task[0])], ids=str)
def env(request):
    name, options = request.param
    return gym.make(name, render_mode="rgb_array", **options).unwrapped


def episode(env, player, seed, options=None):
    """(observation, info, reward) for each step."""
    observation, info = env.reset(seed=seed, options=options)
    steps, done = [(observation, info, 0)], False
    while not done:
        observation, reward, done, _, info = env.step(player(observation))
        steps.append((observation, info, reward))
    return steps


def total(steps):
    return sum(reward for _, _, reward in steps)


def test_every_registered_environment_is_covered():
    assert set(TASKS) == {spec.id for spec in gym.registry.values() if spec.namespace == "reconmem"}


@pytest.mark.filterwarnings("error")
def test_gymnasiums_checker_passes(env):
    check_env(env)


def test_the_scripted_player_scores_the_maximum(env):
    for seed in range(20):
        steps = episode(env, env.scripted_player(), seed)
        assert total(steps) == pytest.approx(1)
        assert steps[-1][1]["is_success"] is True


def test_a_player_with_no_memory_scores_the_stated_figure(env):
    """The twin test shows that the present tells nothing, so the best such player repeats one action."""
    for action in (0, env.action_space.n - 1):
        returns = [total(episode(env, lambda _, action=action: action, seed)) for seed in range(1000)]
        assert np.mean(returns) == pytest.approx(env.memoryless_return, abs=0.04)


def test_twins_differ_only_while_they_are_shown_what_to_remember(env):
    _, twins, shown = TASKS[env.spec.id]
    for seed in range(5):
        first, second = (episode(env, lambda _: env.action_space.sample(), seed, twin) for twin in twins(env))
        for (one, info, _), (other, _, _) in zip(first, second, strict=True):
            assert data_equivalence(one, other, exact=True) == (info["phase"] != shown)


@pytest.mark.parametrize(("name", "policy"), [("CuedRecall", "MultiInputPolicy"), ("TMaze", "MlpPolicy")])
def test_plain_ppo_runs(name, policy):
    env = gym.make(f"reconmem/{name}-v0", **({"grid": 5} if name == "CuedRecall" else {}))  # NatureCNN needs 36 pixels
    assert PPO(policy, env, n_steps=64).learn(64).num_timesteps == 64


def test_cued_recall_is_as_hard_as_stated_and_has_no_padding():
    env = gym.make("reconmem/CuedRecall-v0")
    steps = episode(env, lambda _: 0, seed=0)
    assert [info["phase"] for _, info, _ in steps[:-1]] == ["study"] * 4 + ["question"] * 3
    assert steps[0][0]["image"].shape == (24, 24, 3)
    assert len(np.unique(sprites.SHAPES, axis=0)) == env.action_space.n == 8


def test_labels_name_the_shapes_present():
    observations, classes = gym.make("reconmem/CuedRecall-v0").unwrapped.labelled_observations(20, seed=0)
    for picture, present in zip(observations["image"], classes, strict=True):
        lit = picture.reshape(3, 8, 3, 8, 3).any((1, 3, 4))
        assert {sprites.shape_at(picture, *cell) for cell in np.argwhere(lit)} == set(present.nonzero()[0])


def test_distractors_never_repeat():
    steps = episode(gym.make("reconmem/TMaze-v0", length=1000, distractors=True), lambda _: 0, seed=0)
    assert len({observation.tobytes() for observation, _, _ in steps}) == len(steps)


@pytest.mark.parametrize("options", [{"length": -1}, {"length": 2.5}, {"length": "ten"}, {"distractors": "no"}])
def test_a_bad_option_is_named(options):
    with pytest.raises(InputError, match=next(iter(options))):
        make_env("reconmem/TMaze-v0", **options)


def test_staggering_cuts_the_second_episode_only_and_does_not_report_it():
    env, cuts = Stagger(make_env(Counter(length=50))), set()
    for seed in range(30):
        endings = []
        for number in range(4):
            env.reset(seed=seed if number == 0 else None)
            while not any((step := env.step(0))[2:4]):
                pass
            endings.append((int(step[0][0]), "episode" in step[4]))
        length, reported = endings.pop(1)
        assert endings == [(50, True)] * 3
        assert reported == (length == 50)
        cuts.add(length)
    assert len(cuts) > 15
