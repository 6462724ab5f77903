"""Wrappers, processes, logs and start-up."""

import csv
import json
import multiprocessing
import subprocess
import sys
import tomllib
from contextlib import closing
from pathlib import Path

import gymnasium as gym
import pytest
from toys import TINY_OPTIONS, events, same_weights, tiny

from reconmem import MemoryPPO, make_vec_env
from reconmem.errors import InputError, unknown
from reconmem.scripts.runs.config import RunConfig
from reconmem.scripts.runs.ending import Ending
from reconmem.scripts.runs.logs import RunLogs

MAZE = ["reconmem/TMaze-v0", "--env-kwargs", "length=3"]
QUICK = [*TINY_OPTIONS, "--steps", "32", "--eval-episodes", "2", "--eval-every", "16"]
STACK = "gymnasium.wrappers.FrameStackObservation"
BONUS = """
import gymnasium as gym

class Bonus(gym.RewardWrapper):
    def __init__(self, env, size=1):
        super().__init__(env)
        self.size = size

    def reward(self, reward):
        return reward + self.size
"""


def test_every_command_rebuilds_a_runs_wrappers_and_scores_leave_their_rewards_out(reconmem):
    Path("bonus.py").write_text(BONUS)
    Path("a.toml").write_text(f'wrappers = [{{ "{STACK}" = {{ stack_size = 2 }} }}, "bonus.Bonus"]')
    reconmem("train", *MAZE, *QUICK, "--config", "a.toml", "--out", "run")
    assert "Done" in reconmem("train", "--resume", "--out", "run", "--steps", "48")
    model = MemoryPPO.load("run/model")
    assert model.observation_space.shape == (2, 8)
    assert model.policy.agent.encoder.reward_scale > 1
    assert json.loads(reconmem("eval", "run", "--episodes", "4", "--json"))["mean_return"] <= 1
    assert "Wrote" in reconmem("watch", "run", "--episodes", "1")


def test_a_file_cannot_import_a_strange_wrapper_until_it_is_named_again(reconmem, monkeypatch):
    Path("elsewhere").mkdir()
    Path("elsewhere/strange.py").write_text(BONUS)
    monkeypatch.syspath_prepend(Path("elsewhere").resolve())
    Path("a.toml").write_text('wrappers = [{ "strange.Bonus" = { size = 5 } }]')
    with pytest.raises(SystemExit, match="name all of the wrappers with --wrappers"):
        reconmem("train", *MAZE, *QUICK, "--config", "a.toml")
    assert "strange" not in sys.modules
    reconmem("train", *MAZE, *QUICK, "--config", "a.toml", "--wrappers", "strange.Bonus", "--out", "run")
    assert tomllib.loads(Path("run/config.toml").read_text())["wrappers"] == [{"strange.Bonus": {"size": 5}}]
    for command in (["eval", "run"], ["watch", "run"], ["train", "--resume", "--out", "run"]):
        with pytest.raises(SystemExit, match="--wrappers"):
            reconmem(*command)
    assert "Mean return" in reconmem("eval", "run", "--episodes", "1", "--wrappers", "strange.Bonus")


@pytest.mark.parametrize(
    ("entry", "cause"),
    [
        ('"gymnasium.wrappers.TimeLimt"', "nearest is 'TimeLimit'"),
        ('"gymnasium.wrappers.TimeLimit"', "missing a required argument: 'max_episode_steps'"),
        ('"gymnasium.wrappers.common.deque"', "not a subclass of gymnasium.Wrapper"),
        ('"os.system"', "if you trust it"),
        ("{ a.b = 1, c = 2 }", "wrappers must list"),
    ],
)
def test_a_bad_wrapper_is_named(reconmem, entry, cause):
    Path("a.toml").write_text(f"wrappers = [{entry}]")
    with pytest.raises(SystemExit, match=cause):
        reconmem("train", *MAZE, *QUICK, "--config", "a.toml")
    assert not Path("runs").exists()


def test_a_function_and_a_wrapper_class_make_copies():
    def maze(length=1):
        return gym.make("reconmem/TMaze-v0", length=length)

    stacked = {"wrapper_class": gym.wrappers.FrameStackObservation, "wrapper_kwargs": {"stack_size": 2}}
    env = make_vec_env(maze, 3, {"length": 7}, seed=0, **stacked)
    assert (env.reset().shape, env.get_attr("length")) == ((3, 2, 8), [7] * 3)
    assert same_weights(tiny(maze).learn(16), tiny("reconmem/TMaze-v0", env_kwargs={"length": 1}).learn(16))


