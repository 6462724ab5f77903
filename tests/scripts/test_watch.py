"""`reconmem watch`, and its page in a real browser."""

import html
import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import gymnasium as gym
import pytest
import torch
from PIL import Image
from toys import Noise, tiny

from reconmem.agents.models.base import LOOK, OUTPUT, RECONSTRUCTIVE, WORKING

RECALL = "reconmem/CuedRecall-v0"
HOSTILE = '</script><img src=x onerror="document.title=1"><b>&amp; é <!--'
CHROMIUM = shutil.which("chromium") or shutil.which("google-chrome")
needs_browser = pytest.mark.skipif(not (CHROMIUM or os.environ.get("CI")), reason="there is no Chromium on PATH")


class Talker(Noise):
    def __init__(self):
        super().__init__(gym.spaces.Dict(note=gym.spaces.Text(99, charset=set(HOSTILE))), length=2)
        self.observation_space.sample = lambda: {"note": HOSTILE}

    def reset(self, seed=None, options=None):
        return super().reset(seed=seed)[0], {"phase": HOSTILE}


gym.register("Talker-v0", entry_point=Talker)


def watched(reconmem, env=RECALL, *options, agent="reconstructive", operation=RECONSTRUCTIVE, **network):
    """The recording of an agent whose head always picks `operation`."""
    model = tiny(env, agent, network).learn(16)
    if agent == "reconstructive":
        model.policy.agent.head.bias.data = 100 * torch.eye(4)[operation]
    model.save("model")
    reconmem("watch", "model.zip", "--env", env, *options)
    return json.loads(re.search('application/json">(.*?)</script>', Path("watch.html").read_text())[1])


