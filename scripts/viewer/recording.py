"""Play episodes, and keep all that there is to see of each step."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, SupportsFloat

import gymnasium as gym
import numpy as np
import torch
from PIL import Image
from stable_baselines3.common.vec_env import VecEnv
from torch import Tensor
from torch.distributions import Categorical

from reconmem.agents import pictures
from reconmem.agents.evaluation import Scorekeeper, abandon_games, lesioned_operations, seed_unseen_episodes
from reconmem.agents.models.base import OPERATIONS, OUTPUT, Agent, ReadRecord, State, Thought
from reconmem.agents.networks import head
from reconmem.agents.networks.observations import Batch, check_finite
from reconmem.agents.policy import Decision, MemoryPolicy
from reconmem.agents.sentences import recalled_words
from reconmem.agents.training import reports
from reconmem.envs.tasks.base import MemoryTask
from reconmem.envs.tasks.exam import Exam
from reconmem.envs.wrappers.adapters import WHOLE, flatten_observation, leaves

LARGEST_SIDE = 256  # pixels of a kept picture
LONGEST_TEXT = 500
LONGEST_VECTOR = 24  # of a longer one, only the values that are not 0 are shown
LIKELIEST_ACTIONS = 8


@dataclass
class Tick:
    operation: str
    probabilities: list[float] | None  # the head's, over OPERATIONS; None if it had no choice
    weights: list[list[float]] | None = None  # [head, memory], over the step's list for that bank
    source: int | None = None  # the step whose observation the key was laid over
    panels: list[Image.Image] | None = None  # that picture, the key over it, the reconstruction
    words: list[tuple[str, float]] | None = None  # that step's sentence as it was recalled, with each word's strength


@dataclass
class Step:
    picture: Image.Image | None
    text: str
    phase: str
    banks: dict[str, list[int]]  # the steps that each bank remembers, oldest first
    ticks: list[Tick] = field(default_factory=list)
    choices: list[tuple[str, float]] = field(default_factory=list)  # the likeliest actions, with their probabilities
    spread: str = ""  # of a continuous action
    value: float = 0.0
    action: str = ""
    reward: float = 0.0


@dataclass
class Episode:
    steps: list[Step] = field(default_factory=list)
    outcome: str = ""


class Witness(gym.Wrapper[Any, Any, Any, Any]):
    """Keeps what the agent's wrappers throw away: the words as text, and the environment's own rewards."""

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        self.last_observation, self.last_info = self.env.reset(seed=seed, options=options)
        return self.last_observation, self.last_info

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        self.last_observation, self.last_reward, terminated, truncated, self.last_info = self.env.step(action)
        return self.last_observation, self.last_reward, terminated, truncated, self.last_info

    def caption(self) -> str:
        task = self._task("observation_space")
        if isinstance(task, MemoryTask) and (words := task.caption(self.last_observation)):
            return words
        parts = ((name, _summary(part)) for name, part in leaves(self.last_observation))
        return "; ".join(text if name == WHOLE else f"{name}: {text}" for name, text in parts if text)[:LONGEST_TEXT]

    def words(self) -> list[str]:
        return [word for _, part in leaves(self.last_observation) if isinstance(part, str) for word in part.split()]

    def name_action(self, action: Any) -> str:
        task = self._task("action_space")
        return task.action_names[action] if task else _as_text(action)

    def _task(self, space: str) -> MemoryTask | Exam | None:
        """One of ours, unless a wrapper has changed that space."""
        task = self.unwrapped
        return task if isinstance(task, MemoryTask | Exam) and getattr(self, space) is getattr(task, space) else None


def record(
    policy: MemoryPolicy,
    env: VecEnv,
    witness: Witness,
    episodes: int,
    max_steps: int,
    seed: int,
    lesions: Iterable[str] = (),
    deterministic: bool = True,
) -> list[Episode]:
    """`env` is a single environment, with `witness` inside it."""
    generator, recorded = seed_unseen_episodes(env, seed), []
    with policy.agent.lesioned(lesioned_operations(lesions)):
        for _ in range(episodes):
            recorded.append(_play(policy, env, witness, max_steps, deterministic, generator))
    return recorded


def _play(
    policy: MemoryPolicy, env: VecEnv, witness: Witness, max_steps: int, deterministic: bool, generator: torch.Generator
) -> Episode:
    steps: list[Step] = []
    seen: list[Batch] = []
    vocabulary: dict[str, None] = {}  # the episode's words so far
    abandon_games(env)
    observation, rewards, state = env.reset(), np.zeros(1), policy.initial_state(1)
    keeper, elapsed = Scorekeeper(env, 1, max_steps), np.zeros(1, int)
    while not keeper.games:
        time = len(steps)
        seen.append(flatten_observation(observation))
        check_finite(seen[-1], f"step {time}")
        vocabulary |= dict.fromkeys(witness.words())
        phase = str(witness.last_info.get("phase", ""))[:LONGEST_TEXT]
        step = Step(
            _picture(policy, witness, seen[-1]), witness.caption(), phase, _banks(policy.agent, state.agent, time)
        )
        reads: reports.TimedReads = []
        with reports.recording_reads(policy.agent, time, reads):
            situation = policy.perceive(seen[-1], elapsed, rewards, state)
            actions, decision, state = policy.act(situation, state, deterministic, generator)
        step.ticks = _ticks(policy, decision.thought, [read for _, read in reads], seen, list(vocabulary))
        _describe_decision(step, decision, policy, witness)
        observation, rewards, dones, infos = env.step(actions)
        keeper.note(rewards, dones, infos)
        elapsed = np.where(dones, 0, elapsed + 1)
        step.action, step.reward = witness.name_action(actions[0]), float(witness.last_reward)
        steps.append(step)
    (game,) = keeper.games
    success = game.info.get("is_success")
    ending = "ended" if success is None else "success" if success else "failure"
    ending = f"cut short after {max_steps:,} steps" if game.is_cut_short else ending
    return Episode(steps, f"{ending}, return {game.total:.3g}")


def _describe_decision(step: Step, decision: Decision, policy: MemoryPolicy, witness: Witness) -> None:
    step.value, distribution = decision.value.item(), policy.actions.distribution(decision.distribution[0])
    if not isinstance(distribution, Categorical):  # in the environment's units
        mean, deviation = distribution.mean, distribution.stddev.detach()
        low, high = map(_as_text, policy.actions.to_env(torch.stack([mean - deviation, mean + deviation])))
        step.spread = f"Within a deviation: from {low} to {high}"[:LONGEST_TEXT]
    elif distribution.probs.dim() == 1:
        shares, actions = (each[:LIKELIEST_ACTIONS] for each in distribution.probs.sort(descending=True, stable=True))
        names = map(witness.name_action, policy.actions.to_env(actions.unsqueeze(1)))
        step.choices = list(zip(names, shares.tolist(), strict=True))
    else:  # independent choices, each with its likeliest value
        shares, actions = distribution.probs.max(1)
        values = policy.actions.to_env(actions.unsqueeze(0)).ravel()[:LONGEST_VECTOR]
        step.choices = [(f"part {part}: {value}", shares[part].item()) for part, value in enumerate(values)]


def _picture(policy: MemoryPolicy, witness: Witness, observation: Batch) -> Image.Image | None:
    if witness.render_mode == "rgb_array":
        return _as_image(witness.render())
    return _as_image(pictures.scene(policy, observation)) if policy.reader.spatial else None


def _banks(agent: Agent, state: State, time: int) -> dict[str, list[int]]:
    return {name: sorted((time - ages[ages > 0]).tolist()) for name, ages in agent.ages(state).items()}


def _ticks(
    policy: MemoryPolicy, thought: Thought, reads: list[ReadRecord], seen: list[Batch], vocabulary: list[str]
) -> list[Tick]:
    decided, ticks = head.decided(thought.operations[0]), []
    for operation, logits in zip(thought.operations[0, decided], thought.operation_logits[0, decided], strict=True):
        ticks.append(Tick(OPERATIONS[operation], logits.softmax(0).tolist()))
        if reads and reads[0].operation == operation:  # a lesioned operation leaves no record
            _describe_read(ticks[-1], reads.pop(0), policy, seen, vocabulary)
    is_forced = not ticks or ticks[-1].operation != OPERATIONS[OUTPUT]
    return ticks + [Tick(OPERATIONS[OUTPUT], None)] * is_forced


def _describe_read(
    tick: Tick, read: ReadRecord, policy: MemoryPolicy, seen: list[Batch], vocabulary: list[str]
) -> None:
    if read.weights is not None and read.ages is not None:
        oldest_first = read.ages[0].argsort(descending=True)[: read.ages[0].count_nonzero()]
        tick.weights = read.weights[0][:, oldest_first].double().round(decimals=4).tolist()
    (age,) = read.best_ages()
    if read.code is None or age is None:
        return
    if policy.reader.sentences:
        tick.source = len(seen) - 1 - age
        tick.words = recalled_words(policy, seen[tick.source], read.code[0], vocabulary)
    if policy.reader.spatial:
        tick.source = len(seen) - 1 - age
        tick.panels = [_as_image(panel) for panel in pictures.panels(policy, seen[tick.source], read.code[0])]


def _as_image(pixels: Any) -> Image.Image:
    """From a rendered frame, or from a tensor [3, row, column] in [0, 1]."""
    if isinstance(pixels, Tensor):
        pixels = (255 * pixels).round().permute(1, 2, 0).cpu().numpy()
    image = Image.fromarray(np.asarray(pixels, np.uint8)).convert("RGB")
    image.thumbnail((LARGEST_SIDE, LARGEST_SIDE))
    return image


def _as_text(value: Any) -> str:
    return value if isinstance(value, str) else " ".join(f"{each:.4g}" for each in np.ravel(value).astype(float))


def _summary(part: Any) -> str:
    """Nothing, for a picture."""
    if np.size(part) <= LONGEST_VECTOR:
        return _as_text(part)
    if np.ndim(part) > 1:
        return ""
    return " ".join(f"[{index}]={float(part[index]):.4g}" for index in np.flatnonzero(part)[:LONGEST_TEXT]) or "all 0"
