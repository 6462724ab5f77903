"""Neural Turing Machines as agents, with the same encoder and trainer as the others."""

from torch import Tensor, cat

from reconmem.agents.models.base import Agent, Chooser, State, Thought
from reconmem.agents.settings import AgentSettings
from reconmem.agents.trees import tree_bytes
from reconmem.memory.encoders.transitions import Transition, TransitionEncoder
from reconmem.memory.ntm.machine import NTM, NTM1_SMOOTHING, NTMState


class NtmAgent(Agent):
    """It learns what to write, so it learns to remember only as far back as the gradient window reaches."""

    reads_traces = False
    sized_by = "ntm_rows or ntm_columns"
    smoothing = 0.0

    def __init__(self, encoder: TransitionEncoder, settings: AgentSettings) -> None:
        super().__init__(encoder, settings)
        self.machine = NTM(
            *(settings.width,) * 3,
            rows=settings.ntm_rows,
            columns=settings.ntm_columns,
            read_heads=settings.ntm_heads,
            write_heads=settings.ntm_heads,
            controller=settings.ntm_controller,
            addressing=settings.ntm_addressing,
            smoothing=self.smoothing,
        )
        self.outlook_size = self.conclusion_size = 2 * settings.width + settings.ntm_heads * settings.ntm_columns

    def initial_state(self, batch: int) -> NTMState:
        return self.machine.initial_state(batch)

    def bytes_per_replayed_step(self, state: State) -> int:
        return 4 * tree_bytes(state)

    def step(self, seen: Tensor, percept: Transition, state: State, choose: Chooser) -> tuple[Thought, State]:
        y, state = self.machine.step(seen, state)
        return Thought.immediate(cat([y, state.reads, seen], 1)), state

    def hear(self, output: Tensor, state: State) -> State:
        return self.machine.advance(output, state)


class Ntm1Agent(NtmAgent):
    smoothing = NTM1_SMOOTHING