def browse(keys, *expressions):
    """The values of JavaScript `expressions` after each of `keys`."""
    probe = f"""<script>document.body.dataset.seen = JSON.stringify({json.dumps(keys)}.map((key) => {{
        document.body.dispatchEvent(new KeyboardEvent("keydown", {{key, bubbles: true}}));
        return [{", ".join(expressions)}];
    }}))</script>"""
    Path("probed.html").write_text(Path("watch.html").read_text() + probe)
    flags = ["--headless", "--disable-gpu", "--no-first-run", "--disable-background-networking", "--dump-dom"]
    flags += ["--disable-component-update", "--disable-sync", f"--user-data-dir={Path('profile').resolve()}"]
    flags += ["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0)  # it will not start as root otherwise
    page = subprocess.check_output([CHROMIUM, *flags, Path("probed.html").resolve().as_uri()], text=True, timeout=120)
    return json.loads(html.unescape(re.search('data-seen="(.*?)"', page)[1]))


def test_the_recording_is_of_the_episode_that_eval_scores(reconmem):
    (episode,) = watched(reconmem, RECALL, "--episodes", "1", "--seed", "3")["episodes"]
    scored = json.loads(reconmem("eval", "model.zip", "--env", RECALL, "--episodes", "1", "--seed", "3", "--json"))
    assert sum(step["reward"] for step in episode["steps"]) == pytest.approx(scored["mean_return"], abs=1e-5)
    assert len(episode["steps"]) == scored["mean_length"] == Image.open("watch.gif").n_frames


@pytest.mark.parametrize(("operation", "heads"), [(LOOK, 0), (WORKING, 6), (RECONSTRUCTIVE, 1)])
def test_a_tick_shows_its_weights_and_the_scene_that_they_pick(reconmem, operation, heads):
    recording = watched(reconmem, operation=operation)
    steps, name = recording["episodes"][0]["steps"], recording["operations"][operation]
    tick = steps[5]["ticks"][0]
    assert [each["operation"] for each in steps[5]["ticks"]] == [name, name, "output"]
    assert tick["probabilities"][operation] == pytest.approx(1)
    assert steps[5]["banks"]["working"] == [0, 1, 2, 3, 4]
    assert len(tick["weights"] or ()) == heads
    assert all(
        sum(weights) == pytest.approx(1, abs=1e-3) for weights in (tick["weights"] or ())[:4]
    )  # a cursor may be on the present
    if operation == RECONSTRUCTIVE:
        weight_of_step = dict(zip(steps[5]["banks"][name], tick["weights"][0], strict=True))
        assert tick["source"] == max(weight_of_step, key=weight_of_step.get)
    assert (tick["source"] == 5) == (operation == LOOK)
    assert len(tick["panels"] or ()) == (0 if operation == WORKING else 3)


@pytest.mark.parametrize("operation", [LOOK, WORKING, RECONSTRUCTIVE])
def test_an_agent_that_stores_no_traces_can_be_watched(reconmem, operation):
    steps = watched(reconmem, operation=operation, without=["look", "reconstructive"])["episodes"][0]["steps"]
    assert steps[5]["banks"]["working"] == [0, 1, 2, 3, 4]
    assert {tick["operation"] for step in steps for tick in step["ticks"]} <= {"working", "output"}


@pytest.mark.parametrize(
    ("env", "agent"),
    [("CartPole-v1", "lstm"), ("Pendulum-v1", "mlp"), ("MiniGrid-MemoryS7-v0", "reconstructive")],
)
def test_any_agent_in_any_environment_can_be_watched(reconmem, env, agent):
    episodes = watched(reconmem, env, "--max-steps", "3", agent=agent)["episodes"]
    assert [len(episode["steps"]) for episode in episodes] == [3] * 3
    assert episodes[0]["outcome"].startswith("cut short")
    assert episodes[0]["steps"][0]["picture"].startswith("data:image/png")


def test_too_long_a_recording_is_refused(reconmem):
    with pytest.raises(SystemExit, match="episodes × max_steps"):
        reconmem("watch", "run", "--episodes", "1000")


@needs_browser
def test_the_page_steps_by_keyboard(reconmem):
    watched(reconmem, RECALL, "--episodes", "2")
    moves = [("ArrowLeft", 1, 1), ("ArrowRight", 1, 2), ("End", 1, 7), ("ArrowRight", 2, 1), ("ArrowDown", 2, 1)]
    moves += [("ArrowLeft", 1, 7), ("Home", 1, 1), ("ArrowDown", 2, 1), ("ArrowUp", 1, 1)]
    seen = browse(
        [key for key, _, _ in moves],
        "document.getElementById('position').textContent",
        "document.querySelectorAll('#working .memory').length",
        "document.querySelectorAll('.tick img').length",
        "[...document.images].every((image) => image.src.startsWith('data:'))",
    )
    for (_, episode, step), (position, memories, panels, is_inline) in zip(moves, seen, strict=True):
        assert position.startswith(f"Episode {episode} of 2, step {step} of 7")
        assert (memories, panels, is_inline) == (step - 1, 6 * (step > 1), True)


@needs_browser
def test_an_environments_text_stays_text(reconmem):
    watched(reconmem, "Talker-v0", operation=OUTPUT)
    ((text, position, injected),) = browse(
        ["Home"],
        "document.getElementById('text').textContent",
        "document.getElementById('position').textContent",
        "document.querySelectorAll('b, img').length",
    )
    assert text == f"note: {HOSTILE}"
    assert HOSTILE in position
    assert injected == 0


@needs_browser
def test_a_recalled_sentence_is_shown_word_by_word_as_text(reconmem):
    watched(reconmem, "Talker-v0")
    ((words, injected),) = browse(
        ["ArrowRight"],
        "[...document.querySelector('.sentence').children].map((word) => word.textContent)",
        "document.querySelectorAll('b, img').length",
    )
    assert (words, injected) == (HOSTILE.split(), 0)


@needs_browser
def test_the_map_lights_the_memories_that_were_read_and_a_click_goes_to_its_step(reconmem):
    steps = watched(reconmem, "reconmem/Copy-v0", "--episodes", "1", operation=WORKING)["episodes"][0]["steps"]
    edge = "byId('map').getBoundingClientRect()"
    lit = "[0, 1].map((row) => byId('map').firstChild.getContext('2d').getImageData(1, row, 1, 1).data[3])"
    click = f"(byId('map').dispatchEvent(new MouseEvent('click', {{clientX: {edge}.right - 2}})), time)"
    ((alphas, time, memory, value),) = browse(
        ["Home"], lit, click, "document.querySelector('.memory').textContent", "byId('value').textContent"
    )
    assert (alphas, time) == ([255, 0], len(steps) - 1)
    assert steps[steps[-1]["banks"]["working"][0]]["text"] in memory
    assert float(value.split()[1]) == pytest.approx(steps[-1]["value"], rel=0.01)
    assert steps[-1]["choices"][0][0] == steps[-1]["action"]
    assert sum(probability for _, probability in steps[-1]["choices"]) == pytest.approx(1)
