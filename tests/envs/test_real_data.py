"""The tasks that play a folder of bAbI stories, COG examples, video clips or animations, on tiny files of our own."""

import gzip
import json
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env, data_equivalence
from toys import episode, tiny, total, write_video

from reconmem import make_env
from reconmem.envs import DATA_TASKS
from reconmem.envs.tasks import cog
from reconmem.errors import InputError

STORY = """1 Ada took the lamp.
2 Ada took the cup.
3 What is Ada carrying? \tlamp,cup\t1 2
4 Ada dropped the lamp.
5 What is Ada carrying?\tcup\t2 4
"""
EXAMPLE = {
    "question": "color of latest square ?",
    "family": "GetColor",
    "epochs": 3,
    "objects": [
        {"color": "red", "shape": "square", "location": [0.25, 0.75], "epochs": [1, 2], "is_distractor": False},
        {"color": "blue", "shape": "k", "location": [1.0, 0.0], "epochs": 0, "is_distractor": True},
    ],
    "answers": ["invalid", "red", [0.25, 0.75]],
}


def babi(train=STORY, test=STORY, encoding="utf-8", **options):
    Path("babi").mkdir(exist_ok=True)
    for split, text in (("train", train), ("test", test)):
        Path(f"babi/qa1_carrying_{split}.txt").write_bytes(text.encode(encoding))
    return gym.make("reconmem/Babi-v0", folder="babi", **options).unwrapped


def cog_task(*examples, **options):
    for split, own in (("train", examples), ("test", [EXAMPLE | {"question": "point"}])):
        Path(f"cog/{split}_4_3_1").mkdir(parents=True, exist_ok=True)
        Path(f"cog/{split}_4_3_1/cog_0.json.gz").write_bytes(gzip.compress("\n".join(map(json.dumps, own)).encode()))
    return gym.make("reconmem/Cog-v0", folder="cog", **options).unwrapped


def video_folder():
    for kind, name in enumerate(("run", "sit")):
        Path("clips", name).mkdir(parents=True)
        for clip in range(3):
            write_video(f"clips/{name}/{clip}.mp4", [10 * kind + clip])
    return "clips"


def saying(env, *words):
    actions = iter(words)
    return lambda _: env.action_names.index(next(actions))


@pytest.mark.parametrize(
    ("text", "encoding"),
    [(STORY, "utf-8"), (STORY.replace("\n", " \r\n") + "\r\n", "utf-8-sig")],
    ids=["clean", "saved"],
)
def test_a_story_is_a_sentence_a_step_with_no_line_numbers(text, encoding):
    env = babi(text, text, encoding)
    check_env(env, skip_render_check=True)
    steps = episode(env, saying(env, "cup", "cup", "cup,lamp", "cup", "cup,lamp"), seed=0)
    assert [observation for observation, _, _ in steps[1:3]] == ["ada took the cup .", "what is ada carrying ?"]
    assert not any(letter.isdigit() for observation, _, _ in steps for letter in observation)
    assert [reward for _, _, reward in steps[1:]] == [0, 0, 0.5, 0, 0]
    assert steps[-1][1]["is_success"] is False


def test_the_splits_share_their_spaces_and_no_stories():
    other = "1 Bo walked all the way home.\n2 Where is Bo?\thome\t1\n"
    train, test = (babi(test=other, split=split) for split in ("train", "test"))
    assert (train.observation_space, train.action_names) == (test.observation_space, test.action_names)
    assert [env.reset(seed=0)[0][:2] for env in (train, test)] == ["ad", "bo"]


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        (STORY.replace("\t", " "), {}, r"line 3 of .*train\.txt"),
        ("Ada took the lamp.", {}, "line 1 of"),
        ("1 Ada took the lamp.", {}, "has no question"),
        (STORY, {"task": 2}, r"one file named like qa2_\*train"),
        (STORY, {"encoding": "utf-16"}, "cannot read"),
    ],
)
def test_stories_that_will_not_do_are_named(text, options, message):
    with pytest.raises(InputError, match=message):
        babi(text, **options)


def test_twin_stories_end_alike_and_only_a_player_that_remembers_answers_both():
    def player(env):
        words = []

        def play(sentence):
            words.append(sentence.split()[-2])
            return env.action_names.index(words[0])

        return play

    stories = [f"1 Bo went {place}.\n2 Ada sang.\n3 Where is Bo?\t{place}\t1\n" for place in ("home", "out")]
    env = babi(*["".join(stories)] * 2)
    episodes = {steps[0][0]: steps for steps in (episode(env, player(env), seed) for seed in range(8))}
    home, out = episodes.values()
    assert [step[0] for step in home[1:]] == [step[0] for step in out[1:]]
    assert total(home) == total(out) == 1
    assert home[-1][1]["action"] != out[-1][1]["action"]


