import itertools
import json
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import gymnasium as gym
import pytest
from gymnasium.envs.registration import EnvSpec
from toys import ROOT, TINY_OPTIONS, Counter, events, same_weights, tiny

from reconmem import MemoryPPO
from reconmem.scripts.console import parse_env_kwargs
from reconmem.scripts.runs.config import RunConfig
from reconmem.scripts.runs.ending import Ending

MAZE = ["reconmem/TMaze-v0", "--env-kwargs", "length=3"]
QUICK = [*TINY_OPTIONS, "--steps", "48", "--eval-episodes", "4"]
USER_ENV = """
import gymnasium as gym, numpy as np

class Mine(gym.Env):
    observation_space, action_space = gym.spaces.Box(0, 9, (2,), np.int64), gym.spaces.Discrete(2)

    def __init__(self, value=1, ends=True):
        self.value, self.ends = value, ends
        print("made")

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        return np.full(2, self.value), {"phase": "[bold]start[/]"}

    def step(self, action):
        return np.full(2, self.value), np.random.rand() * (self.value == 2), self.ends, False, {}

gym.register("Mine-v0", entry_point=Mine)
"""

pytestmark = pytest.mark.filterwarnings("ignore:.*Overriding environment")


@pytest.fixture
def user_env():
    Path("my_env.py").write_text(USER_ENV)
    yield "my_env:Mine-v0"
    sys.modules.pop("my_env", None)


def refusal(reconmem, *args):
    with pytest.raises(SystemExit) as stop:
        reconmem(*args)
    assert "\n" not in stop.value.code
    return stop.value.code


def test_train_then_eval(reconmem):
    assert "tensorboard --logdir runs/CuedRecall-v0-reconstructive-1" in reconmem("train", *QUICK, "--eval-every", "16")
    (folder,) = Path("runs").iterdir()
    config = tomllib.loads((folder / "config.toml").read_text())
    assert (config["env"], config["network"]["width"], config["training"]["clip_range"]) == (
        "reconmem/CuedRecall-v0",
        8,
        0.2,
    )

    logged = events(folder).Tags()
    assert set(logged["scalars"]) >= {
        *("rollout/ep_rew_mean", "rollout/success_rate", "train/value_loss", "eval/mean_reward", "time/fps"),
        *(f"head/{operation}_share" for operation in ("look", "working", "reconstructive", "output")),
        *(f"memory/{bank}_{what}" for bank in ("working", "reconstructive") for what in ("occupancy", "read_entropy")),
    }
    assert logged["images"] == ["memory/scene_key_reconstruction"]

    result = json.loads(reconmem("eval", str(folder), "--json", "--episodes", "7", "--env-kwargs", "delay=2"))
    assert (result["episodes"], result["mean_length"]) == (7, 9)
    assert list(result["ops_per_step"]) == ["look", "working", "reconstructive", "output"]
    assert list(result["ops_per_step_by_phase"]) == ["study", "delay", "question"]
    assert 0 <= result["success_rate"] <= result["mean_return"] < 1


def test_repeated_options_add_up(reconmem, monkeypatch):
    reconmem("train", *MAZE, "--env-kwargs", "arms=3", *QUICK, "--out", "run")
    assert tomllib.loads(Path("run/config.toml").read_text())["env_kwargs"] == {"length": 3, "arms": 3}
    assert "'a'" in refusal(reconmem, "eval", "run", "--lesion", "a", "--lesion", "working")


