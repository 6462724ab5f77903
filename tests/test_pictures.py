"""Pictures and videos as cameras, scanners and editors save them."""

import struct
import zlib
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import pillow_heif
import pytest
from PIL import Image
from toys import paint_folder, painting, write_video

from reconmem import read_folder, read_video
from reconmem.errors import InputError
from reconmem.pictures import open_picture

RAMP = np.linspace(0, 1, 256).reshape(16, 16)


def error(one, other):
    return np.abs(np.array(one, float) - other).mean() / 255


@pytest.mark.parametrize(
    ("name", "kind", "black", "white"),
    [
        *(("a.png", np.uint16, 0, 2**bits - 1) for bits in (8, 10, 12, 14, 16)),
        ("a.tif", ">u2", 0, 4095),
        ("a.tif", np.int32, 0, 255),
        ("a.tif", np.int32, 0, 2**31 - 256),
        ("a.tif", np.int32, -1000, 3000),
        *(("a.tif", np.float32, 0, white) for white in (0.001, 1, 1.02, 255, 65535)),
        ("a.tif", np.float32, -1, 1),
    ],
)
def test_deep_grey_runs_from_black_to_white(name, kind, black, white):
    Image.fromarray((black + (white - black) * RAMP).astype(kind)).save(name)
    assert error(open_picture(name), 255 * RAMP[..., None]) < 0.003


def test_a_dim_picture_stays_dim():
    Image.fromarray(np.float32(RAMP / 2)).save("a.tif")
    assert error(open_picture("a.tif"), 127.5 * RAMP[..., None]) < 0.003


def write_colour_png(name, values, size=None):
    """Pillow cannot write 16-bit colour."""
    heading = struct.pack(">IIBBBBB", *(size or values.shape[1::-1]), 16, 2, 0, 0, 0)
    rows = zlib.compress(b"".join(b"\0" + row.astype(">u2").tobytes() for row in values))
    chunks = (b"IHDR" + heading, b"IDAT" + rows, b"IEND")
    framed = (struct.pack(">I", len(each) - 4) + each + struct.pack(">I", zlib.crc32(each)) for each in chunks)
    Path(name).write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(framed))


def test_what_would_be_black_or_endless_is_named():
    write_colour_png("full.png", 257 * painting(0).astype(int))
    assert error(open_picture("full.png"), painting(0)) == 0
    write_colour_png("twelve.png", 16 * painting(0).astype(int))
    write_colour_png("huge.png", painting(0), size=(17_000, 17_000))
    Image.fromarray(np.float32([[0, np.nan]])).save("holes.tif")
    for name, cause in {"twelve.png": "mode is 16-bit RGB", "holes.tif": "mode is F", "huge.png": "has over"}.items():
        with pytest.raises(InputError, match=f"{name}: .*{cause}"):
            open_picture(name)


@pytest.mark.filterwarnings("error")
def test_a_200_megapixel_jpeg_is_read():
    limit = Image.MAX_IMAGE_PIXELS
    Image.new("L", (16320, 12240), 90).save("phone.jpg")
    picture = open_picture("phone.jpg")
    assert (picture.size, picture.getpixel((9, 9)), limit) == ((4080, 3060), (90, 90, 90), Image.MAX_IMAGE_PIXELS)


def test_heic_and_avif_are_read_and_a_missing_extra_is_named(monkeypatch, caplog):
    paint_folder("photos", ["a.avif"])
    pillow_heif.from_pillow(Image.fromarray(painting(0))).save("photos/b.HEIC", quality=90)
    assert [error(picture, painting(0)) < 0.04 for _, picture in read_folder("photos")] == [True, True]
    monkeypatch.setattr("reconmem.pictures._reads_heif", lambda: False)
    assert list(dict(read_folder("photos"))) == ["a.avif"]
    assert caplog.messages == ["Passed over in photos: 1 .heic (HEIC needs: pip install pillow-heif)"]


def test_linked_folders_are_read_once_and_all_else_is_counted(caplog):
    paint_folder(".", ["photos/real/a.png", "photos/.b.png", "disk/c.png", "outside.png"])
    for link, target in {"linked": "../disk", "alias": "real", "real/loop": "..", "up": ".."}.items():
        Path("photos", link).symlink_to(target)
    for name in ("a.CR2", "b.cr2", "README"):
        Path("photos", name).touch()
    assert list(dict(read_folder("photos"))) == ["linked/c.png", "real/a.png"]
    assert caplog.messages == ["Passed over in photos: 2 .cr2, 1 hidden, 3 linked twice, 1 with no suffix"]


def assert_shows(name, seeds):
    frames = dict(read_video(name))
    assert list(frames) == [f"{name} at {second}.000 s" for second in range(len(seeds))]
    assert max(error(frame, painting(seed)) for frame, seed in zip(frames.values(), seeds, strict=True)) < 0.06


def test_a_bad_packet_costs_only_itself(caplog):
    data = bytearray(write_video("clip.mp4", range(4)).read_bytes())
    with av.open("clip.mp4") as container:
        packet = list(container.demux())[7]
        data[packet.pos : packet.pos + packet.size] = b"\xff" * packet.size
    Path("clip.mp4").write_bytes(data)
    assert_shows("clip.mp4", range(4))
    assert "Passed over in clip.mp4: 1 damaged packet" in caplog.messages


@pytest.mark.parametrize("suffix", ["mkv", "ts", "avi", "h264"])
def test_times_count_from_the_first_frame(suffix):
    assert_shows(write_video(f"clip.{suffix}", range(3)).name, range(3))


def test_joined_recordings_play_one_after_another():
    parts = [write_video("part.ts", seeds).read_bytes() for seeds in ([0, 1], [2], [3, 4])]
    Path("joined.ts").write_bytes(b"".join(parts))
    assert_shows("joined.ts", range(5))


@pytest.mark.skipif(not hasattr(av.VideoStream, "set_display_rotation"), reason="this av cannot write the matrix")
@pytest.mark.parametrize("degrees", [0, 90, 180, 270])
@pytest.mark.parametrize("mirrored", [False, True])
def test_a_video_is_turned_and_mirrored_as_it_says(degrees, mirrored):
    write_video("clip.mp4", [0], prepare=lambda stream: stream.set_display_rotation(degrees, hflip=mirrored))
    ((_, frame),), turned = read_video("clip.mp4"), np.rot90(painting(0), degrees // 90)
    assert error(frame, np.fliplr(turned) if mirrored else turned) < 0.06


def test_wide_pixels_make_a_wide_picture():
    write_video(
        "clip.mp4", [0], prepare=lambda stream: setattr(stream.codec_context, "sample_aspect_ratio", Fraction(2))
    )
    assert [frame.size for _, frame in read_video("clip.mp4")] == [(64, 32)]
