"""The settings of an agent's network."""

import dataclasses
from dataclasses import dataclass
from typing import Any, Literal, get_args, get_origin

import tyro

from reconmem.errors import InputError, check_choice, check_flag, check_range
from reconmem.memory.settings import Addressing, Consolidation, Controller, NetworkName

AUTO, LEARNED = "auto", "learned"
NETWORKS = get_args(NetworkName)
MAX_SIZE = 10**9  # far past any machine's memory, and safe from integer overflow
# What the weights of checkpoint formats 1 to 4 need: the layers that they have, and two options of their working read.
# Up to format 5, a large picture is also convolved at full size. Up to format 6, the head is eager for a second read,
# a reconstructive read has no preference for detail, and rounding breaks a pooling's ties. Up to format 7, a text
# is one code. Up to format 8, no count votes for the action that names it. Up to format 9, results and places are
# not levelled, and a key does not seek what is in view.
LEGACY = (
    *("wiring", "follows_reads", "tallies", "full_size", "eager_head", "even_traces", "pooling_ties", "whole_texts"),
    *("silent_counts", "loud_reads"),
)
TRACE_VARIANTS = (
    *("key", "key_layers", "key_density", "selection", "writes_back", "imagines", "checks_fidelity"),
    *("consolidate_after", "decodes"),
)

Read = Literal["look", "working", "reconstructive"]
Channels = Literal["auto", "first", "last"]


