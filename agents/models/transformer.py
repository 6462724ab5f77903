"""A baseline that attends over its episode (Transformer-XL, Dai et al. 2019)."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from reconmem.agents.models.base import Agent, Chooser, Thought, Trajectory
from reconmem.agents.settings import AgentSettings
from reconmem.memory.banks.addressing import AGE_GAIN, UNREADABLE
from reconmem.memory.banks.bank import Bank
from reconmem.memory.banks.eviction import OldestButFirst
from reconmem.memory.encoders.layers import high_gain_linear
from reconmem.memory.encoders.transitions import Transition, TransitionEncoder

HEADS, FEWEST_SLOTS, MOST_SLOTS = 4, 8, 1024
Caches = tuple[Bank, ...]  # each layer's inputs on earlier steps


class Block(nn.Module):
    """Causal attention with a learned score for each head and age, then a feed-forward layer.

    The projections of keys and values are folded into those of queries and results. So a cached step is never
    projected, and still trains them.
    """

    def __init__(self, width: int, most_slots: int) -> None:
        super().__init__()
        self.norm, self.query = nn.LayerNorm(width, elementwise_affine=False), nn.Linear(width, HEADS * width)
        self.result = high_gain_linear(HEADS * width, width, bias=False)
        self.feed = nn.Sequential(
            nn.LayerNorm(width), high_gain_linear(width, 2 * width), nn.ReLU(), nn.Linear(2 * width, width)
        )
        log_ages, recency = torch.arange(1, most_slots + 1).log(), torch.linspace(0, 1.5, HEADS)
        self.age_scores = nn.Parameter(-log_ages.outer(recency) / AGE_GAIN)  # [age, head]; the last serves all older

    def forward(self, x: Tensor, normed: Tensor, cache: Bank) -> Tensor:
        """x and its `normed` form are [time, batch, width]. The cache has a row of ages for each of those steps."""
        (time, batch, width), memories = x.shape, cache.embeddings
        ages = cache.ages.unflatten(0, (time, batch)).transpose(0, 1)  # [batch, time, slot]
        table = F.pad(AGE_GAIN * self.age_scores.T, (1, 0), value=UNREADABLE)
        by_age = table.index_select(1, ages.clamp(max=len(self.age_scores)).flatten()).unflatten(1, ages.shape)
        queries = self.query(normed).unflatten(2, (HEADS, width)).permute(1, 2, 0, 3).flatten(1, 2)
        scores = by_age.transpose(0, 1).flatten(1, 2).baddbmm(queries, memories.mT, alpha=width**-0.5)
        means = (scores.softmax(2) @ memories).unflatten(1, (HEADS, time)) * ages.amax(2).sign()[:, None, :, None]
        x = x + self.result(means.permute(2, 0, 1, 3).flatten(2))
        return x + self.feed(x)


class TransformerAgent(Agent):
    """Its cache grows to hold the longest episode in training. Past that, it keeps the first step and the latest."""

    reads_traces = False
    sized_by = "working_capacity"

    def __init__(self, encoder: TransitionEncoder, settings: AgentSettings) -> None:
        super().__init__(encoder, settings)
        self.width, self.most_slots = settings.width, settings.working_capacity or MOST_SLOTS
        self.slots = settings.working_capacity or FEWEST_SLOTS
        self.blocks = [Block(self.width, self.most_slots) for _ in range(settings.layers)]
        self.block, self.eviction = nn.ModuleList(self.blocks), OldestButFirst()
        self.outlook_size = self.conclusion_size = 2 * self.width

    def get_extra_state(self) -> Tensor:
        return torch.tensor(self.slots)

    def set_extra_state(self, slots: Tensor) -> None:
        self.slots = min(max(int(slots), 1), self.most_slots)

    def initial_state(self, batch: int) -> Caches:
        return tuple(Bank.empty(batch, self.slots, self.width, self.sight.weight.device) for _ in self.blocks)

    def reset(self, state: Caches, rows: Tensor) -> Caches:
        for cache in state:
            cache.forget(rows)
        return state

    def make_room(self, episode_length: int) -> None:
        self.slots = min(max(8 * math.ceil(episode_length / 8), self.slots), self.most_slots)

    def resized(self, state: Caches) -> Caches:
        return state if state[0].ages.shape[1] == self.slots else tuple(cache.widened(self.slots) for cache in state)

    def bytes_per_replayed_step(self, state: Caches) -> int:
        return 2 * HEADS * sum(cache.ages.nbytes for cache in state)

    def step(self, seen: Tensor, percept: Transition, state: Caches, choose: Chooser) -> tuple[Thought, Caches]:
        x = seen.unsqueeze(0)
        for block, cache in zip(self.blocks, state, strict=True):
            normed = block.norm(x)
            x = block(x, normed, cache)
            slots = cache.write(normed[0].detach(), self.eviction)
        return Thought.immediate(torch.cat([x[0], seen], 1))._replace(slots=slots.unsqueeze(1)), state

    def replay(self, trajectory: Trajectory, state: Caches) -> Thought:
        x, slots = trajectory.seen, trajectory.slots
        assert slots is not None
        for block, cache in zip(self.blocks, state, strict=True):
            normed = block.norm(x)
            x = block(x, normed, cache.unrolled(normed, slots[..., 0], trajectory.starts))
        return Thought.immediate(torch.cat([x, trajectory.seen], 2))._replace(slots=slots)
