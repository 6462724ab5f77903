import dataclasses
import json
from pathlib import Path

import filelock
import pytest
import tomli_w
from PIL import Image
from toys import TINY, TINY_NETWORK

from reconmem import MemoryPPO
from reconmem.scripts.studies import reconstruction, tasks, trials

QUICK = ["--out", "study", "--config", "tiny.toml", "--episodes", "2", "--rival-minutes", "0.002"]


@pytest.fixture(autouse=True)
def _tiny_config():
    settings = {"steps": 16, "eval_episodes": 0, "network": TINY_NETWORK, "training": TINY}
    Path("tiny.toml").write_text(tomli_w.dumps(settings))


def row(page, task):
    return next(line for line in page.splitlines() if line.startswith(f"| {task} ")).strip("| ").split(" | ")


def test_every_task_trains_and_its_row_holds_what_eval_measures(reconmem):
    reconmem("study", "tasks", *QUICK, "--only", "*[!t]-reconstructive-0")
    page = Path("study/tasks.md").read_text()
    for task in tasks.TASKS:
        scored = json.loads(reconmem("eval", f"study/{task}-reconstructive-0", "--episodes", "2", "--json"))
        assert row(page, task)[2:4] == ["not run", f"{scored['mean_return']:.2f}"]


def test_the_table_gives_the_share_of_the_distance_closed():
    lesions = {"look": 0.9, "working": 0.5, "reconstructive": 0.7}
    results = {(task, agent): [] for task in tasks.TASKS for agent in ("lstm", "reconstructive")}
    results["TMaze", "reconstructive"] = [{"return": value, "lesions": lesions} for value in (1, 0.8)]
    results["TMaze", "lstm"] = [{"return": 0.6}]
    assert row(tasks.scores(results), "TMaze")[1:] == ["0.50", "0.60", "1.00, 0.80", "80%", "0.90", "0.50", "0.70"]


def test_rivals_lack_what_their_names_say_and_finished_runs_are_reused(reconmem):
    reconmem("study", "tasks", *QUICK, "--only", "*-[wa]*")
    settings = {trial.agent: MemoryPPO.load(f"study/{trial.name}/model").agent_settings for trial in tasks.RETRAINED}
    assert [each.without for each in settings.values()] == [
        ("look",),
        ("working",),
        ("reconstructive",),
        (),
    ]
    assert [agent for agent, each in settings.items() if not each.decodes] == ["attention"]
    assert "Training reconstructive" not in reconmem("study", "tasks", *QUICK, "--only", "*-[wa]*")


def test_the_reconstruction_study_pairs_each_run_with_one_that_attends(reconmem):
    reconmem("study", "reconstruction", *QUICK, "--minutes", "0.002", "--only", "*consolidated*-0")
    decoding, attending = (
        MemoryPPO.load(f"study/CuedRecall-consolidated-{read}-0/model") for read in reconstruction.READS
    )
    assert dataclasses.replace(decoding.agent_settings, decodes=False) == attending.agent_settings
    assert " in " in row(Path("study/reconstruction.md").read_text(), "consolidated")[2]


def test_a_run_that_another_copy_is_training_is_left_to_it(reconmem):
    Path("study").mkdir()
    with filelock.FileLock("study/.TMaze-lstm-0.lock"):
        reconmem("study", "tasks", *QUICK, "--only", "TMaze-lstm-0")
    assert not Path("study/TMaze-lstm-0").exists()


def test_capacity_reaches_ten_times_the_training_size(reconmem):
    reconmem("study", "capacity", *QUICK)
    page = Path("study/capacity.md").read_text()
    assert row(page, "Recognition: `objects`")[1:] == ["8", "16", "32", "48", "64", "80"]
    assert row(page, "CuedRecall: `delay`")[1:] == ["0", "4", "8", "16", "24", "40"]
    assert page.count("`lstm`") == page.count("`reconstructive`") == 3
    assert Image.open("study/capacity.png").width > 500


@pytest.mark.parametrize(
    ("args", "cause"), [(["capacty"], "capacity"), (["tasks", "--only", "Chace*"], "matches none")]
)
def test_a_mistake_is_named(reconmem, args, cause):
    with pytest.raises(SystemExit, match=cause):
        reconmem("study", *args)


def test_a_variant_differs_from_the_default_in_one_setting(reconmem):
    reconmem("study", "variants", *QUICK[:-2], "--minutes", "0.002", "--only", "*-de*")
    default, dense = (
        MemoryPPO.load(f"study/CuedRecall-{name}-0/model").agent_settings for name in ("default", "dense")
    )
    assert dense == dataclasses.replace(default, key="dense") != default
    assert "| Key | `--key dense` | " in Path("study/variants.md").read_text()


def test_a_failed_trial_does_not_hold_up_the_others(monkeypatch):
    monkeypatch.setattr(trials, "_train", lambda trial, arguments: 1 / trial.seed and trial.folder(arguments).mkdir())
    with pytest.raises(ZeroDivisionError):
        list(trials.finished([trials.Trial("Chase", "lstm", seed) for seed in (0, 1)], trials.StudyArguments(Path())))
    assert Path("Chase-lstm-1/finished").exists()
