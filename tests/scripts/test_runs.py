"""A run's folder survives mistakes, awkward environments and new releases."""

import dataclasses
import json
import shutil
import tomllib
from pathlib import Path

import pytest
import tomli_w
from simulator import ID, LIVES_ID, MONITORED_ID, Simulator
from toys import ROOT, TINY_OPTIONS, events

from reconmem import MemoryPPO
from reconmem.agents.checkpoints.snapshot import CHECKPOINT
from reconmem.scripts.runs import evaluations, migrations, trained
from reconmem.scripts.runs.config import RunConfig, read_config, updated
from reconmem.scripts.runs.folder import RunFolder

QUICK = [*TINY_OPTIONS, "--agent", "mlp", "--steps", "48", "--eval-episodes", "4", "--out", "run"]
RESUME = ["train", "--resume", "--out", "run", "--steps", "96"]
VERSION_1 = ROOT / "tests/fixtures/run-1"


@pytest.fixture(autouse=True)
def _every_copy_is_closed():
    Simulator.connected.clear()
    Simulator.made = 0
    yield
    assert not Simulator.connected


def contents():
    return {path.name: path.read_bytes() for path in Path("run").iterdir()}


def steps(name="model"):
    return MemoryPPO.load(f"run/{name}").num_timesteps


def best_return(name="best"):
    return CHECKPOINT.read(f"run/{name}")[0]["mean_return"]


def scores(reconmem, *options):
    def refuse(constant):
        raise ValueError(f"{constant} is not JSON")

    return json.loads(reconmem("eval", "run", "--json", "--episodes", "4", *options), parse_constant=refuse)


def test_best_is_on_the_present_task(reconmem):
    reconmem("train", ID, *QUICK)
    assert "--best" not in reconmem(*RESUME, "--env-kwargs", "scale=-1")
    assert (best_return(), best_return("best-1")) == (-3, 3)


def test_the_best_agent_is_scored_again_and_outlives_a_decline(reconmem, monkeypatch):
    reconmem("train", ID, *QUICK)
    play = evaluations.Evaluations._play

    def declining(self, player):
        return dataclasses.replace(play(self, player), mean_return=-player.num_timesteps)

    monkeypatch.setattr(evaluations.Evaluations, "_play", declining)
    reconmem(*RESUME)
    assert (steps("best"), steps()) == (48, 96)


@pytest.mark.parametrize("typo", [["scale=1,5"], ["bonus=1,5", "length=20"]])
def test_a_failed_resume_changes_nothing(reconmem, typo):
    reconmem("train", ID, *QUICK)
    before = contents()
    with pytest.raises(TypeError):
        reconmem(*RESUME, "--env-kwargs", *typo)
    assert contents() == before


def test_a_new_run_that_cannot_take_a_step_leaves_nothing(reconmem):
    with pytest.raises(TypeError):
        reconmem("train", ID, *QUICK, "--env-kwargs", "scale=1,5")
    assert not Path("run").exists()


def test_an_error_in_the_environment_saves_the_run_and_keeps_its_traceback(reconmem):
    with pytest.raises(FileNotFoundError):
        reconmem("train", ID, *QUICK, "--steps", "1000", "--env-kwargs", "fails_at=60")
    assert steps() > 64
    for command in ("eval", "watch"):
        with pytest.raises(FileNotFoundError):
            reconmem(command, "run", "--env-kwargs", "fails_at=1")


def test_an_error_in_importing_an_environment_keeps_its_traceback(reconmem):
    Path("needs_data.py").write_text("open('level.dat')")
    with pytest.raises(FileNotFoundError):
        reconmem("train", "needs_data:Env-v0")


def test_resuming_without_a_checkpoint_says_where_it_starts(reconmem):
    reconmem("train", ID, *QUICK)
    Path("run/model.zip").unlink()
    assert "Mean return" in reconmem("eval", "run", "--best")
    assert "carries on from best.zip" in reconmem(*RESUME[:-2])
    assert steps() == 48
    for name in ("model", "best"):
        Path(f"run/{name}.zip").unlink()
    assert "starts again from step 0" in reconmem(*RESUME)


def test_an_empty_best_is_replaced(reconmem):
    reconmem("train", ID, *QUICK)
    Path("run/best.zip").write_bytes(b"")
    assert "best.zip is damaged" in reconmem(*RESUME)
    assert steps("best") == 96


def test_an_option_that_can_do_nothing_is_refused(reconmem):
    reconmem("train", ID, *QUICK)
    for command, cause in [
        ([*RESUME, "--pretrain-updates", "4000"], "pre-training is over"),
        (["eval", "run", "--lesion", "working"], "no operations"),
        (["eval", "run/model.zip", "--env", ID, "--best"], "--best chooses"),
    ]:
        with pytest.raises(SystemExit, match=cause):
            reconmem(*command)
    reconmem(*RESUME, "--config", "run/config.toml")


