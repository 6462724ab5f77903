"""What is particular to each environment."""

import gymnasium as gym
import numpy as np
import pytest
from minigrid.minigrid_env import MiniGridEnv
from toys import episode, total

from reconmem.envs.tasks import chase, recognition, scene_questions, sprites
from reconmem.envs.tasks.sprites import Scenes


def make(name, **options):
    return gym.make(f"reconmem/{name}-v0", **options).unwrapped


def pictures(steps, phase):
    return np.stack([observation["image"] for observation, info, _ in steps if info["phase"] == phase])


def test_reading_a_picture_undoes_drawing_it():
    rng = np.random.default_rng(0)
    drawn = Scenes(*rng.integers(8, size=(2, 20, 3, 5)), rng.random((20, 3, 5)) < 0.7)
    read = Scenes.read(sprites.draw(*drawn))
    assert np.array_equal(np.array(read) * read.shown, np.array(drawn) * drawn.shown)


def test_cued_recall_is_as_hard_as_stated_and_has_no_padding():
    env = make("CuedRecall")
    steps = episode(env, lambda _: 0, seed=0)
    assert [info["phase"] for _, info, _ in steps[:-1]] == ["study"] * 4 + ["question"] * 3
    assert steps[0][0]["image"].shape == (24, 24, 3)
    assert len(np.unique(sprites.SHAPES, axis=0)) == env.action_space.n == 8


def test_labels_name_the_objects_present():
    for picture, present in zip(*sprites.labelled(30, 3, np.random.default_rng(0)), strict=True):
        shapes, colours, shown = Scenes.read(picture)
        assert set(zip(shapes[shown], colours[shown], strict=True)) == set(map(tuple, np.argwhere(present)))


@pytest.mark.parametrize(
    "name", ["CuedRecall", "Recognition", "SceneQuestions", "FlashPreview", "MultiView", "Chase", "CuedSearch"]
)
def test_labelled_observations_are_valid_and_every_class_varies(name):
    env = make(name)
    observations, classes = env.labelled_observations(1000, seed=0)
    assert env.observation_space.contains({part: values[0] for part, values in observations.items()})
    assert len(classes) == len(observations["image"]) == 1000
    assert (classes.any(0) & ~classes.all(0)).all()


def test_distractors_never_repeat():
    steps = episode(make("TMaze", length=1000, distractors=True), lambda _: 0, seed=0)
    assert len({observation.tobytes() for observation, _, _ in steps}) == len(steps)


def test_an_old_object_never_returns_pixel_for_pixel_and_each_foil_is_what_it_says():
    env = make("Recognition", objects=3, questions=1)
    kinds = set()
    for seed in range(200):
        steps = episode(env, lambda _: 0, seed)
        pair = pictures(steps, "question")
        assert not {each.tobytes() for each in pair} & {each.tobytes() for each in pictures(steps, "study")}
        first, second = map(recognition.identity, pair)
        (kind,) = steps[-1][1]["scores"]
        turned = [recognition.identity(np.rot90(pair[0], turns)) for turns in (1, 3)]
        assert first != second
        assert (second in turned) == (kind == "state")
        assert kind == "state" or (first[0] == second[0]) == (kind == "exemplar")
        kinds.add(kind)
    assert kinds == set(recognition.FOILS)


def test_each_kind_of_question_is_scored_on_its_own():
    env = make("Chase")
    player = env.scripted_player()
    steps = episode(env, lambda seen: (player(seen) + (env.caption(seen) == "who fled")) % 4, seed=0)
    assert steps[-1][1]["scores"] == {"chased": 1, "fled": 0, "hid": 1}
    assert steps[-1][1]["is_success"] is False
    assert total(steps) == pytest.approx(2 / 3)