def test_env_kwargs_as_people_type_them():
    pairs = ["a=1", "b=2.5", "c=true", "d=False", "e=left hand", "f=[1,2]", "g=x=y", "h='7'", "i=1_000", "j="]
    values = [1, 2.5, True, False, "left hand", [1, 2], "x=y", "7", 1000, ""]
    assert parse_env_kwargs([pairs]) == dict(zip("abcdefghij", values, strict=True))


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["trian"], "unknown command 'trian'; the nearest is 'train'"),
        (["train", "reconmem/TMase-v0"], "unknown environment 'reconmem/TMase-v0'; the nearest is 'reconmem/TMaze-v0'"),
        (["train", "--agent", "lsmt"], "unknown agent 'lsmt'; the nearest is 'lstm'"),
        (["train", "--stesp", "5"], "unknown option '--stesp'; the nearest is '--steps'"),
        (["train", "reconmem/TMaze-v0", "--env-kwargs", "lenght=5"], "option 'lenght'; the nearest is 'length'"),
        (["train", "MiniGrid-MemoryS7-v0", "--env-kwargs", "sise=5"], "option 'sise'; the nearest is 'size'"),
        (["train", "--env-kwargs", "grid"], "name=value pairs, not 'grid'"),
        (["train", "--env-kwargs", "grid=0"], "grid must be a whole number"),
        (["train", "missing:Env-v0"], "No module named 'missing'"),
        (["train", "my_env.py:Env-v0"], "my_env:Env-v0"),
        (["train", "--resume"], "needs the run's folder"),
        (["train", "--resume", "--out", "typo"], "typo is not a run's folder"),
        (["train", "--config", "absent.toml"], "absent.toml"),
        (["train", "--reconstructive-capacity", "1000000000"], "GiB"),
        (["train", "CartPole-v1", "--env", "Pendulum-v1"], "name one environment"),
        (["train", "--eval-episodes", "0", "--solved-at", "1"], "solved_at needs evaluations"),
        (["eval", "nowhere"], "nowhere is not a run's folder"),
        (["eval", "--episode", "3"], "the nearest is '--episodes'"),
    ],
)
def test_a_mistake_gets_one_line_and_leaves_nothing_behind(reconmem, args, message):
    assert message in refusal(reconmem, *args)
    assert not list(Path().iterdir())


def test_a_bad_value_is_named(reconmem, capsys):
    with pytest.raises(SystemExit, match="2"):
        reconmem("train", "--steps", "0")
    assert "steps must be a whole number of at least 1" in capsys.readouterr().err


def test_an_existing_folder_is_never_overwritten(reconmem):
    Path("run").mkdir()
    Path("run/notes.txt").write_text("mine")
    assert "already exists" in refusal(reconmem, "train", *QUICK, "--out", "run")
    assert [path.name for path in Path("run").iterdir()] == ["notes.txt"]
    for _ in range(2):
        reconmem("train", *MAZE, *QUICK)
    assert len(list(Path("runs").iterdir())) == 2


def test_a_runs_config_reproduces_it_whatever_is_evaluated(reconmem, user_env):
    """This environment pays from NumPy's global generator."""
    reconmem("train", user_env, "--env-kwargs", "value=2", *QUICK, "--seed", "3", "--out", "first")
    reconmem("train", "--config", "first/config.toml", "--out", "second", "--eval-every", "1")
    reconmem("train", "--config", "first/config.toml", "--out", "third", "--seed", "4")
    first, second, third = (MemoryPPO.load(f"{name}/model") for name in ("first", "second", "third"))
    assert same_weights(first, second)
    assert not same_weights(first, third)


def test_a_config_saved_on_windows(reconmem):
    Path("a.toml").write_bytes('\ufeffenv = "reconmem/TMaze-v0"\r\n\r\n[training]\r\ngamma = 1\r\n'.encode())
    reconmem("train", "--config", "a.toml", *QUICK, "--out", "run")
    assert MemoryPPO.load("run/model").gamma == 1


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("sede = 1", "unknown setting 'sede'; the nearest is 'seed'"),
        ("[trainng]\ngamma = 1", "the nearest is 'training'"),
        ("[training]\ngama = 1", "the nearest is 'gamma'"),
        ("gamma = 1", "gamma belongs in [training]"),
        ("[network]\nseed = 1", "seed belongs above the first table"),
        ("[training]\ngamma = '0.9'", "gamma must be a number from 0 to 1, not '0.9'"),
        ("[network]\nsees_layout = 'no'", "sees_layout must be true or false"),
        ("network = 3", "network must be a table"),
        ("env = 3", "env must be text"),
        ("steps = 1.5", "steps must be a whole number"),
        ("seed = 'None'", "seed must be a whole number"),
        ("version = 99", "upgrade it"),
        ("seed = ", "a.toml: Invalid value"),
    ],
)
def test_a_fault_in_a_config_is_named(reconmem, text, message):
    Path("a.toml").write_text(text)
    assert message in refusal(reconmem, "train", "--config", "a.toml")


