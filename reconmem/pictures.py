"""Read photographs and videos as people have them, as square RGB pictures."""

import functools
import itertools
import logging
import os
import warnings
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

from reconmem.errors import InputError, check_range
from reconmem.sources import Name, Notify, find_files

SUFFIXES = (".jpg", ".jpeg", ".jfif", ".png", ".webp", ".avif", ".gif", ".bmp", ".tif", ".tiff")
HEIF_SUFFIXES = (".heic", ".heif", ".hif")
HEIF_HINT = "HEIC needs: pip install pillow-heif"
MAX_PICTURES = 100_000
MAX_PIXELS = 2**28  # a phone takes 200 million
DRAFT_SIZE = (2048, 2048)  # a JPEG of over half as many is decoded at a fraction of its size, down to this
WHITES = [2**bits - 1 for bits in (1, 8, 10, 12, 14, 16)]
DIMMEST = 1 / 16  # of white; a picture with nothing brighter looks black
Pixels = NDArray[np.uint8]  # [row, column, RGB]
AnyPicture = str | os.PathLike[str] | Image.Image | Pixels
log = logging.getLogger(__name__)


@functools.cache
def _reads_heif() -> bool:
    try:
        import pillow_heif
    except ModuleNotFoundError:
        return False
    pillow_heif.register_heif_opener()
    return True


def find_pictures(folder: str | os.PathLike[str], notify: Notify = log.warning) -> dict[str, Path]:
    """The pictures at any depth of `folder`, sorted, by their paths within it. `notify` hears of all else."""
    root, passed_over = Path(folder).expanduser(), Counter[str]()
    if not root.is_dir():
        raise InputError(f"{root} is not a folder")
    suffixes = (*SUFFIXES, *HEIF_SUFFIXES) if _reads_heif() else SUFFIXES
    files = list(itertools.islice(find_files(root, suffixes, passed_over), MAX_PICTURES + 1))
    hint = f" ({HEIF_HINT})" if passed_over.keys() & HEIF_SUFFIXES else ""
    if len(files) > MAX_PICTURES:
        raise InputError(f"{root} has over {MAX_PICTURES:,} pictures")
    if not files:
        raise InputError(f"{root} has no pictures: none of its files ends in {', '.join(suffixes)}{hint}")
    if passed_over:
        counts = ", ".join(f"{count:,} {kind}" for kind, count in sorted(passed_over.items()))
        notify(f"Passed over in {root}: {counts}{hint}")
    return dict(sorted((path.relative_to(root).as_posix(), path) for path in files))


def open_picture(picture: AnyPicture) -> Image.Image:
    """Upright, in RGB, and on white where it was transparent."""
    if isinstance(picture, np.ndarray):
        if picture.dtype != np.uint8 or picture.ndim < 2 or picture.shape[2:] not in ((), (3,), (4,)):
            raise InputError(f"a picture must be uint8 [row, column, RGB], not {picture.dtype} {picture.shape}")
        picture = Image.fromarray(picture)
    if not isinstance(picture, Image.Image):
        return _open_file(Path(picture))
    is_deep_colour = picture.mode in ("RGB", "RGBA") and ";16" in str(getattr(picture, "tile", ""))
    image = ImageOps.exif_transpose(picture)
    if is_deep_colour and np.asarray(image)[..., :3].max() < DIMMEST * 255:  # Pillow keeps only each top byte
        raise InputError(f"its mode is 16-bit {image.mode}, with no value over 4,095: scale it to 16 bits, or to 8")
    if image.mode.startswith(("I", "F")):
        image = _eight_bits(image)
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")


def _open_file(path: Path) -> Image.Image:
    if not _reads_heif() and path.suffix.lower() in HEIF_SUFFIXES:
        raise InputError(f"cannot read the picture {path}: {HEIF_HINT}")
    try:
        with _pixel_limit(), Image.open(path.expanduser()) as opened:
            if opened.width * opened.height > MAX_PIXELS // 2:
                opened.draft(None, DRAFT_SIZE)
            return open_picture(opened)
    except (Image.DecompressionBombError, Image.DecompressionBombWarning) as error:
        raise InputError(f"cannot read the picture {path}: it has over {MAX_PIXELS:,} pixels") from error
    except Exception as error:  # Pillow's decoders raise errors of many kinds
        raise InputError(f"cannot read the picture {path}: {error}") from error


@contextmanager
def _pixel_limit() -> Iterator[None]:
    """Pillow's own is global, and too low for a phone."""
    before, Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS, MAX_PIXELS
    try:
        with warnings.catch_warnings(action="error", category=Image.DecompressionBombWarning):
            yield
    finally:
        Image.MAX_IMAGE_PIXELS = before


def _eight_bits(image: Image.Image) -> Image.Image:
    """Grey of 16 or 32 bits does not say what white is. Take the least usual one that fits, or else its own range."""
    values = np.asarray(image, np.float32)
    if not np.isfinite(values).all():
        raise InputError(f"its mode is {image.mode}, and some of its values are not finite")
    darkest, brightest = float(values.min()), float(values.max())
    usual = [white for white in WHITES if darkest >= 0 and DIMMEST * white <= brightest <= white]
    black, white = (0.0, usual[0]) if usual else (darkest, brightest)
    return Image.fromarray(((values - black) * (255 / (white - black or 1))).round().astype(np.uint8))


def square(picture: AnyPicture, size: int) -> Pixels:
    """The whole picture, `size` pixels a side, with white margins if it is not square."""
    image = open_picture(picture)
    width, height = (max(1, round(side * size / max(image.size))) for side in image.size)
    canvas = Image.new("RGB", (size, size), "white")
    canvas.paste(image.resize((width, height)), ((size - width) // 2, (size - height) // 2))
    return np.array(canvas)


def shifted_and_scaled(pixels: Pixels, size: int, most: float, rng: np.random.Generator) -> Pixels:
    """A view `size` pixels a side, on white. Its scale and each shift are uniform within ± `most` of that."""
    scale, *shifts = rng.uniform(-most, most, 3)
    side = max(1, round(size * (1 + scale)))
    left, top = (round((size - side) / 2 + shift * size) for shift in shifts)
    canvas = Image.new("RGB", (size, size), "white")
    canvas.paste(Image.fromarray(pixels).resize((side, side)), (left, top))
    return np.array(canvas)


def read_folder(
    folder: str | os.PathLike[str], on_error: Callable[[InputError], None] | None = None
) -> Iterator[tuple[str, Image.Image]]:
    """Each picture's name, and the picture. One that cannot be read is an error, unless `on_error` takes it."""
    return read_pictures(find_pictures(folder), on_error)


def read_pictures(
    files: dict[str, Path], on_error: Callable[[InputError], None] | None
) -> Iterator[tuple[str, Image.Image]]:
    for name, path in files.items():
        try:
            yield Name.of(name, path), open_picture(path)
        except InputError as error:
            if on_error is None:
                raise
            on_error(error)


def read_video(
    path: str | os.PathLike[str], every: float = 1.0, notify: Notify = log.warning
) -> Iterator[tuple[str, Image.Image]]:
    """A frame for `every` so many seconds, named by the file and the time. `notify` hears of any damage."""
    check_range("every", every, 0.001)
    try:
        from reconmem import videos
    except ModuleNotFoundError as error:
        raise InputError(f"{path} is not a folder, and reading it as a video needs: pip install av") from error
    file = Path(path).expanduser()
    for time, frame in videos.sample(file, every, notify):
        yield Name.of(file.name, file, time), frame