def test_twin_cog_examples_end_alike_and_only_a_player_that_remembers_answers_both():
    def player(env):
        pixels = set()

        def play(observation):
            pixels.add(tuple(observation["image"][56, 56]))
            return env.action_names.index(next(name for name, paint in cog.COLOURS.items() if paint in pixels))

        return play

    def example(colour):
        square = {"color": colour, "shape": "square", "location": [0.5, 0.5], "epochs": 0}
        return EXAMPLE | {"objects": [square], "answers": ["invalid", "invalid", colour]}

    env = cog_task(example("red"), example("teal"))
    episodes = {steps[-1][1]["action"]: steps for steps in (episode(env, player(env), seed) for seed in range(8))}
    red, teal = episodes.values()
    assert data_equivalence([step[0] for step in red[1:]], [step[0] for step in teal[1:]], exact=True)
    assert total(red) == total(teal) == 1


def test_cog_draws_each_frame_and_scores_words_and_pointing_apart():
    env = cog_task(EXAMPLE)
    check_env(env, skip_render_check=True)
    steps = episode(env, saying(env, "true", "blue", "row 6, column 2"), seed=0)
    rows, columns = steps[1][0]["image"].any(2).nonzero()
    assert (rows.mean(), columns.mean(), len(rows)) == (84, 28, 11 * 11)
    assert tuple(steps[1][0]["image"][84, 28]) == cog.COLOURS["red"]
    assert [reward for _, _, reward in steps[1:]] == [0, 0, 0.5]
    assert steps[-1][1]["scores"] == {"GetColor": 0.5, "words": 0, "pointing": 1}
    assert cog_task(EXAMPLE, split="test").reset()[0]["question"] == "point"


def test_cogs_shapes_all_differ_and_its_labels_pre_train_an_agent():
    assert len({cog.draw([(shape, 0, 0.5, 0.5)]).tobytes() for shape in range(len(cog.SHAPES))}) == 32
    model = tiny(cog_task(EXAMPLE), pretrain_updates=1).learn(8)
    assert [part.kind for part in model.policy.reader.parts] == ["picture", "vector", "words"]


@pytest.mark.parametrize("fault", [{"answers": ["red"]}, {"answers": ["red", "red", [2, 0]]}, {"objects": [{}]}])
def test_a_cog_file_that_will_not_do_is_named(fault):
    with pytest.raises(InputError, match=r"cannot read .*cog_0\.json\.gz"):
        cog_task(EXAMPLE | fault)


def test_video_needs_memory_and_nothing_else_and_holds_clips_out():
    env, test = (
        gym.make("reconmem/Video-v0", folder=folder, split=split, size=36).unwrapped
        for folder in [video_folder()]
        for split in ("train", "test")
    )
    check_env(env, skip_render_check=True)
    assert [total(episode(env, env.scripted_player(), seed)) for seed in range(5)] == [1] * 5
    assert np.mean([total(episode(env, lambda _: 1, seed)) for seed in range(300)]) == pytest.approx(0.5, abs=0.08)
    twins = zip(*(episode(env, lambda _: 0, 0, {"secret": secret}) for secret in (0, 1)), strict=True)
    assert {one[1]["phase"] for one, other in twins if not data_equivalence(one[0], other[0], exact=True)} == {"study"}
    firsts = [{clip[0].tobytes() for clips in each.library.frames for clip in clips} for each in (env, test)]
    assert (len(firsts[0]), len(firsts[1]), firsts[0] & firsts[1]) == (4, 2, set())


def test_an_animation_is_scored_only_on_the_roles_that_its_paths_settle():
    def row(big, circle, little):
        series = (" ".join(map(str, axis)) for path in (big, circle, big, little) for axis in (*path.T, 0 * path[:, 0]))
        return "1, a label, bigTriangle circle door littleTriangle, " + ", ".join(series)

    run, still = np.linspace((1700, 100), (3900, 2900), 130), np.full((100, 2), 3000)
    rows = row(run[30:], run[:100], still), row(still, still, np.linspace((2500, 1000), (1000, 1000), 100))
    Path("TriCOPA-animations.csv").write_text("\r\n".join(["heading", *rows, row(still, still, still), ""]))
    env = gym.make("reconmem/TriangleCopa-v0", folder=".").unwrapped
    check_env(env, skip_render_check=True)
    assert [each.roles for each in env.animations] == [{"chased": 1, "fled": 0}, {"hid": 2}]
    assert env.animations[1].tracks[:, 2].tolist() == [6, 5, -1]
    scored = {frozenset(episode(env, lambda _: 0, seed)[-1][1]["scores"]) for seed in range(8)}
    assert scored == {frozenset({"chased", "fled"}), frozenset({"hid"})}
    assert env.observation_space == gym.make("reconmem/Captions-v0").observation_space


@pytest.mark.parametrize("name", DATA_TASKS)
def test_a_task_on_data_asks_for_its_folder(name):
    with pytest.raises(InputError, match="needs the option folder"):
        make_env(f"reconmem/{name}-v0")
    with pytest.raises(InputError, match="nowhere"):
        make_env(f"reconmem/{name}-v0", folder="nowhere")