def test_minutes_replace_a_files_steps(reconmem):
    Path("a.toml").write_text("steps = 16")
    reconmem("train", *TINY_OPTIONS, "--config", "a.toml", "--eval-episodes", "1", "--minutes", "0.01", "--out", "run")
    assert tomllib.loads(Path("run/config.toml").read_text())["steps"] == "None"
    assert "has finished" in reconmem("train", "--resume", "--out", "run")


def test_resuming_extends_a_run_but_cannot_change_what_it_is(reconmem):
    reconmem("train", *MAZE, *QUICK, "--out", "run")
    for change in (["--agent", "lstm"], ["--width", "9"], ["CartPole-v1"]):
        assert "a resumed run keeps its" in refusal(reconmem, "train", *change, "--resume", "--out", "run")
    assert "from step 48" in reconmem("train", "--resume", "--out", "run", "--steps", "8e1")
    assert MemoryPPO.load("run/model").num_timesteps == 80


def test_a_run_imports_only_a_module_that_the_user_expects(reconmem, user_env, monkeypatch):
    reconmem("train", user_env, *QUICK, "--out", "run")
    result = json.loads(reconmem("eval", "run", "--json"))  # the environment's own printing stays out of it
    assert result["success_rate"] is None
    assert "[bold]start[/]" in reconmem("eval", "run")

    Path("elsewhere").mkdir()
    shutil.move("my_env.py", "elsewhere")
    monkeypatch.syspath_prepend(Path("elsewhere").resolve())
    del sys.modules["my_env"]
    for args in (["eval", "run"], ["train", "--resume", "--out", "run"], ["train", "--config", "run/config.toml"]):
        assert "name it with --env" in refusal(reconmem, *args)
    assert "my_env" not in sys.modules
    assert "Mean return" in reconmem("eval", "run", "--env", user_env)


def test_envs_lists_options_and_chance(reconmem):
    printed = reconmem("envs", "--pictures", "pictures")
    assert {path.name for path in Path("pictures").iterdir()} == {path.name for path in ROOT.glob("docs/pictures/*")}
    assert "reconmem/TMaze-v0" in printed
    assert "scenes=4" in printed
    assert "0.125" in printed


def test_check_describes_each_part(reconmem):
    printed = reconmem("check", "MiniGrid-MemoryS7-v0")
    assert "image: a 7×7 grid of categories" in printed
    assert "mission: text" in printed
    assert "Ready to train" in printed


def test_check_says_what_to_fix(reconmem, user_env, capsys):
    printed = reconmem("check", user_env, "--env-kwargs", "ends=false")
    for advice in ("use MultiDiscrete", "max_episode_steps", "no reward came"):
        assert advice in printed
    with pytest.raises(SystemExit, match="1"):
        reconmem("check", user_env, "--env-kwargs", "value=10")
    assert "Fix: Gymnasium's checker failed" in capsys.readouterr().out


def test_scripts_run_as_files():
    for script, args in [("train.py", [*MAZE, *QUICK, "--out", "run"]), ("evaluate.py", ["run", "--json"])]:
        printed = subprocess.check_output([sys.executable, ROOT / "scripts" / script, *args])
    assert json.loads(printed)["mean_length"] == 5


def test_a_run_stops_once_two_evaluations_in_a_row_reach_its_target(reconmem, user_env):
    options = [user_env, *TINY_OPTIONS, "--steps", "160", "--eval-every", "16", "--eval-episodes", "1"]
    assert "Solved" in reconmem("train", *options, "--solved-at", "0", "--out", "met")
    assert "Solved" not in reconmem("train", *options, "--solved-at", "0.1", "--out", "missed")
    assert [MemoryPPO.load(f"{run}/model").num_timesteps for run in ("met", "missed")] == [34, 160]


def test_easier_episodes_are_trained_on_and_never_evaluated(reconmem):
    Path("easier.toml").write_text("easier = [{ length = 0 }]")
    reconmem("train", *MAZE, *QUICK, "--config", "easier.toml", "--out", "run")
    assert 2 < events("run").Scalars("rollout/ep_len_mean")[-1].value < 5
    assert events("run").Scalars("eval/mean_ep_length")[-1].value == 5
    assert json.loads(reconmem("eval", "run", "--json"))["mean_length"] == 5


