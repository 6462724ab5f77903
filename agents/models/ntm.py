"""Neural Turing Machines as agents, with the same encoder and trainer as the others."""

from torch import Tensor, cat

from reconmem.agents.models.base import Agent, Chooser, State, Thought
from reconmem.agents.settings import AgentSettings
from reconmem.memory.encoders.encoder import Encoder, Percept
from reconmem.memory.ntm.machine import NTM, NTM1_SMOOTHING, NTMState


class NtmAgent(Agent):
    """It learns what to write, so it learns to remember only as far back as the gradient window reaches."""

    reads_traces = False
    smoothing = 0.0

    def __init__(self, encoder: Encoder, settings: AgentSettings) -> None:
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

    def step(self, seen: Tensor, percept: Percept, state: State, choose: Chooser) -> tuple[Thought, State]:
        y, state = self.machine.step(seen, state)
        return Thought.immediate(cat([y, state.reads, seen], 1)), state

    def hear(self, output: Tensor, state: State) -> State:
        return self.machine.advance(output, state)


class Ntm1Agent(NtmAgent):
    smoothing = NTM1_SMOOTHING