def test_a_setting_of_none_is_reproduced(reconmem):
    reconmem("train", "reconmem/Chase-v0", *QUICK, "--solved-at", "None", "--ent-coef", "None")
    reconmem("train", "--config", "run/config.toml", "--out", "again")
    assert RunFolder(Path("again")).read_config().solved_at is None
    assert Path("again/config.toml").read_text() == Path("run/config.toml").read_text()


def test_whole_numbers_may_have_an_exponent(reconmem):
    Path("a.toml").write_text("steps = 1e5\ntraining.n_steps = 1e1")
    config = updated(RunConfig(), read_config(Path("a.toml")))
    assert repr((config.steps, config.training.n_steps)) == "(100000, 10)"
    reconmem("train", ID, *QUICK, "--eval-episodes", "1e1")
    assert scores(reconmem, "--episodes", "1e1")["episodes"] == 10


def test_a_nan_score_is_null(reconmem):
    reconmem("train", ID, *QUICK)
    assert scores(reconmem, "--env-kwargs", "score=nan")["scores"] == {"style": None}


def test_a_game_with_lives_is_scored_whole(reconmem):
    reconmem("train", LIVES_ID, *QUICK, "--eval-every", "16")
    assert {point.value for point in events("run").Scalars("eval/mean_reward")} == {45}
    assert scores(reconmem)["mean_return"] == 45
    assert scores(reconmem, "--max-steps", "2")["mean_return"] == 10
    reconmem("watch", "run", "--episodes", "2")
    assert Path("run/watch.html").read_text().count("ended, return 45") == 2


def test_a_time_limit_outside_the_monitor_ends_a_game(reconmem):
    reconmem("train", MONITORED_ID, *QUICK)
    assert [scores(reconmem)[name] for name in ("mean_return", "cut_short")] == [4, 0]


def test_a_simulator_that_takes_one_client(reconmem):
    reconmem("train", ID, *QUICK, "--n-envs", "1", "--eval-every", "16", "--env-kwargs", "clients=1", "length=2")
    assert Simulator.made == 1
    assert [point.value for point in events("run").Scalars("eval/mean_reward")] == [2] * 3
    reconmem(*RESUME)
    assert steps() >= 96
    assert scores(reconmem)["mean_return"] == 2
    reconmem("watch", "run", "--episodes", "1")


def test_evaluations_reuse_their_copies(reconmem):
    reconmem("train", ID, *QUICK, "--steps", "160", "--eval-every", "16")
    assert len(events("run").Scalars("eval/mean_reward")) > 2
    assert Simulator.made == 4


def test_endless_episodes_are_scored_over_a_stated_number_of_steps(reconmem, monkeypatch, capsys):
    monkeypatch.setattr(evaluations, "SHORTEST_CUT", 20)
    monkeypatch.setattr(trained, "ENDLESS_STEPS", 30)
    assert "mean return 20.000 over at most 20 steps" in reconmem("train", ID, *QUICK, "--env-kwargs", "length=0")
    assert "2 of them cut short by --max-steps 30" in reconmem("eval", "run")
    monkeypatch.setattr(trained, "PROGRESS_SECONDS", 0)
    arguments = trained.PlayArguments(Path("run"))
    assert trained.score(trained.open_run(arguments), arguments, episodes=2).mean_return == 30
    assert "Played 0 of 2 episodes after 29 steps" in capsys.readouterr().err


def test_a_run_of_version_1_is_evaluated_watched_and_resumed(reconmem):
    shutil.copytree(VERSION_1, "run")
    before = RunFolder(Path("run")).read_config()
    assert scores(reconmem)["mean_length"] == scores(reconmem, "--best")["mean_length"] == 5
    reconmem("watch", "run", "--episodes", "1")
    assert "from step 128" in reconmem(*RESUME, "--steps", "160")
    assert tomllib.loads(Path("run/config.toml").read_text())["version"] == migrations.VERSION
    assert RunFolder(Path("run")).read_config() == dataclasses.replace(before, steps=160)


@pytest.mark.parametrize("version", range(2, migrations.VERSION + 1))
def test_so_is_one_of_each_later_version(version, reconmem):
    shutil.copytree(VERSION_1.with_name(f"run-{version}"), "run")
    assert scores(reconmem)["mean_length"] > 1
    assert "from step 128" in reconmem(*RESUME, "--steps", "160")


def test_a_complete_config_takes_the_defaults_of_its_time_and_a_partial_one_takes_none():
    values = tomllib.loads((VERSION_1 / "config.toml").read_text())
    del values["easier"], values["network"]["eviction"]  # as release 0.1.0 wrote it
    Path("old.toml").write_text(tomli_w.dumps(values))
    base = updated(RunConfig(), {"solved_at": 1, "easier": [{}], "network": {"eviction": "fifo"}})
    config = updated(base, read_config(Path("old.toml")))
    assert (config.solved_at, config.easier, config.network.eviction) == (None, [], "redundant")
    assert migrations.migrated({"training": {"n_envs": 2}}) == {"training": {"n_envs": 2}}
