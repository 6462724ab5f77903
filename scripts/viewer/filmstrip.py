"""An episode of a task as a row of captioned pictures."""

import textwrap

from PIL import Image, ImageDraw, ImageOps

from reconmem.envs.tasks.base import MemoryTask
from reconmem.scripts.viewer.animation import BACKGROUND, DIM, LINE, PAID

SIDE, GAP, CAPTION = 96, 10, 84  # pixels
FIRST, LAST = 5, 6  # the steps shown of a longer episode


def filmstrip(task: MemoryTask, seed: int = 0) -> Image.Image:
    """The scripted player's episode, with each action that it was paid for."""
    player, (observation, _), done = task.scripted_player(), task.reset(seed=seed), False
    steps: list[tuple[Image.Image, str, str]] = []
    while not done:
        picture, caption = Image.fromarray(task.render()), f"{len(steps) + 1}. {task.caption(observation)}"
        observation, reward, done, _, _ = task.step(action := player(observation))
        steps.append((picture, caption, task.action_names[action] if reward else ""))
    shown = steps if len(steps) <= FIRST + LAST else steps[:FIRST] + steps[-LAST:]

    strip = Image.new("RGB", (GAP + len(shown) * (SIDE + GAP), GAP + SIDE + CAPTION), BACKGROUND)
    draw = ImageDraw.Draw(strip)
    for column, (picture, caption, answer) in enumerate(shown):
        x = GAP + column * (SIDE + GAP)
        resampling = Image.Resampling.NEAREST if picture.width <= SIDE else Image.Resampling.LANCZOS
        strip.paste(ImageOps.pad(picture, (SIDE, SIDE), resampling), (x, GAP))
        draw.rectangle((x - 1, GAP - 1, x + SIDE, GAP + SIDE), outline=LINE)
        draw.multiline_text((x, GAP + SIDE + 4), textwrap.fill(caption, 16), DIM, spacing=2, font_size=12)
        draw.text((x, strip.height - 20), answer, PAID, font_size=13)
    return strip
