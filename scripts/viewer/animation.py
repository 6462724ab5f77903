"""A recording as a GIF, one frame a step."""

import itertools
import textwrap
from typing import BinaryIO

from PIL import Image, ImageDraw, ImageOps

from reconmem.agents.models.base import OPERATIONS
from reconmem.scripts.viewer.recording import Episode, Step, Tick

SIZE, MARGIN = (704, 376), 16
PANEL, THUMBNAIL = 156, 40  # pixels a side
MEMORIES_SHOWN = 7  # of each bank
BACKGROUND, LINE, DIM, TEXT, ACCENT, PAID = "#14171c", "#39414d", "#a3adba", "#eef1f5", "#ffc54d", "#6fe08b"
MAX_FRAMES = 300
STEP_MILLISECONDS, NOTABLE_MILLISECONDS = 700, 1800


def write_gif(file: BinaryIO, episodes: list[Episode]) -> None:
    """It lingers on steps that are paid."""
    moments = ((number, episode, time) for number, episode in enumerate(episodes) for time in range(len(episode.steps)))
    frames, durations = [], []
    for number, episode, time in itertools.islice(moments, MAX_FRAMES):
        frames.append(_frame(number, episode, time).quantize(method=Image.Quantize.FASTOCTREE))
        durations.append(NOTABLE_MILLISECONDS if episode.steps[time].reward > 0 else STEP_MILLISECONDS)
    frames[0].save(file, "GIF", save_all=True, append_images=frames[1:], duration=durations, loop=0)


class Canvas:
    def __init__(self) -> None:
        self.image = Image.new("RGB", SIZE, BACKGROUND)
        self.draw = ImageDraw.Draw(self.image)

    def text(self, x: int, y: int, text: str, colour: str = DIM, size: int = 13) -> None:
        self.draw.text((x, y), textwrap.shorten(text, 90), colour, font_size=size)

    def picture(self, x: int, y: int, picture: Image.Image | None, side: int) -> None:
        if picture is not None:
            self.image.paste(ImageOps.pad(picture, (side, side), Image.Resampling.NEAREST), (x, y))
        self.draw.rectangle((x - 1, y - 1, x + side, y + side), outline=LINE)

    def bar(self, x: int, y: int, width: int, share: float) -> None:
        self.draw.rectangle((x, y, x + width, y + 5), LINE)
        if share * width >= 1:
            self.draw.rectangle((x, y, x + share * width, y + 5), ACCENT)


def _frame(number: int, episode: Episode, time: int) -> Image.Image:
    canvas, step = Canvas(), episode.steps[time]
    canvas.text(MARGIN, 8, f"Episode {number + 1}, step {time + 1} of {len(episode.steps)}")
    canvas.text(MARGIN, 26, step.text, TEXT, 18)
    panels = [("observation", step.picture)]
    for tick in step.ticks:
        if tick.panels and tick.source is not None:
            panels[1:] = zip((f"scene of step {tick.source + 1}", "key", "reconstruction"), tick.panels, strict=True)
    for column, (caption, picture) in enumerate(panels):
        canvas.picture(MARGIN + column * (PANEL + MARGIN), 56, picture, PANEL)
        canvas.text(MARGIN + column * (PANEL + MARGIN), 60 + PANEL, caption)
    for column, name in enumerate(step.banks):
        _draw_bank(canvas, MARGIN + column * SIZE[0] // 2, name, step, episode)
    canvas.text(MARGIN, 326, ", then ".join(map(_name, step.ticks)), ACCENT, 15)
    canvas.text(MARGIN, 347, f"{step.action}, reward {step.reward:.3g}", PAID if step.reward > 0 else DIM, 18)
    return canvas.image


def _name(tick: Tick) -> str:
    if tick.probabilities is None:
        return tick.operation
    return f"{tick.operation} (p = {tick.probabilities[OPERATIONS.index(tick.operation)]:.2f})"


def _draw_bank(canvas: Canvas, x: int, name: str, step: Step, episode: Episode) -> None:
    """The memories that were read most, and otherwise the newest."""
    held = step.banks[name]
    heads = [weights for tick in step.ticks if tick.operation == name for weights in tick.weights or []]
    shares = [max((weights[slot] for weights in heads), default=0) for slot in range(len(held))]
    ranked = sorted(range(len(held)), key=lambda slot: (round(shares[slot], 2), slot))
    canvas.text(x, 244, f"{name} memory")
    for column, slot in enumerate(sorted(ranked[-MEMORIES_SHOWN:])):
        left, picture = x + column * (THUMBNAIL + 6), episode.steps[held[slot]].picture
        canvas.picture(left, 264, picture, THUMBNAIL)
        if picture is None:
            canvas.text(left + 6, 276, str(held[slot] + 1))
        if heads:
            canvas.bar(left, 268 + THUMBNAIL, THUMBNAIL - 1, shares[slot])
