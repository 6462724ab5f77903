"""The tasks and studies that take a folder of pictures."""

import json
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.utils.env_checker import check_env, data_equivalence
from toys import TINY_OPTIONS, brady_folder, episode, paint_folder, total

from reconmem import MemoryPPO, make_env
from reconmem.envs.tasks.clevr import COLOURS
from reconmem.errors import InputError
from reconmem.scripts.studies import lures, photographs

FEW = {"objects": 5, "questions": 3}


def mst_folder(pairs=10):
    paint_folder("mst/Set 1", [f"{number + 1:03}{letter}.jpg" for number in range(pairs) for letter in "ab"])
    table = "".join(f"{number + 1}\t{number % 5 + 1}\r\n" for number in range(pairs))
    Path("mst/Set1 bins.txt").write_text(table + "\r\n", "utf-8-sig")
    return "mst"


def clevr_folder(scenes=15):
    rng, names = np.random.default_rng(0), [f"{number}.png" for number in range(scenes)]
    values = {
        "color": COLOURS,
        "shape": ["cube", "sphere"],
        "material": ["metal", "rubber"],
        "size": ["large", "small"],
    }
    graphs = [
        {"image_filename": name, "objects": [{key: rng.choice(each) for key, each in values.items()} for _ in range(2)]}
        for name in names
    ]
    paint_folder("clevr/images/train", names)
    Path("clevr/scenes").mkdir()
    Path("clevr/scenes/CLEVR_train_scenes.json").write_text(json.dumps({"scenes": graphs}))
    return "clevr"


def objects(count=20):
    return paint_folder("objects", [f"{number:02}.png" for number in range(count)])


TASKS = {
    "brady": lambda: gym.make("reconmem/Recognition-v0", folder=brady_folder(7), delay=1, **FEW),
    "mst": lambda: gym.make("reconmem/Recognition-v0", folder=mst_folder(), **FEW),
    "plain": lambda: gym.make(
        "reconmem/Recognition-v0", folder=paint_folder("a", [f"{n}.png" for n in range(8)]), **FEW
    ),
    "filled": lambda: gym.make(
        "reconmem/Recognition-v0", folder=brady_folder(4), fillers=objects(), objects=12, questions=3
    ),
    "crowd": lambda: gym.make("reconmem/Crowd-v0", folder=objects(), grid=2, delay=1),
    "clevr": lambda: gym.make("reconmem/SceneQuestions-v0", folder=clevr_folder(), delay=1),
}


@pytest.mark.parametrize("name", TASKS)
def test_a_task_on_pictures_needs_memory_and_nothing_else(name):
    env = TASKS[name]().unwrapped
    check_env(env, skip_render_check=True)
    assert [total(episode(env, env.scripted_player(), seed)) for seed in range(10)] == pytest.approx([1] * 10)
    chance = 0.25 if name == "crowd" else 0.5
    assert np.mean([total(episode(env, lambda _: 1, seed)) for seed in range(300)]) == pytest.approx(chance, abs=0.05)
    twins = zip(*(episode(env, lambda _: secret, 0, {"secret": secret}) for secret in (0, 1)), strict=True)  # noqa: B023
    assert {one[1]["phase"] for one, other in twins if not data_equivalence(one[0], other[0], exact=True)} == {"study"}


@pytest.mark.parametrize(
    ("name", "foils"), [("brady", {"novel", "exemplar", "state"}), ("mst", {"novel", "exemplar"}), ("plain", {"novel"})]
)
def test_file_names_decide_the_foils_and_no_picture_comes_back_as_it_was(name, foils):
    steps = episode(TASKS[name](), lambda _: 0, seed=0)
    assert set(steps[-1][1]["scores"]) == foils
    assert len({observation["image"].tobytes() for observation, _, _ in steps}) == len(steps)


def test_fillers_make_up_the_study_list():
    steps = episode(TASKS["filled"](), lambda _: 0, seed=0)
    assert len({seen["image"].tobytes() for seen, info, _ in steps if info["phase"] == "study"}) == 12


def test_a_crowds_test_objects_are_never_trained_on():
    envs = (gym.make("reconmem/Crowd-v0", folder=objects(), grid=2, split=split) for split in ("train", "test"))
    train, test = ({each.tobytes() for each in env.unwrapped.objects} for env in envs)
    assert (len(train), len(test), train & test) == (16, 4, set())


def test_a_state_foil_is_the_same_exemplar():
    pairs = TASKS["brady"]().unwrapped.album.pairs
    assert pairs["state"][1] == [(4, 5), (5, 4), (6, 7), (7, 6)]
    assert len(pairs["exemplar"][1]) == 8


