"""A recording as one self-contained HTML page."""

import base64
import dataclasses
import io
import json
from importlib import resources

from PIL import Image

from reconmem.agents.models.base import OPERATIONS
from reconmem.scripts.viewer.recording import Episode

TEMPLATE = resources.files("reconmem.scripts.viewer") / "page.html"


def render_page(title: str, episodes: list[Episode]) -> str:
    """All text travels as JSON, and the page sets it as text, never as markup."""
    recording = {"title": title, "operations": OPERATIONS, "episodes": [dataclasses.asdict(each) for each in episodes]}
    text = json.dumps(recording, default=_data_url).replace("<", "\\u003c")
    return TEMPLATE.read_text("utf-8").replace("RECORDING_JSON", text)


def _data_url(image: Image.Image) -> str:
    image.save(png := io.BytesIO(), "PNG")
    return "data:image/png;base64," + base64.b64encode(png.getvalue()).decode()
