"""Which settings can have an effect, so that one that cannot is refused, and never silently ignored."""

from collections.abc import Collection, Iterator
from typing import TYPE_CHECKING

from reconmem.agents.settings.network import TRACE_VARIANTS, AgentSettings
from reconmem.agents.settings.training import PPOSettings
from reconmem.errors import InputError

if TYPE_CHECKING:
    from reconmem.memory.encoders.encoder import Encoder

CONSOLIDATION = ("kept_share", "bits", "distil")
TRACE_BANK = ("reconstructive_capacity", "recalled")
RECONSTRUCTIONS = (*TRACE_BANK, "selection", "writes_back", "imagines", "checks_fidelity", "consolidate_after")
AGENTS_WITH = {  # the settings that only some of the built-in agents have
    **dict.fromkeys(
        (
            *("resemblance", "max_operations", "carries_reads", "keeps_layout"),
            *("without", "eviction", "operation_cost", *TRACE_BANK, *TRACE_VARIANTS, *CONSOLIDATION),
        ),
        ("reconstructive",),
    ),
    **dict.fromkeys(("ntm_rows", "ntm_columns", "ntm_heads", "ntm_controller", "ntm_addressing"), ("ntm", "ntm1")),
    "layers": ("reconstructive", "lstm", "gru", "transformer"),
    "working_capacity": ("reconstructive", "transformer"),
}


def foreign_settings(agent: str | None) -> list[str]:
    """Those of other agents. A custom agent, which has no name, may use any."""
    return [name for name, agents in AGENTS_WITH.items() if agent and agent not in agents]


def check_effects(
    agent: str | None, network: AgentSettings, training: PPOSettings, encoder: Encoder, exempt: Collection[str]
) -> None:
    """A migrated run may hold any values, since they were accepted when it was saved."""
    changed = {
        name
        for settings in (network, training)
        for name, value in vars(settings).items()
        if value != getattr(type(settings), name)
    }
    for names, need in () if network.legacy else _unmet_needs(agent, network, training, encoder):
        for name in sorted(changed.intersection(names).difference(exempt)):
            raise InputError(f"{name} has no effect here: it needs {need}")


def _unmet_needs(
    agent: str | None, network: AgentSettings, training: PPOSettings, encoder: Encoder
) -> Iterator[tuple[tuple[str, ...], str]]:
    for name in foreign_settings(agent):
        yield (name,), f"the agent {' or '.join(AGENTS_WITH[name])}"
    if not network.is_pretrained:
        yield ("encoder_depth", "trace_cache", "weights"), "a pretrained encoder"
    if not network.consolidate_after:
        yield CONSOLIDATION, "consolidate_after"
    if not network.decodes:
        yield ("writes_back", "imagines", "checks_fidelity"), "decodes"
    if "reconstructive" in network.without:
        yield RECONSTRUCTIONS, "the reconstructive read, which is in `without`"
    if {"look", "reconstructive"} <= set(network.without):
        yield TRACE_VARIANTS, "a look or a reconstructive read, and both are in `without`"
    if "working" in network.without:
        yield ("working_capacity", "keeps_layout"), "the working read, which is in `without`"
    if not encoder.layout_shapes:
        yield ("sees_layout", "keeps_layout", "channels"), "a picture or a grid in the observation"
    learned = [len(branch.input_shape) for branch in encoder.branches if branch.learns]
    if 3 not in learned:
        yield ("top_channels",), "a picture or a grid, and the learned encoder"
    if 1 not in learned:
        yield ("vector_features",), "a part of the observation that is not a picture"
    if not learned:
        updates = [name for name in ("pretrain_updates", "encoder_updates") if getattr(training, name)]
        yield tuple(updates), "a learned encoder, which a vector gets only with vector_features"
    if training.trains_encoder and not encoder.trainable:
        yield ("trains_encoder",), "a learned encoder or a features extractor"
    if encoder.is_raw and encoder.trainable:
        yield (
            ("encoder", *TRACE_BANK, *TRACE_VARIANTS),
            "an encoder with a decoder, not a features extractor",
        )
    if encoder.is_raw:
        yield TRACE_BANK, "traces, which a vector leaves only with vector_features"