def test_clevrs_test_scenes_are_never_trained_on():
    folder = clevr_folder()
    train, test = (gym.make("reconmem/SceneQuestions-v0", folder=folder, split=each) for each in ("train", "test"))
    files = [{path.stem for path in env.unwrapped.scenes.files} for env in (train, test)]
    assert (len(files[0]), files[1], files[0] & files[1]) == (12, {"0", "5", "10"}, set())


@pytest.mark.parametrize(
    ("task", "options", "message"),
    [
        ("Recognition", {"folder": "brady"}, "has 3 categories of picture"),
        ("Recognition", {"folder": "broken"}, r"cannot read the picture .*b\.png"),
        ("Recognition", {"folders": "brady"}, "the nearest is 'folder'"),
        ("Crowd", {"folder": "brady", "split": "test"}, "has 3 pictures: a crowd needs 9"),
        ("SceneQuestions", {"folder": "brady"}, "brady is not a CLEVR folder"),
        ("SceneQuestions", {"folder": "brady", "split": "val"}, "unknown split 'val'"),
    ],
)
def test_a_folder_that_will_not_do_is_named(task, options, message):
    brady_folder(3)
    Path(paint_folder("broken", ["a.png"]), "b.png").touch()
    with pytest.raises(InputError, match=message):
        make_env(f"reconmem/{task}-v0", **options)


def test_photographs_get_a_pretrained_encoder_and_the_agent_plays_another_folder(reconmem):
    options = ["--env-kwargs", f"folder={mst_folder()}", "objects=5", "questions=3", "size=36", "--steps", "16"]
    reconmem("train", "reconmem/Recognition-v0", "--out", "run", "--eval-episodes", "0", *TINY_OPTIONS, *options)
    assert MemoryPPO.load("run/model").agent_settings.encoder == "resnet18"
    scored = reconmem("eval", "run", "--episodes", "2", "--json", "--env-kwargs", f"folder={brady_folder(7)}")
    assert set(json.loads(scored)["scores"]) == {"novel", "exemplar", "state"}


def cells(study, first):
    lines = Path(f"out/{study}.md").read_text().splitlines()
    return next(line for line in lines if line.startswith(f"| {first} |")).strip("| ").split(" | ")[1:]


def run_study(reconmem, name, folder, *options):
    reconmem("study", name, folder, "--out", "out", "--size", "32", *options)


def test_the_brady_study_tells_paintings_apart_by_recall(reconmem, monkeypatch):
    monkeypatch.setattr("reconmem.scripts.studies.brady.REFINEMENTS", 3)
    run_study(reconmem, "brady", brady_folder(19), "--objects", "18", "--crowd-lists", "1")
    assert float(cells("brady", "Recall, refined")[0]) > 0.6
    assert Path("out/brady.png").exists()


def test_the_consolidation_study_counts_every_byte(reconmem, monkeypatch):
    monkeypatch.setattr("reconmem.scripts.studies.consolidation.REFINEMENTS", 1)
    run_study(reconmem, "consolidation", brady_folder(19), "--scenes", "2", "--lists", "1")
    assert 1 < float(cells("consolidation", "Whole")[3]) < 2 < 10 < float(cells("consolidation", "Distilled")[3])


def test_the_drift_study_finds_that_recall_drifts(reconmem):
    run_study(reconmem, "drift", brady_folder(4), "--objects", "2", "--rounds", "3", "--updates", "2")
    first, last = map(float, cells("drift", "Refined, sparse")[2].split(" → "))
    assert last < first


def test_the_lures_study_forgets_what_a_full_bank_evicts(reconmem):
    run_study(reconmem, "lures", mst_folder(16), "--capacity", "4")
    unlimited, limited = (list(map(float, cells("lures", name))) for name in ("Unlimited", "4 slots, fifo"))
    assert min(unlimited[-1], limited[0]) > limited[-1] + 0.05


def test_the_scale_study_stores_as_many_as_it_says(reconmem):
    run_study(reconmem, "scale", brady_folder(1), "--encoder", "resnet18", "--traces", "10")
    assert len(cells("scale", "10")) == 5


def test_rank_correlation_shares_ranks_among_equals():
    assert lures.rank_correlation(np.array([0.1, 5, 70, 900]), np.array([1, 1, 2, 2])) == pytest.approx(2 / 5**0.5)


def test_a_tie_counts_as_a_guess_and_a_crowd_comes_apart_again():
    assert photographs.accuracy(torch.tensor([[2.0, 1, 0, 5]]), torch.tensor([[1.0, 1, 1, 1]])) == 0.625
    objects = np.random.default_rng(0).integers(256, size=(18, 4, 4, 3))
    assert np.array_equal(photographs.crowds(objects)[1, 4:8, :4], objects[12])
    assert np.array_equal(photographs.cells(photographs.crowds(objects)), objects)
