"""A reconstructive memory for photographs, with no agent around it."""

import hashlib
from collections import ChainMap
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import NamedTuple, Self

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from reconmem.archive import AnyPath
from reconmem.errors import InputError, check_choice, check_range, unknown
from reconmem.memory.banks.fidelity import fidelity
from reconmem.memory.banks.imagination import compose
from reconmem.memory.encoders.classes import learn_classes
from reconmem.memory.encoders.encoder import Encoder, Trace
from reconmem.memory.encoders.keys import pattern
from reconmem.memory.encoders.networks import NETWORKS, published_digest
from reconmem.memory.encoders.pretrained import Network, PretrainedBranch, design, pretrained_parameters
from reconmem.memory.photos import keys as photo_keys
from reconmem.memory.photos import sizes
from reconmem.memory.photos import store as photo_store
from reconmem.memory.photos.keys import Region
from reconmem.memory.photos.refinement import refine
from reconmem.memory.photos.store import Entry
from reconmem.memory.photos.summary import representatives
from reconmem.memory.settings import FAITHFUL, REFINEMENTS, Consolidation
from reconmem.pictures import MAX_PICTURES, AnyPicture, Pixels, square
from reconmem.sources import Name

BATCH_PIXELS = 2**17
MEAN, PEAK = range(2)


class Match(NamedTuple):
    name: str
    score: float


class Recollection(NamedTuple):
    picture: Pixels
    attention: Pixels  # [row, column], where the key fell, from 0 to 255
    fidelity: float  # how well `picture`, encoded again, matches what the key selected of the trace


