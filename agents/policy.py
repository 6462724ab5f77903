"""An agent between an observation space and an action space, with its task network and critic."""

from typing import Any, NamedTuple

import numpy as np
import torch
from gymnasium import spaces
from numpy.typing import ArrayLike, NDArray
from torch import Tensor, nn
from torch.compiler import is_exporting
from torch.distributions import Distribution

from reconmem.agents.models.base import Agent, Chooser, State, Thought, Trajectory
from reconmem.agents.networks import head
from reconmem.agents.networks.actions import actions_for
from reconmem.agents.networks.critic import Critic
from reconmem.agents.networks.encoders import build_encoder
from reconmem.agents.networks.extractor import Extractor, ExtractorReader
from reconmem.agents.networks.observations import Batch, ObservationReader
from reconmem.agents.networks.task_network import TaskNetwork, TaskNetworks, shallow_network
from reconmem.agents.settings import AgentSettings
from reconmem.agents.trees import tree_leaves, tree_map
from reconmem.envs.wrappers.adapters import flatten_observation
from reconmem.envs.wrappers.masks import ACTION_MASK
from reconmem.errors import InputError
from reconmem.memory.banks.reconstructive import Recalled
from reconmem.memory.encoders.encoder import Percept, Traced
from reconmem.memory.encoders.layers import high_gain_linear
from reconmem.memory.encoders.transitions import FADING, Transition
from reconmem.muon import MuonAdam


class PolicyState(NamedTuple):
    """All that is remembered from one step to the next."""

    agent: State
    embedding: Tensor  # [batch, feature], of the last observation
    recent: Tensor  # [batch, feature], that and the earlier ones, fading
    action: Tensor  # [batch, action feature], the last one
    elapsed: Tensor  # [batch], steps taken in the episode


class Situation(NamedTuple):
    """All that a policy is given on one step."""

    percept: Transition
    allowed: Tensor  # [batch, choice], the action mask
    elapsed: Tensor  # [batch], steps since the episode began; an agent is only reset by it, and never shown it


class Decision(NamedTuple):
    """Each has the leading axis [batch], or [time, batch] in a replay."""

    thought: Thought
    distribution: Tensor  # the parameters of the action's distribution
    value: Tensor


class Assessment(NamedTuple):
    """A step in full. For one observation, only the state has a batch axis."""

    action: NDArray[Any]
    state: PolicyState
    distribution: Distribution  # of the action
    value: NDArray[np.float32]  # the discounted return that the critic expects
    operations: Any  # the names of those that ran, in order


