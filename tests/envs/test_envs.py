"""Contracts that every environment of the package meets."""

import itertools
from collections import Counter, defaultdict

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env, data_equivalence
from stable_baselines3 import PPO
from toys import episode, total

from reconmem import make_env
from reconmem.envs import DATA_TASKS
from reconmem.errors import InputError

HARDER = {
    "CuedRecall": {"scenes": 6, "grid": 5, "questions": 5, "delay": 3},
    "TMaze": {"length": 7, "distractors": True, "arms": 3},
    "Recognition": {"objects": 12, "questions": 7, "delay": 2},
    "SceneQuestions": {"frames": 6, "objects": 3, "grid": 4, "delay": 2},
    "FlashPreview": {"objects": 15, "size": 9, "delay": 3},
    "MultiView": {"views": 5, "grid": 4, "questions": 8, "delay": 2},
    "Chase": {"frames": 10, "bystanders": 3, "missing": 0.3, "grid": 5, "delay": 2},
    "Captions": {"frames": 6, "bystanders": 2, "delay": 1},
    "CuedSearch": {"grid": 6, "crowding": 0.9, "questions": 2},
    "Copy": {"bits": 2, "min_length": 5, "max_length": 12, "delay": 2},
    "RepeatCopy": {"bits": 2, "min_length": 3, "max_length": 5, "max_repeats": 6, "delay": 1},
    "AssociativeRecall": {"bits": 2, "item_length": 3, "max_items": 9, "delay": 2},
}
REVEALING = {"study", "cue", "preview"}  # the phases that show what is to be remembered


def variants(names):
    return pytest.mark.parametrize(
        "env", [(name, options) for name in names for options in ({}, HARDER[name])], ids=str, indirect=True
    )


@pytest.fixture
def env(request):
    name, options = request.param
    return gym.make(f"reconmem/{name}-v0", render_mode="rgb_array", **options).unwrapped


def test_every_registered_environment_is_covered():
    assert {*HARDER, *DATA_TASKS} == {spec.name for spec in gym.registry.values() if spec.namespace == "reconmem"}


@variants(HARDER)
@pytest.mark.filterwarnings("error")
def test_gymnasiums_checker_passes(env):
    check_env(env)


@variants(HARDER)
def test_the_scripted_player_scores_the_maximum(env):
    for seed in range(50):
        steps = episode(env, env.scripted_player(), seed)
        assert total(steps) == pytest.approx(1)
        assert steps[-1][1]["is_success"] is True
        assert all(env.observation_space.contains(observation) for observation, _, _ in steps)
        assert all(isinstance(env.caption(observation), str) for observation, _, _ in steps)
    assert len(env.action_names) == env.action_space.n


@variants(sorted(HARDER.keys() - {"FlashPreview"}))
def test_the_best_guess_from_the_words_scores_the_stated_figure(env):
    """The twin test shows that a question's picture tells nothing. The guesses are fitted on other episodes."""

    def words(observation):
        return env.caption(observation) if isinstance(observation, dict) else ""

    def kind(observation):
        return observation["words"][0] if isinstance(observation, dict) else 0

    for cue in (words, kind):  # the first can use a question's arguments, and the second has enough data
        answers = defaultdict(Counter)
        for seed in range(150):
            steps = episode(env, env.scripted_player(), seed)
            for (observation, _, _), (_, info, reward) in itertools.pairwise(steps):
                answers[cue(observation)][info["action"]] += reward > 0

        def guess(observation, answers=answers, cue=cue):
            return max(range(env.action_space.n), key=answers[cue(observation)].__getitem__)

        score = np.mean([total(episode(env, guess, seed)) for seed in range(1000, 1400)])
        assert score < env.memoryless_return + 0.05
    assert score > env.memoryless_return - 0.05
    assert env.memoryless_return <= 0.55


@variants(sorted(HARDER.keys() - {"CuedSearch"}))
def test_twins_differ_only_while_they_are_shown_what_to_remember(env):
    """Whatever the actions. A search is compared up to its first step, and after that the agent moves."""
    differing = set()
    for seed in range(10):
        twins = (episode(env, lambda _: env.action_space.sample(), seed, {"secret": 2 * seed + n}) for n in (0, 1))
        for (one, info, _), (other, _, _) in zip(*twins, strict=True):
            if not data_equivalence(one, other, exact=True):
                differing.add(info["phase"])
            if info["phase"] == "search":
                break
    assert len(differing) == 1
    assert differing < REVEALING


@pytest.mark.parametrize("name", HARDER)
def test_plain_ppo_trains_at_the_default_size(name):
    env = gym.make(f"reconmem/{name}-v0")
    policy = "MultiInputPolicy" if isinstance(env.observation_space, gym.spaces.Dict) else "MlpPolicy"
    assert PPO(policy, env, n_steps=64, n_epochs=1).learn(64).num_timesteps == 64


@pytest.mark.parametrize(
    ("name", "options"),
    [
        *(("TMaze", {"length": length}) for length in (-1, 2.5, "ten")),
        ("TMaze", {"distractors": "no"}),
        ("Recognition", {"questions": 9}),
        ("SceneQuestions", {"frames": 100}),
        ("FlashPreview", {"size": 8}),
        ("FlashPreview", {"objects": 13}),
        ("MultiView", {"views": 1}),
        ("Chase", {"missing": 1}),
        ("CuedSearch", {"crowding": "full"}),
    ],
)
def test_a_bad_option_is_named(name, options):
    with pytest.raises(InputError, match=next(iter(options))):
        make_env(f"reconmem/{name}-v0", **options)


@pytest.mark.parametrize("name", HARDER)
def test_gymnasium_can_collect_the_frames(name):
    env = gym.make(f"reconmem/{name}-v0", render_mode="rgb_array_list")
    env.reset(seed=0)
    assert [frame.ndim for frame in env.render()] == [3]