class PhotoMemory:
    """Stores each picture's whole trace under a name, finds traces by example or by unit, and reconstructs them.

    `encoder` is "resnet18", "vgg16" or an `nn.Sequential`. `weights` is a safetensors file, in place of the hub's.
    """

    def __init__(
        self,
        encoder: Network = "resnet18",
        size: int = 224,
        weights: AnyPath | None = None,
        consolidation: Consolidation = FAITHFUL,
        device: torch.device | str = "cpu",
    ) -> None:
        if isinstance(encoder, str):
            check_choice("encoder", encoder, NETWORKS)
        sizes.outline(design(encoder), size)
        self._build(design(encoder), size, consolidation, device)
        self.branch.take(pretrained_parameters(encoder, weights))
        self.has_own_weights = not isinstance(encoder, str) or weights is not None
        self.weights_digest = published_digest(encoder, weights) if isinstance(encoder, str) else ""

    def _build(self, design: str, size: int, consolidation: Consolidation, device: torch.device | str) -> None:
        self.design, self.size, self.consolidation, self.device = design, size, consolidation, torch.device(device)
        self.branch = PretrainedBranch(design, (3, size, size))
        self.encoder = Encoder([self.branch]).to(device)
        self.shapes = [layer.shape for layer in self.branch.layers]  # channels first
        self.entries: dict[str, Entry] = {}  # oldest first

    def __len__(self) -> int:
        return len(self.entries)

    @property
    def nbytes(self) -> int:
        return sum(entry.nbytes for entry in self.entries.values())

    def encode(self, pictures: Iterable[AnyPicture]) -> Trace:
        return self.encoder.encode(self.encoder.normalise([self._batch(pictures).to(self.device).float()])).trace

    def store(
        self, pictures: Mapping[str, AnyPicture] | Iterable[tuple[str, AnyPicture]], recalled: bool = False
    ) -> list[str]:
        """Returns the name that each picture is under. One that is already stored is not encoded again.

        A picture replaces any other of its name, but those of `read_folder` and `read_video` replace nothing. If their
        name is taken, they get a longer one.
        """
        names, waiting, batch = [], dict[str, Entry](), dict[str, Pixels]()
        known = ChainMap(waiting, self.entries)
        for wanted, picture in pictures.items() if isinstance(pictures, Mapping) else pictures:
            pixels = square(picture, self.size)
            digest, source = hashlib.sha256(pixels.tobytes()).hexdigest(), getattr(wanted, "source", "")
            names.append(name := _free_name(wanted, digest, known) if isinstance(wanted, Name) else str(wanted))
            if name not in known or known[name].digest != digest:
                waiting[name], batch[name] = Entry([], b"", digest, recalled, source), pixels
            elif source and name not in waiting:
                self.entries[name] = self.entries[name]._replace(source=source)
            if len(batch) >= BATCH_PIXELS // self.size**2:
                self._take(waiting, batch)
        self._take(waiting, batch)
        return names

    def _take(self, waiting: dict[str, Entry], batch: dict[str, Pixels]) -> None:
        """Move the `waiting` entries into the memory, with the traces of their pictures."""
        if not batch:
            return
        if len(self) + sum(name not in self.entries for name in batch) > MAX_PICTURES:
            raise InputError(f"a memory holds at most {MAX_PICTURES:,} pictures")
        traces = self.encode(batch.values())
        for row, (name, gist) in enumerate(zip(batch, self._gists(traces), strict=True)):
            layers = photo_store.pack(self.encoder, Trace(*(part[row, None] for part in traces)), self.consolidation)
            self.entries[name] = waiting.pop(name)._replace(layers=layers, gist=gist.numpy().tobytes())
        batch.clear()

    def write_back(self, name: str, recollection: Recollection) -> None:
        """Store a reconstruction as a memory of its own, marked as recalled (§2.1.2 step 3)."""
        if name in self.entries and not self.entries[name].recalled:
            raise InputError(f"{name!r} was really seen: write the reconstruction back under another name")
        self.store({name: recollection.picture}, recalled=True)

    def consolidate(self, consolidation: Consolidation, names: Iterable[str] | None = None) -> None:
        """Shrink the traces of `names`, or all of them. They are still found as well as before."""
        for name in list(self.entries if names is None else names):
            layers = photo_store.pack(self.encoder, self.trace(name), consolidation)
            self.entries[name] = self.entries[name]._replace(layers=layers)

    def trace(self, name: str) -> Trace:
        return photo_store.unpack(self.encoder, self._entry(name).layers)

    def embedding(self, name: str) -> Tensor:
        """Each channel's mean in the top feature map, as it was when the picture was stored."""
        return photo_store.gists([self._entry(name)], self._channels(None))[0, MEAN]

    def like(self, picture: AnyPicture, top: int = 5, layer: int | None = None) -> list[Match]:
        """The `top` memories whose channel means in `layer`, by default the top feature map, are most like its own."""
        return self.nearest(self._gists(self.encode([picture]))[0, MEAN, self._channels(layer)], top, layer)

    def nearest(self, embedding: Tensor, top: int = 5, layer: int | None = None) -> list[Match]:
        return self._best(F.cosine_similarity(self._catalogue(MEAN, self._channels(layer)), embedding[None]), top)

    def summary(self, count: int, names: Sequence[str] | None = None) -> list[str]:
        """The `count` of `names`, or of all, from which the rest are best recalled; fewer if the rest are copies."""
        check_range("count", count, 1, whole=True)
        names = list(self.entries if names is None else names)
        if not names:
            raise InputError("there is nothing to summarise")
        embeddings = photo_store.gists(list(map(self._entry, names)), self._channels(None))[:, MEAN]
        return [names[index] for index in representatives(embeddings, count)]

    def exciting(self, layer: int, channel: int, top: int = 5) -> list[Match]:
        """By the strongest response of one unit."""
        self.check_unit(layer, channel)
        return self._best(self._catalogue(PEAK, self._channels(layer))[:, channel], top)

    def check_unit(self, layer: int, channel: int = 0) -> None:
        check_range("layer", layer, 0, len(self.shapes) - 1, whole=True)
        check_range(f"a channel of layer {layer}", channel, 0, self.shapes[layer][0] - 1, whole=True)

    def key(self, layers: Sequence[int] | None = None, region: Region | None = None) -> Tensor:
        """Opens `layers`, by default all that have places, in `region`: left, top, right and bottom, from 0 to 1.

        Keys are [1, unit], and multiplying two opens what both do.
        """
        layers = range(self.branch.top + 1) if layers is None else layers
        for layer in layers:
            self.check_unit(layer)
        return photo_keys.spread(self.shapes, layers, photo_keys.rectangle(region, self.size)).to(self.device)

    def key_of_unit(self, name: str, layer: int, channel: int) -> Tensor:
        """Opens every layer, as far as one unit fired at each place of the memory `name`."""
        self.check_unit(layer, channel)
        fired = self.encoder.split(self.trace(name))[layer][0][0, channel]
        return photo_keys.spread(self.shapes, range(len(self.shapes)), photo_keys.hot_spots(fired))

    def key_of_memory(self, name: str) -> Tensor:
        """Opens the units that fired in the memory `name` (§2.2.3)."""
        return pattern(self.trace(name).units, self.encoder.unit_counts)

    def recall(
        self, name: str, key: Tensor | None = None, refinements: int = REFINEMENTS, decoder: PhotoMemory | None = None
    ) -> Recollection:
        """With no `refinements`, this is §2.1.2's single pass. A `decoder` lends its filters in place of our own."""
        return self.imagine({name: self.key() if key is None else key}, refinements, decoder)

    def imagine(
        self, parts: Mapping[str, Tensor], refinements: int = REFINEMENTS, decoder: PhotoMemory | None = None
    ) -> Recollection:
        """Reconstruct what each key selects of its memory, all as one picture (§5)."""
        decoder = self if decoder is None else decoder
        if decoder.shapes != self.shapes or decoder.encoder.switch_counts != self.encoder.switch_counts:
            raise InputError(f"the decoder's layers are {decoder.shapes}, and the memory's are {self.shapes}")
        if not parts or any(key.shape != (1, sum(self.encoder.unit_counts)) for key in parts.values()):
            raise InputError(f"name at least one memory, with a key of shape (1, {sum(self.encoder.unit_counts)})")
        traces = Trace(*(torch.stack(each, 1) for each in zip(*map(self.trace, parts), strict=True)))
        trace, key = compose(self.encoder, traces, torch.stack(list(parts.values()), 1))
        picture, attention = decoder.reconstruct(trace, key, refinements)
        score = fidelity(self.encoder, trace.units, self.encode(picture).units, key)
        return Recollection(picture[0], attention[0], score.item())

    def reconstruct(self, trace: Trace, key: Tensor, refinements: int) -> tuple[Pixels, Pixels]:
        """A batch of pictures, and of where their keys fell. Refinement follows the lowest layer that is open."""
        check_range("refinements", refinements, 0, 100_000, whole=True)
        keys = [units for units, _ in self.encoder.split(trace._replace(units=key.expand_as(trace.units)))]
        lowest = next((index for index, each in enumerate(keys) if each.any()), 0)
        attention = photo_keys.attention(keys[lowest], self.size)
        if refinements:
            signal = refine(self.branch, lowest, self.encoder.split(trace)[lowest][0], keys[lowest], refinements)
            signal = self.branch.grey + attention * (signal - self.branch.grey)
        else:
            (signal,) = self.encoder.develop(self.encoder.decode(trace, key))
        pixels = self.branch.pixels(signal).clamp(0, 255).permute(0, 2, 3, 1)
        return pixels.round().byte().cpu().numpy(), (255 * attention[:, 0]).round().byte().cpu().numpy()

    def learn(self, examples: Iterable[tuple[AnyPicture, Hashable]], updates: int = 100, seed: int = 0) -> None:
        """Train the encoder further on pictures and their classes. Stored traces stay as they are."""
        check_range("updates", updates, 1, whole=True)
        pairs = [(square(picture, self.size), label) for picture, label in examples]
        numbers: dict[Hashable, int] = {}
        classes = torch.tensor([numbers.setdefault(label, len(numbers)) for _, label in pairs])
        if len(numbers) < 2:
            raise InputError("learning needs examples of at least two classes")
        self.has_own_weights = True
        pictures = self._batch(picture for picture, _ in pairs)
        learn_classes(self.encoder, pictures, classes, updates, torch.Generator().manual_seed(seed))

    def save(self, path: AnyPath) -> None:
        """Write `path`.zip, all or nothing. It holds the encoder's weights too, unless they are the hub's."""
        weights = [each.data for each in self.branch.parameters()] if self.has_own_weights else []
        saved = photo_store.Saved(
            self.design, self.size, self.consolidation, self.entries, weights, self.weights_digest
        )
        photo_store.write(path, saved)

    @classmethod
    def load(cls, path: AnyPath, weights: AnyPath | None = None, device: torch.device | str = "cpu") -> Self:
        """`weights` stands in for the hub's. Any but those that the memory was made with are refused."""
        saved, memory = photo_store.read(path), cls.__new__(cls)
        if (weights or not saved.weights) and not _was_made_with(saved, weights):
            raise InputError(f"{path} was stored with other weights than {weights or 'those of the hub'}")
        with photo_store.PHOTOS.interpreting(path):
            memory._build(saved.design, saved.size, saved.consolidation, device)
            memory.branch.take(saved.weights or pretrained_parameters(saved.design, weights))
        memory.entries, memory.has_own_weights = saved.entries, bool(saved.weights)
        memory.weights_digest = saved.weights_digest
        return memory

    def _entry(self, name: str) -> Entry:
        if name not in self.entries:
            raise unknown("memory", name, self.entries)
        return self.entries[name]

    def _batch(self, pictures: Iterable[AnyPicture]) -> Tensor:
        return torch.from_numpy(np.stack([square(picture, self.size) for picture in pictures])).permute(0, 3, 1, 2)

    def _gists(self, trace: Trace) -> Tensor:
        layers = (units.reshape(*units.shape[:2], -1) for units, _ in self.encoder.split(trace))
        return torch.cat([torch.stack([units.mean(2), units.amax(2)], 1) for units in layers], 2).cpu()

    def _channels(self, layer: int | None) -> slice:
        layer = self.branch.top if layer is None else layer
        self.check_unit(layer)
        start = sum(shape[0] for shape in self.shapes[:layer])
        return slice(start, start + self.shapes[layer][0])

    def _catalogue(self, statistic: int, channels: slice) -> Tensor:
        if not self.entries:
            raise InputError("the memory is empty")
        return photo_store.gists(self.entries.values(), channels)[:, statistic]

    def _best(self, scores: Tensor, top: int) -> list[Match]:
        check_range("top", top, 1, whole=True)
        names, order = list(self.entries), scores.argsort(descending=True, stable=True)[:top]
        return [Match(names[index], scores[index].item()) for index in order.tolist()]


def _free_name(wanted: Name, digest: str, entries: Mapping[str, Entry]) -> str:
    """The first that is unused, or that holds this picture from this file, or from before its folder moved."""

    def is_free(entry: Entry | None) -> bool:
        return entry is None or (entry.digest == digest and (entry.source in (wanted.source, "") or entry.deleted))

    return next(name for name in wanted.alternatives() if is_free(entries.get(name)))


def _was_made_with(saved: photo_store.Saved, weights: AnyPath | None) -> bool:
    if saved.design not in NETWORKS:
        return False
    if saved.weights_digest or not saved.weights:
        return published_digest(saved.design, weights) == saved.weights_digest
    pairs = zip(saved.weights, pretrained_parameters(saved.design, weights), strict=True)
    return all(own.shape == given.shape and torch.allclose(own, given, atol=1e-5) for own, given in pairs)