def test_processes_train_the_same_weights_and_report_an_environments_error(reconmem):
    options = ["reconmem/CuedSearch-v0", *QUICK, "--n-envs", "3", "--pretrain-updates", "1"]
    for out, processes in (("here", "0"), ("there", "2")):
        reconmem("train", *options, "--env-processes", processes, "--out", out)
    assert same_weights(MemoryPPO.load("here/model"), MemoryPPO.load("there/model"))
    Path("faulty.py").write_text(BONUS.replace("reward + self.size", "1 / 0"))
    with pytest.raises(ZeroDivisionError, match="in reward"):
        reconmem("train", *MAZE, *QUICK, "--wrappers", "faulty.Bonus", "--env-processes", "1")
    assert not multiprocessing.active_children()


def test_tables_hold_tensorboards_curves_and_a_resumed_run_keeps_them(reconmem):
    reconmem("train", *MAZE, *QUICK, "--log", "csv", "json", "--out", "run")
    early = Path("run/model.zip").read_bytes()
    reconmem("train", "--resume", "--out", "run", "--steps", "64")
    Path("run/model.zip").write_bytes(early)  # as if it had been killed before its next checkpoint
    for kind in ("csv", "json"):
        with open(f"run/progress.{kind}", "a") as file:
            file.write('{"half a li')
    reconmem("train", "--resume", "--out", "run", "--steps", "48")
    curve = [(point.step, pytest.approx(point.value)) for point in events("run").Scalars("rollout/ep_len_mean")]
    lines = [Path(f"run/progress.{kind}").read_text().splitlines() for kind in ("csv", "json")]
    for rows in (csv.DictReader(lines[0]), map(json.loads, lines[1])):
        rows = [row for row in rows if row.get("rollout/ep_len_mean")]
        assert [(int(row["time/total_timesteps"]), float(row["rollout/ep_len_mean"])) for row in rows] == curve
    assert [step for step, _ in curve] == [16, 32, 48]


def test_a_nan_in_a_table_loses_no_row_and_a_damaged_table_is_kept():
    def resume():
        logs = RunLogs(Path(), RunConfig(log=("csv",)), step=2)
        logs.release()
        with closing(logs):
            logs.write({"a": 3}, {"a": ()}, 3)

    Path("progress.csv").write_text("a,time/total_timesteps\nnan,1\n0.5,2\n")
    resume()
    assert [row["a"] for row in csv.DictReader(Path("progress.csv").read_text().splitlines())] == ["nan", "0.5", "3"]
    Path("progress.csv").write_text("a\noops\n")
    with pytest.raises(InputError, match="is damaged"):
        resume()
    assert Path("progress.csv").read_text() == "a\noops\n"


def test_tensorboard_shows_the_configuration(reconmem):
    reconmem("train", *MAZE, *QUICK, "--learning-rate", "0.0123", "--out", "run")
    logged = events("run")
    assert b"    learning_rate = 0.0123" in logged.Tensors("config/text_summary")[0].tensor_proto.string_val[0]
    assert b"env_kwargs.length" in logged.PluginTagToContent("hparams")["_hparams_/session_start_info"]


def test_help_and_mistakes_are_answered_without_torch():
    program = """
import sys
from reconmem.scripts.cli import COMMANDS, dispatch
for args in [["--help"], *([name, option] for name in COMMANDS.keys() - {"study"} for option in ("--help", "--sed"))]:
    try:
        dispatch(args)
    except (SystemExit, ValueError) as error:
        assert args[1] == "--help" or "unknown option '--sed'" in str(error)
assert "torch" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", program], check=True, capture_output=True)


def test_a_hint_is_given_only_for_a_near_name():
    agents = ["reconstructive", "lstm"]
    assert str(unknown("agent", "LSMT", agents)).endswith("the nearest is 'lstm'")
    assert str(unknown("agent", "rnn", agents)).endswith("choose from reconstructive, lstm")
    assert str(unknown("option", "--zzz", [f"--option-{each}" for each in range(20)])) == "unknown option '--zzz'"


def test_a_run_with_no_limit_waits_out_a_dip():
    ending = Ending(RunConfig(env=MAZE[0]))
    for step, score in ((50_000, 1), (200_000, 0.5)):
        ending.note(step, score, error=0.05, stake=0)
    assert not ending.reason
    ending.note(225_000, 1, stake=0)
    assert "has not improved" in ending.reason
