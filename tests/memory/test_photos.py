"""`PhotoMemory`, and `reconmem recall`."""

import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn
from torch.testing import assert_close
from toys import ROOT, paint_folder, painting, write_video

from reconmem import Consolidation, PhotoMemory, read_folder, read_video
from reconmem.errors import InputError
from reconmem.memory.photos import store as photo_store
from reconmem.memory.photos.summary import representatives
from reconmem.pictures import square

PAINTINGS = {str(seed): painting(seed) for seed in range(6)}
LEFT, RIGHT = (0, 0, 0.5, 1), (0.5, 0, 1, 1)
SMALL = ("--size", "32", "--refinements", "2")


def error(one, other):
    return np.abs(one.astype(float) - other).mean() / 255


def own_network():
    return nn.Sequential(nn.Conv2d(3, 16, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2), nn.Conv2d(16, 8, 3), nn.ReLU())


@pytest.fixture
def memory():
    memory = PhotoMemory(size=32)
    memory.store(PAINTINGS)
    return memory


def test_a_recall_looks_like_its_picture_and_fidelity_knows_when_it_does_not(memory):
    refined, one_pass = memory.recall("2"), memory.recall("2", refinements=0)
    assert error(refined.picture, PAINTINGS["2"]) < 0.05 < error(one_pass.picture, PAINTINGS["2"])
    assert refined.fidelity > 0.9 > 0.7 > one_pass.fidelity


def test_a_region_recalls_only_that_part(memory):
    recollection = memory.recall("2", memory.key(region=LEFT))
    assert error(recollection.picture[:, :12], PAINTINGS["2"][:, :12]) < 0.06
    assert recollection.picture[:, 20:].std((0, 1)).max() == recollection.attention[:, 20:].max() == 0


def test_imagination_puts_parts_of_two_memories_side_by_side(memory):
    picture = memory.imagine({"1": memory.key(region=LEFT), "4": memory.key(region=RIGHT)}).picture
    assert error(picture, np.hstack([PAINTINGS["1"][:, :16], PAINTINGS["4"][:, 16:]])) < 0.07


def test_a_shifted_example_finds_its_picture_in_any_layer_with_places(memory):
    for layer in (None, 0, 2):
        assert memory.like(np.roll(PAINTINGS["3"], 1, 1), layer=layer)[0].name == "3"


