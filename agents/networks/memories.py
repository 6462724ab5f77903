"""The two memories that an agent's settings ask for."""

from reconmem.agents.settings import AgentSettings
from reconmem.memory.banks.embeddings import EmbeddingMemory
from reconmem.memory.banks.reconstructive import Mechanisms
from reconmem.memory.banks.transitions import TransitionMemory
from reconmem.memory.banks.working import WorkingMemory
from reconmem.memory.encoders.transitions import TransitionEncoder
from reconmem.memory.settings import Consolidation


def trace_mechanisms(settings: AgentSettings) -> Mechanisms:
    switches = settings.writes_back, settings.imagines, settings.checks_fidelity
    consolidation = settings.consolidate_after, Consolidation(settings.kept_share, settings.bits, settings.distil)
    prefers_detail = "even_traces" not in settings.legacy
    return Mechanisms(settings.selection, settings.eviction, *switches, *consolidation, prefers_detail)


def build_working_memory(
    context: int, encoder: TransitionEncoder, motion_size: int, settings: AgentSettings
) -> WorkingMemory:
    extra_size, capacity = encoder.layout_size * settings.keeps_layout + motion_size, settings.working_capacity
    if not settings.is_legacy:
        return TransitionMemory(
            context, encoder, extra_size, capacity, settings.resemblance, settings.eviction, settings.writes_back
        )
    assert capacity is not None
    options = (option in settings.legacy for option in ("follows_reads", "tallies"))
    return EmbeddingMemory(
        context, encoder.embedding_size, extra_size, capacity, settings.eviction, settings.writes_back, *options
    )
