"""The manual's code runs, and the examples are what they claim to be."""

import dataclasses
import importlib
import re
import shlex
import signal
import sys
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from toys import ROOT, paint_folder, play, tiny

from reconmem import MemoryPPO, make_vec_env
from reconmem.agents.evaluation import evaluate
from reconmem.scripts.cli import dispatch
from reconmem.scripts.runs.config import read_config

PAGES = ["README.md", *(f"docs/{path.name}" for path in sorted((ROOT / "docs").glob("*.md")))]
pytestmark = pytest.mark.filterwarnings("ignore:.*Overriding environment", "ignore:rich is experimental")


def follow(page):
    """Do what a reader of `page` would. Returns how many snippets and commands ran, and the snippets' names."""
    ran, names = 0, {}
    for language, code in re.findall(r"```(\w+)\n(.*?)```", (ROOT / page).read_text(), re.DOTALL):
        if saved_as := re.match(r"# (\w+\.(py|toml))\n", code):
            Path(saved_as[1]).write_text(code)
        elif language == "python":
            exec(code, names)
            ran += 1
        elif language == "toml":
            Path("page.toml").write_text(code)
            ran += bool(read_config(Path("page.toml")))
        for command in re.findall(r"^reconmem (.*)", code, re.MULTILINE):
            dispatch(shlex.split(command, comments=True))
            ran += 1
    return ran, names


@pytest.fixture(autouse=True)
def _restore_process():
    handler = signal.getsignal(signal.SIGTERM)
    yield
    signal.signal(signal.SIGTERM, handler)
    sys.modules.pop("my_env", None)


@pytest.mark.parametrize(
    "page",
    [
        "README.md",
        *(f"docs/{name}.md" for name in ("commands", "python", "pictures", "mechanisms", "photographs", "ntm")),
    ],
)
def test_a_page_runs_with_its_training_cut_short(page, monkeypatch):
    learn = MemoryPPO.learn

    def briefly(model, steps, *args, **kwargs):
        model.settings = dataclasses.replace(model.settings, pretrain_updates=2, pretrain_steps=64, n_epochs=1)
        return learn(model, 1, *args, **kwargs)

    monkeypatch.setattr(MemoryPPO, "learn", briefly)
    paint_folder(".", ["dog.jpg", "holiday/beach.jpg", "holiday/hills.jpg"])
    assert follow(page)[0] >= 2


def test_the_newcomers_page_ends_in_an_agent_that_remembers(capsys):
    follow("docs/your-environment.md")
    printed = capsys.readouterr().out
    assert "Ready to train" in printed
    assert float(re.search(r"Mean return +(\S+)", printed)[1]) > 0.9
    assert list(Path("runs/password").glob("events.*"))


def test_the_workflow_ends_in_an_exported_policy_that_acts_as_the_agent_does():
    names = follow("docs/workflow.md")[1]
    assert names["actions"] == play(names["model"], names["env"], len(names["actions"]))
    assert Path("runs/bench/bench.md").read_text().count("lstm learning_rate=") == 2


def test_the_custom_agent_learns():
    model = follow("docs/custom-agents.md")[1]["model"]
    assert evaluate(model.policy, make_vec_env("reconmem/TMaze-v0", 50, {"length": 5}), 100).mean_return > 0.95


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", (ROOT / page).read_text()):
        path = (ROOT / page).parent / target if target else ROOT / page
        assert path.exists()
        assert not anchor or f"# {anchor.replace('-', ' ')}\n" in path.read_text().lower().replace("'", "")


@pytest.mark.parametrize(
    ("module", "env_id", "best"),
    [
        ("lamps", "Lamps-v0", 10),
        ("phone_book", "PhoneBook-v0", 1),
        ("echo", "Echo-v0", 300),
        ("archery", "Archery-v0", 30),
        ("homing", "Homing-v0", 0.192),
    ],
)
def test_an_example_trains_and_its_scripted_player_scores_as_stated(module, env_id, best, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "examples")
    example, returns = importlib.import_module(module), np.zeros(200)
    env = gym.make(env_id)
    for seed in range(len(returns)):
        player, (observation, _), done = example.scripted_player(), env.reset(seed=seed), False
        while not done:
            observation, reward, terminated, truncated, _ = env.step(player(observation))
            returns[seed] += reward
            done = terminated or truncated
    assert returns.mean() == pytest.approx(best, rel=0.01)
    assert tiny(f"{module}:{env_id}").learn(16).num_timesteps == 16