@pytest.mark.parametrize(("easier", "cause"), [("[{ arms = 3 }]", "changes the environment's spaces"), ("3", "list")])
def test_a_bad_easier_version_is_refused(reconmem, easier, cause):
    Path("easier.toml").write_text(f"easier = {easier}")
    with pytest.raises(SystemExit, match=cause):
        reconmem("train", *MAZE, *QUICK, "--config", "easier.toml")


def test_eval_reports_each_kind_of_question(reconmem):
    reconmem("train", "reconmem/Chase-v0", *QUICK, "--out", "run")
    result = json.loads(reconmem("eval", "run", "--episodes", "20", "--json"))
    assert list(result["scores"]) == ["chased", "fled", "hid"]
    assert sum(result["scores"].values()) / 3 == pytest.approx(result["mean_return"], abs=1e-5)
    assert "eval/score_hid" in events("run").Tags()["scalars"]


def test_a_files_settings_for_other_agents_are_left_out_only_if_the_command_names_the_agent(reconmem):
    Path("shared.toml").write_text("network.working_capacity = 5")
    reconmem("train", *MAZE, *QUICK, "--config", "shared.toml", "--agent", "lstm", "--out", "run")
    assert MemoryPPO.load("run/model").agent_settings.working_capacity is None
    Path("own.toml").write_text('agent = "lstm"\nnetwork.working_capacity = 5')
    assert "working_capacity has no effect" in refusal(reconmem, "train", *MAZE, *QUICK, "--config", "own.toml")


@pytest.mark.parametrize("env", ["reconmem/Copy-v0", "CartPole-v1", "popgym:popgym-RepeatPreviousEasy-v0"])
def test_python_and_the_command_line_train_the_same_weights(reconmem, env):
    reconmem(
        "train", env, "--steps", "5000", "--seed", "3", "--eval-every", "1000", "--eval-episodes", "2", "--out", "run"
    )
    assert same_weights(MemoryPPO.load("run/model"), MemoryPPO("reconstructive", env, seed=3).learn(5000))


def test_they_do_on_pictures_too_with_the_labels_and_easier_versions_on_offer(reconmem):
    env, options = "reconmem/CuedSearch-v0", ["--steps", "32", "--eval-episodes", "1", "--pretrain-updates", "2"]
    reconmem("train", env, *TINY_OPTIONS, *options, "--out", "run")
    model = tiny(env, pretrain_updates=2).learn(32)
    assert model.env.get_attr("crowding") == [1, 0.15]
    assert same_weights(MemoryPPO.load("run/model"), model)
    Path("plain.toml").write_text("easier = []")
    reconmem("train", env, *TINY_OPTIONS, *options, "--config", "plain.toml", "--out", "plain")
    assert not same_weights(MemoryPPO.load("plain/model"), model)


def test_with_no_limit_a_run_ends_at_its_specs_threshold(reconmem, monkeypatch):
    monkeypatch.setitem(gym.registry, "Counter-v0", EnvSpec("Counter-v0", Counter, reward_threshold=2))
    assert "Solved" in reconmem("train", "Counter-v0", *TINY_OPTIONS, "--eval-every", "16", "--out", "run")


@pytest.mark.parametrize(
    ("stake", "last_gain", "end"), [(1, 100, 1100), (0, 100, 200), (0.5, 100, 350), (1, 1500, 3000)]
)
def test_or_when_it_has_stopped_improving(stake, last_gain, end):
    """In thousands of steps. A gain within the score's error is none."""
    ending = Ending(RunConfig(env="Pendulum-v1"))
    for step in itertools.count(50, 50):
        ending.note(1000 * step, min(step, last_gain) + step / 10_000, error=1, stake=stake)
        if ending.reason:
            break
    assert step == end


def test_bare_help_is_short_and_the_rest_is_behind_help_all(reconmem, capsys):
    pages = []
    for option in ("--help", "--help-all"):
        with pytest.raises(SystemExit):
            reconmem("train", option)
        pages.append(capsys.readouterr().out)
    assert len(pages[0].splitlines()) <= 60
    assert ["--eviction" in page for page in pages] == [False, True]


@pytest.mark.parametrize("option", ["--routine", "--no-tallies", "--skip-rate=0"])
def test_a_setting_that_went_is_refused_with_its_upgrade_step(reconmem, option):
    assert "is no longer a setting: " in refusal(reconmem, "train", option)