@dataclass(frozen=True)
class AgentSettings:
    """The network. In Python, these are `policy_kwargs`."""

    width: int = 64
    """Units in each layer of the controller."""
    layers: int = 1
    """Layers of the controller, or the transformer's blocks. The paper's controller has 2."""
    working_capacity: int | None = None
    """Steps that working memory, or the transformer's cache, holds. By default the longest episode in training."""
    reconstructive_capacity: int = 16
    """Traces that the reconstructive bank holds."""
    recalled: int = 2
    """Traces that one reconstructive read decodes and mixes."""
    resemblance: float = 7.0
    """How strongly an untrained read prefers what resembles the present. Lower it if cues look unlike their answers."""
    max_operations: int | None = None
    """Looks and reads allowed in a step before the output is forced. By default 2, or 1 with no picture."""
    sees_layout: bool = True
    """Show the controller where things are in the present picture, not only its embedding."""
    keeps_layout: bool = False
    """Store where things were in working memory, beside the embedding."""
    keeps_motion: bool = True
    """Store how each picture differs from the last in working memory, beside the embedding."""
    carries_reads: bool = False
    """The controller ticks on each result, as in the paper, and so carries it to later steps. Training is slower."""
    without: tuple[Read, ...] = ()
    """Operations that always return zeros, in training and after it."""
    top_channels: int = 32
    """Features at each place of a picture's top layer, and so in its embedding."""
    vector_features: int | None = None
    """Features in the embedding of the parts that are not pictures. By default they are not encoded, only scaled."""
    channels: Channels = "auto"
    """Which axis of a three-axis Box holds the channels."""
    encoder: str = AUTO
    """For pictures: learned, or a frozen resnet18 or vgg16. By default learned, unless they are photographs."""
    weights: str | None = None
    """A safetensors file for resnet18 or vgg16, in place of the Hugging Face hub's."""
    encoder_depth: int | None = None
    """Use only this many of a frozen encoder's layers."""
    trace_cache: int = 0
    """MiB of a frozen encoder's traces to keep, for an environment whose pictures recur."""
    key: Literal["factorised", "dense", "cached"] = "factorised"
    """The unit key: channel gates times places, an output for each unit, or limited to another memory's pattern."""
    key_layers: tuple[int, ...] = ()
    """Limit the unit key to these layers of the trace, from 0."""
    key_density: float = 1.0
    """Limit the unit key to this share of each layer's units."""
    decodes: bool = True
    """A look or a recall decodes what its key opens, and encodes that again. If not, it only attends to every layer."""
    selection: Literal["content", "activation", "recency", "iterative"] = "content"
    """How a reconstructive read chooses its traces."""
    eviction: Literal["redundant", "fifo", "anchored", "lru", "learned"] = "redundant"
    """Which memory a full bank gives up."""
    persistent: bool = False
    """Keep both banks from one episode to the next."""
    writes_back: bool = False
    """Store each reconstruction in both banks, marked as recalled."""
    imagines: bool = False
    """A reconstructive read also composes a part of each of its traces into one scene."""
    checks_fidelity: bool = False
    """A reconstructive read also says how well its reconstruction matches the trace."""
    consolidate_after: int | None = None
    """Steps after which a trace is consolidated, as the next three settings say."""
    kept_share: float = 0.25
    """Of each layer's units, those that consolidation keeps."""
    bits: int = 4
    """For each unit that consolidation keeps: 2 to 8, or 32."""
    distil: bool = False
    """Consolidation keeps only the first layer, and encodes the others from it again."""
    task_networks: int = 1
    """Task networks that the controller chooses among."""
    feeds_back: bool = False
    """The controller ticks once more on each action that it has taken."""
    ntm_rows: int = 32
    """Rows in the memory of ntm and ntm1."""
    ntm_columns: int = 20
    """Values in each of those rows."""
    ntm_heads: int = 1
    """Read heads of ntm and ntm1, and as many write heads."""
    ntm_controller: Controller = "lstm"
    ntm_addressing: Addressing = "full"
    """By content and then location, or by content alone."""
    legacy: tyro.conf.Suppress[tuple[str, ...]] = ()  # set by a migration alone

    def __post_init__(self) -> None:
        check_range("width", self.width, 1, 10**6, whole=True)
        check_range("layers", self.layers, 1, 100, whole=True)
        if self.max_operations is not None:
            check_range("max_operations", self.max_operations, 1, 100, whole=True)
        for name in ("reconstructive_capacity", "recalled", "ntm_rows", "ntm_columns"):
            check_range(name, getattr(self, name), 1, MAX_SIZE, whole=True)
        check_range("resemblance", self.resemblance, 0.001, 1000)
        check_range("top_channels", self.top_channels, 1, 10**4, whole=True)
        check_range("trace_cache", self.trace_cache, 0, MAX_SIZE, whole=True)
        check_range("key_density", self.key_density, 1e-6, 1)
        for name in ("task_networks", "ntm_heads"):
            check_range(name, getattr(self, name), 1, 1000, whole=True)
        for name in ("working_capacity", "vector_features", "encoder_depth", "consolidate_after"):
            if getattr(self, name) is not None:
                check_range(name, getattr(self, name), 1, MAX_SIZE, whole=True)
        for field in dataclasses.fields(self):
            if field.type is bool:
                check_flag(field.name, getattr(self, field.name))
            elif get_origin(field.type) is Literal:
                check_choice(f"{field.name} setting", getattr(self, field.name), get_args(field.type))
        if not isinstance(self.key_layers, list | tuple):
            raise InputError(f"key_layers must be a list of layers, such as [0, 1], not {self.key_layers!r}")
        if not (isinstance(self.encoder, str) and self.encoder.startswith("[")):  # a blueprint
            check_choice("encoder", self.encoder, [AUTO, LEARNED, *NETWORKS])
        if self.weights is not None and not (isinstance(self.weights, str) and self.encoder in (AUTO, *NETWORKS)):
            raise InputError(f"weights must name a file, and needs the encoder {' or '.join(NETWORKS)}")
        object.__setattr__(self, "key_layers", tuple(self.key_layers))
        object.__setattr__(self, "without", checked_names("without", "operation", self.without, get_args(Read)))
        object.__setattr__(self, "legacy", checked_names("legacy", "legacy option", self.legacy, LEGACY))
        Consolidation(self.kept_share, self.bits, self.distil)

    @property
    def is_legacy(self) -> bool:
        return "wiring" in self.legacy

    @property
    def is_pretrained(self) -> bool:
        return self.encoder not in (AUTO, LEARNED)

    @property
    def varies_traces(self) -> bool:
        return any(getattr(self, name) != getattr(AgentSettings, name) for name in TRACE_VARIANTS)


def checked_names(setting: str, kind: str, names: Any, known: tuple[str, ...]) -> tuple[str, ...]:
    if not isinstance(names, list | tuple):
        raise InputError(f"{setting} must be a list of {kind}s, such as [{known[1]!r}], not {names!r}")
    for name in names:
        check_choice(kind, name, known)
    return tuple(names)
