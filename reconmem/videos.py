"""Every frame of a video that can be decoded, at the time and in the shape that a player shows it."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import av
import numpy as np
from av.container import InputContainer
from PIL import Image, ImageOps

from reconmem.errors import InputError
from reconmem.sources import Notify

REORDERING = 0.5  # seconds; a clock that falls back by more has restarted
WIDEST_PIXEL = 10
WITHOUT_SHOW_TIMES = ("avi", "asf")  # they say only when a frame is decoded


def sample(path: Path, every: float, notify: Notify) -> Iterator[tuple[float, Image.Image]]:
    """The first frame in each span of `every` seconds, with its time."""
    due, damage = 0, list[av.FFmpegError]()
    try:
        with path.open("rb") as file, av.open(file, "r") as container:
            stream = container.streams.best("video")
            if not isinstance(stream, av.VideoStream):
                raise InputError(f"cannot read {path} as a video: it has no pictures")
            frames, period = _decoded(container, stream, damage), 1 / float(stream.guessed_rate or 25)
            for time, frame in _timed(frames, period, by_decoding=container.format.name in WITHOUT_SHOW_TIMES):
                if time + 1e-6 >= due * every:
                    due = int((time + 1e-6) // every) + 1
                    yield time, _shown(frame, stream.sample_aspect_ratio)
    except av.FFmpegError as error:
        raise InputError(f"cannot read {path} as a video: {error}") from error
    if not due:
        raise InputError(f"cannot read {path} as a video: none of its frames can be decoded")
    if damage:
        notify(f"Passed over in {path}: {len(damage):,} damaged packet{'s' * (len(damage) > 1)}")


def _decoded(
    container: InputContainer, stream: av.VideoStream, damage: list[av.FFmpegError]
) -> Iterator[av.VideoFrame]:
    try:
        for packet in container.demux(stream):
            try:
                yield from stream.decode(packet)
            except av.FFmpegError as error:
                damage.append(error)
    except av.InvalidDataError as error:  # the file breaks off, and the decoder still holds its last frames
        damage.append(error)
        yield from stream.decode(None)


def _timed(frames: Iterable[av.VideoFrame], period: float, by_decoding: bool) -> Iterator[tuple[float, av.VideoFrame]]:
    """Seconds from the first frame. Where recordings were joined and the clock restarts, they run on."""
    now, first, offset = -period, np.inf, 0.0
    for frame in frames:
        if by_decoding:
            frame.pts = frame.dts
        if frame.time is None:
            now += period
        elif frame.time <= first or frame.time + offset < now - REORDERING:
            now += period
            first, offset = frame.time, now - frame.time
        else:
            now = max(now, frame.time + offset)
        yield now, frame


def _shown(frame: av.VideoFrame, pixel_aspect: av.AVRational) -> Image.Image:
    image = frame.to_image()
    if pixel_aspect and 1 / WIDEST_PIXEL <= float(pixel_aspect) <= WIDEST_PIXEL:
        image = image.resize((max(1, round(image.width * float(pixel_aspect))), image.height))
    if matrix := frame.side_data.get("DISPLAYMATRIX"):
        is_mirrored = np.linalg.det(np.frombuffer(bytes(matrix), np.int32).reshape(3, 3)[:2, :2]) < 0
        image = ImageOps.flip(image) if is_mirrored else image  # `rotation` is that of the top edge
    return image.rotate(frame.rotation, expand=True)
