"""An agent between an observation space and an action space, with its task network and critic."""

from typing import Any, NamedTuple

import numpy as np
import torch
from gymnasium import spaces
from numpy.typing import NDArray
from torch import Tensor, nn

from reconmem.agents.models.base import Agent, Chooser, Course, State, Thought
from reconmem.agents.models.reconstructive import ReconstructiveAgent
from reconmem.agents.networks import head
from reconmem.agents.networks.actions import actions_for
from reconmem.agents.networks.critic import Critic
from reconmem.agents.networks.encoders import build_encoder
from reconmem.agents.networks.observations import Batch, ObservationReader
from reconmem.agents.networks.task_network import TaskNetworks, task_network
from reconmem.agents.settings import AgentSettings
from reconmem.agents.trees import tree_leaves, tree_map
from reconmem.envs.wrappers.adapters import flatten_observation
from reconmem.envs.wrappers.masks import ACTION_MASK
from reconmem.errors import InputError
from reconmem.memory.encoders.encoder import Percept
from reconmem.memory.encoders.layers import lively_linear


class Situation(NamedTuple):
    """All that a policy is given on one step."""

    percept: Percept
    allowed: Tensor  # [batch, choice], the action mask
    elapsed: Tensor  # [batch], steps since the episode began; an agent is only reset by it, and never shown it


class Decision(NamedTuple):
    """Each has the leading axis [batch], or [time, batch] in a replay."""

    thought: Thought
    distribution: Tensor  # the parameters of the action's distribution
    value: Tensor


class MemoryPolicy(nn.Module):
    optimizer: torch.optim.Adam  # set by the trainer, under the name that Stable-Baselines3's callbacks expect

    def __init__(
        self,
        agent_class: type[Agent],
        observation_space: spaces.Space[Any],
        action_space: spaces.Space[Any],
        settings: AgentSettings,
    ) -> None:
        super().__init__()
        self.reader = ObservationReader(observation_space, settings.channels)
        self.actions = actions_for(action_space)
        self.reader.check_mask(action_space)
        self.agent = agent_class(build_encoder(self.reader, settings), settings)
        if settings.feeds_back and agent_class.hear is Agent.hear:
            raise InputError(f"feeds_back needs an agent that can hear its output, which {agent_class.__name__} cannot")
        if settings.persistent and not isinstance(self.agent, ReconstructiveAgent):
            raise InputError(f"persistent needs an agent with banks, which {agent_class.__name__} lacks")
        hidden = 2 * settings.width
        sizes, count = (self.agent.conclusion_size, hidden, self.actions.size), settings.task_networks
        self.task_network = TaskNetworks(count, *sizes) if count > 1 else task_network(*sizes)
        self.critic = Critic(self.agent.outlook_size, hidden)
        self.feedback = lively_linear(self.actions.size, settings.width) if settings.feeds_back else None

    @property
    def device(self) -> torch.device:
        return self.agent.sight.weight.device

    @torch.no_grad()
    def perceive(self, batch: Batch, elapsed: NDArray[np.int64]) -> Situation:
        percept = self.agent.encoder([tensor.to(self.device) for tensor in self.reader.inputs(batch)])
        if not self.agent.reads_traces:
            percept = percept._replace(trace=tree_map(lambda part: part.new_zeros(len(part), 0), percept.trace))
        allowed = self.reader.allowed_actions(batch).to(self.device)
        return Situation(percept, allowed, torch.tensor(elapsed, device=self.device))

    @torch.no_grad()
    def decide(self, situation: Situation, state: State, choose: Chooser) -> tuple[Decision, State]:
        """One step. It may change `state` in place."""
        state = self.agent.restart(state, situation.elapsed == 0)
        thought, state = self.agent.step(self.agent.see(situation.percept), situation.percept, state, choose)
        return self._conclude(thought, situation), state

    def feed_back(self, actions: Tensor, state: State) -> State:
        """End a step, once its actions are known."""
        heard = self._heard(actions)
        return state if heard is None else self.agent.hear(heard, state)

    def replay(self, situations: Situation, state: State, operations: Tensor, actions: Tensor) -> Decision:
        """Decide again on steps [time, batch, ...] that were taken, now with a gradient. This uses up `state`."""
        percept = situations.percept
        course = Course(self.agent.see(percept), percept, situations.elapsed == 0, operations, self._heard(actions))
        return self._conclude(self.agent.replay(course, state), situations)

    def _heard(self, actions: Tensor) -> Tensor | None:
        return None if self.feedback is None else self.feedback(self.actions.features(actions))

    def _conclude(self, thought: Thought, situation: Situation) -> Decision:
        distribution = self.actions.parametrise(self.task_network(thought.conclusion), situation.allowed)
        return Decision(thought, distribution, self.critic(thought.outlook, situation.elapsed))

    @torch.no_grad()
    def act(
        self,
        situation: Situation,
        state: State,
        deterministic: bool,
        generator: torch.Generator | None = None,
    ) -> tuple[NDArray[Any], Thought, State]:
        """One step with the head free, as in use. It may change `state` in place."""
        decision, state = self.decide(situation, state, head.likeliest if deterministic else head.sampled(generator))
        distribution = decision.distribution
        actions = self.actions.mode(distribution) if deterministic else self.actions.sample(distribution, generator)
        return self.actions.to_env(actions), decision.thought, self.feed_back(actions, state)

    def predict(
        self, observation: Any, state: State | None = None, episode_start: Any = None, deterministic: bool = False
    ) -> tuple[NDArray[Any], State]:
        """Stable-Baselines3's `predict`, for one observation or a batch. The caller's `state` is left as it was."""
        batch, is_single = self._as_batch(observation)
        rows = len(next(iter(batch.values())))
        starts = np.zeros(rows, bool) if episode_start is None else np.asarray(episode_start, bool).reshape(-1)
        state = self.agent.initial_state(rows) if state is None else tree_map(torch.clone, state)
        sizes = [("episode_start", len(starts))] + [("state", len(tensor)) for tensor in tree_leaves(state)]
        for name, size in sizes:
            if size != rows:
                raise InputError(f"{name} is for {size} environments, but the observation is for {rows}")
        actions, _, state = self.act(self.perceive(batch, np.where(starts, 0, 1)), state, deterministic)
        return actions[0] if is_single else actions, state

    def _as_batch(self, observation: Any) -> tuple[Batch, bool]:
        given = flatten_observation(observation)
        batch, leading = {}, set()
        for part in self.reader.parts:
            if part.name not in given:
                raise InputError(f"the observation has no {part.name!r}: make the environment with reconmem.make_env")
            values = np.asarray(given[part.name])
            if part.raw_shape not in (values.shape, values.shape[1:]):
                raise InputError(f"{part.name!r} has shape {values.shape}, not {part.raw_shape} or a batch of those")
            if not np.isfinite(values).all():
                raise InputError(f"{part.name!r} is not finite")
            leading.add(values.shape[: values.ndim - len(part.raw_shape)])
            batch[part.name] = values.reshape(-1, *part.raw_shape)
        if len(leading) > 1:
            raise InputError("the parts of the observation have different batch sizes")
        if ACTION_MASK in given:  # obeyed even by an agent that trained without one
            batch.setdefault(ACTION_MASK, given[ACTION_MASK])
        return batch, leading == {()}