def test_a_unit_finds_the_picture_and_the_place_that_excite_it():
    redness = nn.Conv2d(3, 1, 1, bias=False)
    redness.weight.data = torch.tensor([1.0, -1, -1]).view(1, 3, 1, 1)
    memory, dotted = PhotoMemory(nn.Sequential(redness, nn.ReLU()), size=8), np.zeros((8, 8, 3), np.uint8)
    dotted[1, 6, 0] = 255
    memory.store({"blank": 0 * dotted, "dotted": dotted, "faint": dotted // 5})
    assert memory.exciting(0, 0, top=2) == [("dotted", pytest.approx(1)), ("faint", pytest.approx(0.2))]
    for key in (memory.key_of_unit("faint", 0, 0), memory.key_of_memory("faint")):
        assert np.argwhere(memory.recall("dotted", key).attention).tolist() == [[1, 6]]


def test_another_decoder_lends_its_filters():
    network, swapped = own_network(), own_network()
    swapped.load_state_dict(network.state_dict())
    swapped[0].weight.data = swapped[0].weight.data.flip(1)  # it takes blue for red
    memory, other = PhotoMemory(network, size=32), PhotoMemory(swapped, size=32)
    memory.store(PAINTINGS)
    own, borrowed = (memory.recall("0", refinements=0, decoder=each).picture for each in (memory, other))
    assert error(borrowed, own[..., ::-1]) < 0.001 < error(borrowed, own)
    with pytest.raises(InputError, match="the decoder's layers"):
        memory.recall("0", decoder=PhotoMemory(network, size=16))


def test_a_recall_is_written_back_as_recalled_and_never_over_what_was_seen(memory):
    memory.write_back("again", memory.recall("1"))
    assert [name for name, entry in memory.entries.items() if entry.recalled] == ["again"]
    assert {match.name for match in memory.like(PAINTINGS["1"], top=2)} == {"1", "again"}
    with pytest.raises(InputError, match="really seen"):
        memory.write_back("1", memory.recall("1", refinements=0))


def test_consolidation_shrinks_the_traces_but_not_what_finds_them(memory):
    size, found = memory.nbytes, memory.like(PAINTINGS["0"])
    memory.consolidate(Consolidation(bits=4, distil=True))
    assert memory.nbytes < 0.7 * size
    assert memory.like(PAINTINGS["0"]) == found
    assert error(memory.recall("0").picture, PAINTINGS["0"]) < 0.08


def test_learning_separates_classes_and_changes_recall_but_not_the_traces():
    memory = PhotoMemory(own_network(), size=32)
    memory.store(PAINTINGS)

    def likeness():
        return torch.cosine_similarity(*memory.encoder.encode(memory.encoder.normalise([pair])).embedding, 0)

    pair = torch.tensor(np.stack([PAINTINGS["0"], PAINTINGS["1"]])).permute(0, 3, 1, 2)
    trace, recalled, before = memory.trace("5"), memory.recall("5").picture, likeness()
    memory.learn([(PAINTINGS["0"], "this"), (PAINTINGS["1"], "that")], updates=30)
    assert likeness() < before
    assert_close(memory.trace("5"), trace)
    assert error(memory.recall("5").picture, recalled) > 0


@pytest.mark.parametrize("network", [lambda: "resnet18", own_network])
def test_a_saved_memory_comes_back_whole(network):
    memory = PhotoMemory(network(), size=32, consolidation=Consolidation(0.5, 4, distil=True))
    memory.store(PAINTINGS)
    memory.write_back("déjà vu", memory.recall("0", refinements=3))
    memory.save("memory")
    loaded = PhotoMemory.load("memory")
    assert (loaded.consolidation, loaded.entries["déjà vu"].recalled) == (memory.consolidation, True)
    assert loaded.like(PAINTINGS["2"], top=9) == memory.like(PAINTINGS["2"], top=9)
    assert np.array_equal(*(each.recall("déjà vu", refinements=3).picture for each in (loaded, memory)))
    assert Path("memory.zip").stat().st_size < 2**20  # the hub's weights are not in it


def test_the_first_format_still_opens():
    """The fixture must never be written again. It holds three paintings: whole, sparse and distilled."""
    memory = PhotoMemory.load(ROOT / "tests/fixtures/photos-1")
    assert list(memory.entries) == ["0", "1", "2"]
    for name in memory.entries:
        assert memory.like(PAINTINGS[name])[0] == (name, pytest.approx(1))
        assert torch.cosine_similarity(memory.trace(name).units, memory.encode([PAINTINGS[name]]).units) > 0.98
    assert torch.equal(memory.trace("0").switches, memory.encode([PAINTINGS["0"]]).switches)


def saved_upright(name, mode="RGB", **options):
    return lambda image: image.convert(mode).save(name, **options)


def saved_on_its_side(image):
    exif = Image.Exif()
    exif[0x0112] = 6
    image.rotate(90, expand=True).save("photos/a.jpg", exif=exif)


def saved_with_a_hidden_corner(image):
    pixels = np.array(image.convert("RGBA"))
    pixels[:8, :8] = 0
    Image.fromarray(pixels).save("photos/a.png")


@pytest.mark.parametrize(
    "save",
    [
        saved_upright("photos/A.JPG"),
        saved_upright("photos/été à Nîmes.jpeg", "L"),
        saved_upright("photos/a.jpg", "CMYK"),
        lambda image: image.quantize().save("photos/a.jpg", format="PNG"),
        saved_upright("photos/a.webp"),
        lambda image: Image.fromarray(257 * np.array(image.convert("L"), np.uint16)).save("photos/a.png"),
        lambda image: image.resize((480, 320)).save("photos/a.tiff"),
        saved_on_its_side,
        saved_with_a_hidden_corner,
    ],
)
def test_a_picture_as_people_save_it_reads_as_the_clean_one(save):
    clean = painting(0, 48)[:32, :, :1].repeat(3, 2)
    clean[:8, :8] = 255
    Path("photos/.thumbnails").mkdir(parents=True)
    for stray in ("Thumbs.db", "._a.jpg", ".thumbnails/a.png", "notes.txt"):
        Path("photos", stray).write_text("not a picture")
    save(Image.fromarray(clean))
    ((_, picture),) = read_folder("photos")
    assert error(square(picture, 48), np.pad(clean, ((8, 8), (0, 0), (0, 0)), constant_values=255)) < 0.025


def test_a_video_gives_a_frame_every_so_often():
    write_video("clip.mp4", range(5))
    frames = dict(read_video("clip.mp4", every=2))
    assert list(frames) == [f"clip.mp4 at {time}.000 s" for time in (0, 2, 4)]
    assert error(np.array(frames["clip.mp4 at 2.000 s"]), painting(2)) < 0.06


def test_recall_finds_a_frame_of_a_video_by_example(reconmem):
    write_video("clip.mp4", range(4))
    Image.fromarray(painting(3)).save("example.png")
    assert "clip.mp4 at 3.000 s" in reconmem("recall", "clip.mp4", "--like", "example.png", "--top", "1", *SMALL)


def test_a_summary_has_each_scene_once_however_brief(reconmem):
    write_video("clip.mp4", [0] * 9 + [1, 2, 2])
    lines = reconmem("recall", "clip.mp4", "--summary", "3", *SMALL).splitlines()
    seconds = [float(line.split()[-2]) for line in lines if "fidelity" in line]
    assert [np.searchsorted([9, 10], second, "right") for second in seconds] == [0, 1, 2]


def test_representatives_are_central_and_never_copies():
    angles = torch.tensor([0, 0.1, 0.2, 1.5, 1.5])
    points = torch.stack([angles.cos(), angles.sin()], 1)
    assert representatives(points, 2) == [1, 3]
    assert representatives(points, 9) == [0, 1, 2, 3]


def test_recall_names_a_corrupt_picture_draws_the_rest_and_never_stores_its_own_sheet(reconmem, capsys, monkeypatch):
    paint_folder(".", ["$a$ [b].png", "é/b.JPG"])
    Path("cut.png").write_bytes(Path("$a$ [b].png").read_bytes()[:200])
    monkeypatch.setattr(sys, "stderr", sys.stdout)
    for options in (["--unit", "3", "7"], ["--layer", "0", "1", "--region", "0", "0", "0.5", "1"]):
        printed = reconmem("recall", ".", *SMALL, *options)
        assert "cannot read the picture cut.png" in printed
        assert "Remembering 2 pictures" in printed
        assert "/$a$ [b].png" in printed
    assert Image.open("recall.png").size == pytest.approx((920, 506), abs=1)


def test_with_a_memory_file_only_new_and_changed_pictures_are_stored(reconmem, monkeypatch):
    packed, pack = [], photo_store.pack
    monkeypatch.setattr(photo_store, "pack", lambda *args: packed.append(1) or pack(*args))
    reconmem("recall", paint_folder("photos", ["a.png", "b.png", "c.png"]), "--memory", "kept", *SMALL)
    Path("photos/c.png").rename("c.png")
    paint_folder("photos", ["a.png", "d.png", "unused.bmp", "b.png"])
    printed = reconmem("recall", "photos", "--memory", "kept", "--like", "c.png", "--top", "2", "--refinements", "1")
    assert (len(packed), len(PhotoMemory.load("kept"))) == (3 + 3, 6)  # b.png has changed, and both are kept
    assert "photos/c.png" in printed
    with pytest.raises(SystemExit, match="stored with the size 32, not 64"):
        reconmem("recall", "photos", "--memory", "kept", "--size", "64")


@pytest.mark.parametrize(
    ("args", "message"),
    [
        ("empty", "empty has no pictures"),
        ("absent", "absent is not a folder"),
        ("notes.txt", "cannot read notes.txt as a video"),
        ("photos --weights absent.safetensors", "cannot read absent.safetensors"),
        ("photos --like notes.txt", "cannot read the picture notes.txt"),
        ("photos --layer 6", "layer must be a whole number from 0 to 5"),
        ("photos --unit 0 64", "a channel of layer 0 must be a whole number from 0 to 63"),
        ("photos --region 0 0 100 100", "from 0 to 1"),
        ("photos --out photos/a.png", "is not a sheet"),
        ("photos --memory notes.txt", "notes.txt is damaged"),
    ],
)
def test_bad_input_gets_one_line(reconmem, args, message):
    paint_folder("photos", ["a.png"])
    Path("empty").mkdir()
    Path("notes.txt").write_text("not a picture")
    with pytest.raises(SystemExit, match=f"^reconmem: [^\n]*{message}[^\n]*$"):
        reconmem("recall", *args.split(), *SMALL)
