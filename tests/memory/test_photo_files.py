"""A memory of photographs loses no picture, knows its weights, and trusts no size that its file declares."""

import json
import shutil
import zlib
from pathlib import Path

import pytest
import safetensors.torch
import torch
from PIL import Image
from torch import nn
from toys import ROOT, paint_folder, painting

from reconmem import PhotoMemory, read_folder
from reconmem.errors import InputError
from reconmem.memory.encoders import networks
from reconmem.memory.photos.store import PHOTOS
from reconmem.sources import Name

SMALL = ("--memory", "m.zip", "--size", "32", "--refinements", "0")


def two_years():
    paint_folder(".", ["2023/DCIM/IMG_0001.png", "2024/DCIM/IMG_0001.png"])


def small_memory():
    return PhotoMemory(nn.Sequential(nn.Conv2d(3, 4, 3), nn.MaxPool2d(2)), size=32)


def test_recall_keeps_namesakes_and_marks_what_was_deleted(reconmem):
    two_years()
    for year in (2023, 2024, 2023, 2024):
        printed = reconmem("recall", f"{year}/DCIM", *SMALL)
    assert "Remembering 2 pictures" in printed
    assert "deleted" not in printed
    Path("2023/DCIM/IMG_0001.png").rename("old.png")
    _, first, second, _ = reconmem("recall", "2024/DCIM", "--like", "old.png", *SMALL).splitlines()
    assert first.startswith("match  1.000")
    assert first.endswith(" DCIM/IMG_0001.png (deleted from disk)")
    assert second.endswith(" 2024/DCIM/IMG_0001.png")


def test_namesakes_are_kept_within_one_call_and_a_moved_folder_is_not_stored_twice():
    two_years()
    memory = small_memory()
    names = memory.store([*read_folder("2023/DCIM"), *read_folder("2024/DCIM")])
    assert names == ["IMG_0001.png", "DCIM/IMG_0001.png"]
    shutil.move("2024", "archive")
    assert [entry.deleted for entry in memory.entries.values()] == [False, True]
    assert memory.store(read_folder("archive/DCIM")) == names[1:]
    assert [entry.deleted for entry in memory.entries.values()] == [False, False]


def test_the_frames_of_videos_of_one_name_are_kept_apart():
    Path("clip.mp4").touch()
    names = [Name.of("clip.mp4", Path(folder, "clip.mp4"), 1) for folder in (".", "gone")]
    memory = small_memory()
    memory.store(zip(names, map(painting, range(2)), strict=True))
    marks = {name: entry.deleted for name, entry in memory.entries.items()}
    assert marks == {"clip.mp4 at 1.000 s": False, "gone/clip.mp4 at 1.000 s": True}


def test_a_picture_of_the_first_format_is_never_replaced_by_a_namesake():
    memory = PhotoMemory.load(ROOT / "tests/fixtures/photos-1")
    pictures = [(Name.of("0", Path("a/0")), painting(0)), (Name.of("1", Path("a/1")), painting(9))]
    assert memory.store(pictures) == ["0", "a/1"]


def test_the_second_format_still_opens():
    """The fixture must never be written again. It holds one painting, through the hub's ResNet-18."""
    memory = PhotoMemory.load(ROOT / "tests/fixtures/photos-2")
    assert memory.like(painting(0)) == [("a.png", pytest.approx(1))]
    assert (memory.entries["a.png"].source, memory.entries["a.png"].deleted) == ("/photos/a.png", True)
    assert torch.cosine_similarity(memory.trace("a.png").units, memory.encode([painting(0)]).units) > 0.98


def edit(path, change):
    description, tensors = PHOTOS.read(path)
    change(description, tensors)
    PHOTOS.write("edited", description, tensors)
    return "edited"


def as_format_1(description, _):
    description["version"] = 1
    del description["weights_digest"]


@pytest.mark.parametrize("own", [None, "copy.safetensors"])
def test_a_memory_takes_its_own_weights_and_no_others(own, monkeypatch):
    published = safetensors.torch.load_file(networks._download(*networks.NETWORKS["resnet18"][:2]))
    safetensors.torch.save_file(published, "copy.safetensors", {"saved": "again"})
    safetensors.torch.save_file(published | {"conv1.weight": -published["conv1.weight"]}, "other.safetensors")
    memory = PhotoMemory(size=32, weights=own)
    memory.store({"a": painting(0)})
    memory.save("m")
    for file in ("m", edit("m", as_format_1)):
        assert PhotoMemory.load(file, "copy.safetensors").like(painting(0)) == [("a", pytest.approx(1))]
        with pytest.raises(InputError, match=r"stored with other weights than other\.safetensors"):
            PhotoMemory.load(file, "other.safetensors")
    if not own:
        monkeypatch.setattr(networks, "_download", lambda *_: "other.safetensors")
        with pytest.raises(InputError, match="other weights than those of the hub"):
            PhotoMemory.load("m")


def declaring(**fields):
    return lambda description, _: description.update(fields)


def with_design(change):
    return lambda description, _: description.update(design=json.dumps(change(json.loads(description["design"]))))


def with_first_filter(**arguments):
    return with_design(lambda layers: [["Conv2d", layers[0][1] | arguments], *layers[1:]])


def with_an_inflating_layer(description, tensors):
    data = zlib.compress(b"\1\1" + bytes(2**22))
    description["entries"][0]["lengths"] = [len(data)]
    tensors["layers/0"] = torch.frombuffer(bytearray(data), dtype=torch.uint8)


@pytest.mark.parametrize(
    "change",
    [
        declaring(size=10**5),
        declaring(size=1024),
        declaring(design="vgg16", weights=0),
        declaring(weights=10**12),
        with_first_filter(out_channels=10**6),
        with_first_filter(padding=[10**4, 10**4]),
        with_first_filter(kernel_size=[9999, 9999], padding="same"),
        with_design(lambda layers: layers + 10**5 * [["ReLU", {}]]),
        with_an_inflating_layer,
    ],
)
def test_declared_sizes_are_refused_before_anything_is_built(change, monkeypatch):
    memory = small_memory()
    memory.store({"a": Image.new("RGB", (1, 1))})
    memory.save("m")
    monkeypatch.setattr(PhotoMemory, "_build", lambda *_: pytest.fail("room was taken"))
    with pytest.raises(InputError, match="edited"):
        PhotoMemory.load(edit("m", change))