class MemoryPolicy(nn.Module):
    optimizer: MuonAdam  # set by the trainer, under the name that Stable-Baselines3's callbacks expect

    def __init__(
        self,
        agent_class: type[Agent],
        observation_space: spaces.Space[Any],
        action_space: spaces.Space[Any],
        settings: AgentSettings,
        extractor: Extractor | None = None,
    ) -> None:
        super().__init__()
        self.reader = (
            ExtractorReader(observation_space, extractor)
            if extractor
            else ObservationReader(observation_space, settings.channels, by_shape=settings.is_legacy)
        )
        self.actions = actions_for(action_space, joint=not settings.is_legacy)
        self.reader.check_mask(action_space)
        self.agent = agent_class(build_encoder(self.reader, settings, self.actions), settings)
        if settings.feeds_back and agent_class.hear is Agent.hear:
            raise InputError(f"feeds_back needs an agent that can hear its output, which {agent_class.__name__} cannot")
        if settings.persistent and agent_class.banks is Agent.banks:
            raise InputError(f"persistent needs an agent with banks, which {agent_class.__name__} lacks")
        hidden, count = 2 * settings.width, settings.task_networks
        facts = self.agent.facts_by_action + len(self.agent.encoder.aligned)
        self.output_sizes = [self.actions.size, self.actions.reaches * facts]  # the distribution, and each fact's votes
        sizes = self.agent.conclusion_size, hidden, sum(self.output_sizes)
        kind = shallow_network if settings.is_legacy else TaskNetwork
        self.task_network = TaskNetworks(count, *sizes, kind) if count > 1 else kind(*sizes)
        self.critic = Critic(self.agent.outlook_size, hidden)
        self.feedback = high_gain_linear(self.actions.size, settings.width) if settings.feeds_back else None

    @property
    def device(self) -> torch.device:
        return self.agent.sight.weight.device

    def initial_state(self, batch: int) -> PolicyState:
        features = self.agent.encoder.embedding_size
        elapsed = torch.zeros(batch, dtype=torch.long, device=self.device)
        embedding, recent, action = (
            torch.zeros(batch, size, device=self.device) for size in (features, features, self.actions.size)
        )
        return PolicyState(self.agent.initial_state(batch), embedding, recent, action, elapsed)

    @torch.inference_mode()
    def perceive(self, batch: Batch, elapsed: NDArray[np.int64], reward: ArrayLike, state: PolicyState) -> Situation:
        """`reward` [batch] is what the last action was paid, or NaN where that is not told."""
        encoder, device, percept = self.agent.encoder, self.device, self._encode(batch)
        steps, paid = (
            torch.asarray(elapsed, device=device, copy=True),
            torch.asarray(reward, dtype=torch.float32, device=device, copy=True),
        )
        transition = encoder.transition(percept, state.embedding, state.recent, state.action, paid, first=steps == 0)
        return Situation(transition, self.reader.allowed_actions(batch).to(device), steps)

    def perceive_again(self, batch: Batch, situations: Situation, traced: Traced) -> Situation:
        """`situations` [time, batch], with their observations [time × batch] encoded by today's filters."""
        old = situations.percept
        trace, embedding, layout = tree_map(
            lambda part: part.unflatten(0, old.first.shape[:2]), self._encode(batch, traced)
        )
        before = torch.cat([old.before[:1], embedding[:-1]]) * (1 - old.first)
        trace = tree_map(Tensor.detach, trace)
        return situations._replace(percept=old._replace(trace=trace, embedding=embedding, layout=layout, before=before))

    def _encode(self, batch: Batch, traced: Traced = "all") -> Percept:
        return self.agent.encoder(
            [tensor.to(self.device) for tensor in self.reader.inputs(batch)],
            traced if self.agent.reads_traces else "none",
        )

    @torch.inference_mode()
    def decide(self, situation: Situation, state: PolicyState, choose: Chooser) -> tuple[Decision, PolicyState]:
        """One step. It may change `state` in place."""
        percept, elapsed = situation.percept, situation.elapsed
        own = state.agent if is_exporting() else self.agent.restart(state.agent, elapsed == 0)
        thought, own = self.agent.step(self.agent.see(percept), percept, own, choose)
        recent = percept.embedding + FADING * percept.recent
        return self._conclude(thought, situation), PolicyState(
            own, percept.embedding, recent, state.action, elapsed + 1
        )

    @torch.inference_mode()
    def feed_back(self, actions: Tensor, state: PolicyState) -> PolicyState:
        """End a step, once its actions are known."""
        heard = self._heard(actions)
        own = state.agent if heard is None else self.agent.hear(heard, state.agent)
        return state._replace(agent=own, action=self.actions.features(actions))

    def replay(
        self,
        situations: Situation,
        state: State,
        operations: Tensor,
        slots: Tensor | None,
        actions: Tensor,
        recalled: Recalled | None = None,
    ) -> Decision:
        """Decide again on steps [time, batch, ...] that were taken, now with a gradient. This uses up `state`."""
        percept, starts = situations.percept, situations.elapsed == 0
        heard = self._heard(actions)
        trajectory = Trajectory(self.agent.see(percept), percept, starts, operations, slots, heard, recalled)
        return self._conclude(self.agent.replay(trajectory, state), situations)

    def _heard(self, actions: Tensor) -> Tensor | None:
        return None if self.feedback is None else self.feedback(self.actions.features(actions))

    def _conclude(self, thought: Thought, situation: Situation) -> Decision:
        outputs, votes = self.task_network(thought.conclusion).split(self.output_sizes, -1)
        if votes.shape[-1]:  # one weight serves every action, so a rule learned for one holds for all
            seen = self.agent.encoder.by_action(situation.percept.embedding)
            facts = seen if thought.facts is None else torch.cat([thought.facts, seen], -2)
            outputs = outputs + self.actions.count_votes(votes.unflatten(-1, (self.actions.reaches, -1)), facts)
        distribution = self.actions.parametrise(outputs, situation.allowed)
        return Decision(thought, distribution, self.critic(thought.outlook, situation.elapsed))

    @torch.inference_mode()
    def act(
        self, situation: Situation, state: PolicyState, deterministic: bool, generator: torch.Generator | None = None
    ) -> tuple[NDArray[Any], Decision, PolicyState]:
        """One step, as in use. It may change `state` in place."""
        decision, state = self.decide(situation, state, head.likeliest if deterministic else head.sampled(generator))
        distribution = decision.distribution
        actions = self.actions.mode(distribution) if deterministic else self.actions.sample(distribution, generator)
        return self.actions.to_env(actions), decision, self.feed_back(actions, state)

    def predict(
        self,
        observation: Any,
        state: PolicyState | None = None,
        episode_start: Any = None,
        deterministic: bool = False,
        reward: ArrayLike | None = None,
    ) -> tuple[NDArray[Any], PolicyState]:
        """Stable-Baselines3's `predict`, for one observation or a batch. The caller's `state` is left as it was."""
        actions, _, state, rows = self._step(observation, state, episode_start, deterministic, reward)
        return actions[rows], state

    def assess(
        self,
        observation: Any,
        state: PolicyState | None,
        episode_start: Any,
        deterministic: bool,
        reward: ArrayLike | None,
    ) -> Assessment:
        actions, (thought, parameters, values), state, rows = self._step(
            observation, state, episode_start, deterministic, reward
        )
        with torch.no_grad():
            distribution = self.actions.distribution(parameters[rows].clone())
        return Assessment(
            actions[rows], state, distribution, values[rows].cpu().numpy(), head.names(thought.operations)[rows]
        )

    def _step(
        self,
        observation: Any,
        state: PolicyState | None,
        episode_start: Any,
        deterministic: bool,
        reward: ArrayLike | None,
    ) -> tuple[NDArray[Any], Decision, PolicyState, int | slice]:
        """Also returns the index that leaves a batch axis only if the observation had one."""
        batch, is_single = self._as_batch(observation)
        rows = len(next(iter(batch.values())))
        starts = np.zeros(rows, bool) if episode_start is None else np.asarray(episode_start, bool).reshape(-1)
        paid = np.full(rows, np.nan) if reward is None else np.asarray(reward, float).reshape(-1)
        if reward is not None and not np.isfinite(paid).all():
            raise InputError("the reward is not finite")
        sizes = [
            ("episode_start", len(starts)),
            ("reward", len(paid)),
            *(("state", len(part)) for part in tree_leaves(state)),
        ]
        for name, size in sizes:
            if size != rows:
                raise InputError(f"{name} is for {size} environments, but the observation is for {rows}")
        elapsed = np.zeros(rows, np.int64) if state is None else state.elapsed.cpu().numpy().clip(min=1) * ~starts
        state = self.initial_state(rows) if state is None else tree_map(torch.clone, state)
        state = state._replace(agent=self.agent.resized(state.agent))
        return *self.act(self.perceive(batch, elapsed, paid, state), state, deterministic), 0 if is_single else np.s_[:]

    def _as_batch(self, observation: Any) -> tuple[Batch, bool]:
        given = flatten_observation(observation, self.reader.space)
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