@pytest.mark.parametrize(
    ("kind", "first", "second", "expected"),
    [
        ("exists", "red", "square", "yes"),
        ("exists", "green", "square", "no"),
        ("colour", "square", None, "blue"),
        ("shape", "red", None, "square"),
        ("shape", "blue", None, "plus"),
        ("compare", "square", "plus", "yes"),
        ("compare", "square", "cross", "no"),
    ],
)
def test_scene_questions_are_about_the_latest_object(kind, first, second, expected):
    """A red square, a green cross, a blue square, a blue plus."""
    env = make("SceneQuestions")
    (code,) = (code for code, name in scene_questions.KINDS.items() if name == kind)
    question = (code, env.vocabulary[1].index(first), env.vocabulary[2].index(second or ""))
    answer = scene_questions.answer(question, [(0, 8), (3, 9), (0, 10), (2, 10)])
    assert env.action_names[answer] == expected


def test_no_single_view_settles_a_count():
    env, counts = make("MultiView"), {False: set(), True: set()}
    for seed in range(100):
        views = Scenes.read(pictures(episode(env, lambda _: 0, seed), "study"))
        squares = ((views.shapes == 0) & views.shown).sum((1, 2))
        counts[bool(squares[0])].add(squares.sum())
    assert counts == {False: {0, 1, 2}, True: {1, 2, 3}}


def test_roles_are_inferred_from_who_steps_where_and_who_vanishes():
    gone = chase.UNSEEN
    tracks = np.array([[5, 9, 1, 0], [6, 13, gone, 1], [gone, gone, 3, 2], [gone, 14, 7, 3]])
    assert chase.infer_roles(tracks) == (3, 2, 0)
    assert chase.infer_roles(tracks[:2]) == (3, 2, 2)
    assert chase.infer_roles(tracks[:1]) is None


def test_a_clip_has_missing_frames_and_missing_actors():
    env = make("Chase", missing=0.2)
    clips = np.stack([pictures(episode(env, lambda _: 0, seed), "study") for seed in range(100)])
    is_blank = ~clips.any((2, 3, 4))
    assert is_blank.mean() == pytest.approx(0.2, abs=0.06)
    assert Scenes.read(clips[:, 0][~is_blank[:, 0]]).shown.sum((1, 2)).mean() == pytest.approx(0.8 * 4, abs=0.3)


def test_the_preview_shows_the_room_and_the_search_only_a_window():
    env = make("FlashPreview")
    steps = episode(env, env.scripted_player(), seed=0)
    assert isinstance(env, MiniGridEnv)
    assert [np.count_nonzero(observation["image"][..., 0]) for observation, _, _ in steps[:4]] == [49, 0, 9, 9]
    assert [observation["words"][1:].all() for observation, _, _ in steps[:4]] == [False, False, True, True]


def test_with_no_preview_the_best_route_finds_five_niches_of_twelve():
    """North shows 3, west 1 more that can be reached, and south another."""
    env = make("FlashPreview", preview=False)
    returns = [total(episode(env, env.scripted_player(), seed)) for seed in range(600)]
    assert env.memoryless_return == 5 / 12 == pytest.approx(np.mean(returns), abs=0.05)


def test_the_choice_of_an_object_is_final():
    env = make("FlashPreview")
    endings = [episode(env, lambda _: 0, seed) for seed in range(60)]
    assert {len(steps) for steps in endings} == {5}  # preview, delay, one move east, one into an object
    assert {total(steps) for steps in endings} == {0, 1}


def test_a_crowded_scene_is_full_and_a_named_object_is_unique():
    env = make("CuedSearch", questions=200)
    for observation, _, _ in episode(env, lambda _: 0, seed=0)[:-1]:
        shapes, colours, shown = Scenes.read(observation["image"])
        names = [
            f"{sprites.COLOUR_NAMES[c]} {sprites.SHAPE_NAMES[s]}"
            for s, c in zip(shapes.flat, colours.flat, strict=True)
        ]
        _, searches, target = env.caption(observation).partition("which row holds the ")
        assert shown.all()
        assert not searches or names.count(target) == 1
