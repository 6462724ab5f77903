"""Agents with the same encoder and trainer, but no banks."""

from torch import Tensor, cat, nn

from reconmem.agents.models.base import Agent, Chooser, State, Thought, Trajectory
from reconmem.agents.networks.controller import Controller, ControllerState, GruController
from reconmem.agents.settings import AgentSettings
from reconmem.memory.encoders.transitions import Transition, TransitionEncoder


class LstmAgent(Agent):
    """The controller alone, ticking once a step."""

    reads_traces = False
    controller_class = Controller

    def __init__(self, encoder: TransitionEncoder, settings: AgentSettings) -> None:
        super().__init__(encoder, settings)
        self.controller = self.controller_class(settings.width, settings.layers)
        self.outlook_size = self.conclusion_size = 2 * settings.width

    def initial_state(self, batch: int) -> ControllerState:
        return self.controller.initial_state(batch)

    def step(self, seen: Tensor, percept: Transition, state: State, choose: Chooser) -> tuple[Thought, State]:
        y, state = self.controller(seen, state)
        return Thought.immediate(cat([y, seen], 1)), state

    def replay(self, trajectory: Trajectory, state: State) -> Thought:
        if trajectory.heard is not None:
            return super().replay(trajectory, state)
        return Thought.immediate(
            cat([self.controller.run(trajectory.seen, trajectory.starts, state), trajectory.seen], 2)
        )

    def hear(self, output: Tensor, state: State) -> State:
        return self.controller(output, state)[1]


class GruAgent(LstmAgent):
    controller_class = GruController


class MlpAgent(Agent):
    """No memory, beyond the last action and reward that every agent is told."""

    reads_traces = sees_change = False

    def __init__(self, encoder: TransitionEncoder, settings: AgentSettings) -> None:
        super().__init__(encoder, settings)
        self.hidden = nn.Linear(settings.width, settings.width)
        self.outlook_size = self.conclusion_size = 2 * settings.width

    def step(self, seen: Tensor, percept: Transition, state: State, choose: Chooser) -> tuple[Thought, State]:
        return self._react(seen), state

    def replay(self, trajectory: Trajectory, state: State) -> Thought:
        return self._react(trajectory.seen)

    def _react(self, seen: Tensor) -> Thought:
        return Thought.immediate(cat([self.hidden(seen).relu(), seen], -1))
