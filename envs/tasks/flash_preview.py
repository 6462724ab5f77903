"""Glimpse a room, hear what to find, then search through a narrow window, after Castelhano and Henderson (2003)."""

import functools
import itertools
from typing import Any

import numpy as np
from gymnasium import spaces
from minigrid.core.actions import Actions
from minigrid.core.constants import COLOR_NAMES, OBJECT_TO_IDX
from minigrid.core.grid import Grid
from minigrid.core.mission import MissionSpace
from minigrid.core.world_object import Ball, Box, Key, Wall
from minigrid.minigrid_env import MiniGridEnv
from numpy.typing import NDArray

from reconmem.envs.tasks.base import MemoryTask, Player, check_count, check_switch
from reconmem.envs.tasks.quiz import Observation
from reconmem.errors import InputError

TYPES = (Key, Ball, Box)
KINDS = [kind(colour) for colour in COLOR_NAMES for kind in TYPES]
KIND_CODES = np.array([kind.encode() for kind in KINDS], np.uint8)
MOVES = ((1, 0), (0, 1), (-1, 0), (0, -1))  # (x, y), in the order of MiniGrid's directions
PHASES = ("preview", "delay", "search")
PREVIEW, DELAY, SEARCH = range(3)
Cell = tuple[int, int]


class FlashPreview(MemoryTask, MiniGridEnv):
    """Glimpse a room, hear what to find, then search through a narrow window.

    Episode: one step shows a whole room of `size`×`size` cells, where `objects` different objects stand in niches
    along the walls; without `preview`, that step is blank. `delay` blank steps follow. Then the target is named, and
    the agent sets out from the centre. It sees only the 3×3 cells around it, and has one move more than the farthest
    niche needs.

    Observation: `image`, MiniGrid's codes [row, column, 3] for the whole room, 0 where it is out of sight; and
    `words`: the phase, then the target's colour and type, which count from 1.

    Action: a move east, south, west or north. Like a gaze, the window has no heading. Moves are ignored before the
    search.

    Reward: 1 for moving into the target. Moving into any object ends the episode.
    """

    action_names = ("east", "south", "west", "north")

    def __init__(
        self, objects: int = 12, size: int = 7, delay: int = 1, preview: bool = True, render_mode: str | None = None
    ) -> None:
        check_count("size", size, 7, 11)
        if size % 2 == 0:
            raise InputError(f"size must be odd, so that the room has a centre, not {size}")
        self._niches = niches(size)
        check_count("objects", objects, 1, min(len(self._niches), len(KINDS)))
        check_count("delay", delay, 0, 1_000_000)
        check_switch("preview", preview)
        self.objects, self.size, self.delay, self.preview = objects, size, delay, preview
        self._centre = (size // 2, size // 2)
        moves = 1 + max(distance(self._centre, niche) for niche in self._niches)
        MiniGridEnv.__init__(self, MissionSpace(lambda: "find the target"), size, max_steps=int(moves))
        MemoryTask.__init__(self, render_mode)
        self.observation_space = spaces.Dict(
            image=spaces.Box(0, max(OBJECT_TO_IDX.values()), (size, size, 3), np.uint8),
            words=spaces.MultiDiscrete([len(PHASES), len(COLOR_NAMES) + 1, len(TYPES) + 1]),
        )
        self.action_space = spaces.Discrete(len(MOVES))
        self._bare = Grid(size, size)
        for x, y in itertools.product(range(size), repeat=2):
            self._bare.set(x, y, None if on_floor((x, y), size) else Wall())
        self._bare_codes = self._bare.encode().swapaxes(0, 1)

    @property
    def easier_versions(self) -> list[dict[str, int]]:
        return [{"objects": fewer} for fewer in (1, 2, 4) if fewer < self.objects]

    @property
    def memoryless_return(self) -> float:
        """That of the best route for a searcher with no preview."""
        return most_found(self.size, self._centre, frozenset(), self.max_steps) / len(self._niches)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        self._options, self._time = options, 0
        return MiniGridEnv.reset(self, seed=seed)[0], {"phase": PHASES[PREVIEW]}

    def _gen_grid(self, width: int, height: int) -> None:
        secret = self._secret_generator(self._options)
        self._target = int(self.np_random.integers(len(KINDS)))
        kinds = (self._target + np.append(0, 1 + secret.permutation(len(KINDS) - 1))[: self.objects]) % len(KINDS)
        self.grid, self._codes = Grid(width, height), self._bare_codes.copy()
        self.grid.grid = self._bare.grid.copy()
        for kind, niche in zip(kinds, secret.permutation(len(self._niches)), strict=False):
            x, y = self._niches[niche]
            self.grid.set(x, y, KINDS[kind])
            self._codes[y, x] = KIND_CODES[kind]
        self.agent_pos, self.agent_dir = self._centre, 3

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        searching = self._phase == SEARCH
        self._time += 1
        if not searching:
            return self.gen_obs(), 0.0, False, False, {"phase": PHASES[self._phase]}
        self.agent_dir = int(action)
        ahead = self.grid.get(*self.front_pos)
        observation, _, _, out_of_moves, _ = MiniGridEnv.step(self, Actions.forward)
        found, finished = ahead is KINDS[self._target], isinstance(ahead, TYPES) or out_of_moves
        info: dict[str, Any] = {"phase": "end", "is_success": found} if finished else {"phase": PHASES[SEARCH]}
        return observation, float(found), finished, False, info

    @property
    def _phase(self) -> int:
        return PREVIEW if self._time == 0 else DELAY if self._time <= self.delay else SEARCH

    def gen_obs(self) -> Observation:
        image, words = np.zeros_like(self._codes), [self._phase, 0, 0]
        if self._phase == PREVIEW and self.preview:
            image[:] = self._codes
        elif self._phase == SEARCH:
            x, y = self.agent_pos
            image[y - 1 : y + 2, x - 1 : x + 2] = self._codes[y - 1 : y + 2, x - 1 : x + 2]
            image[y, x] = OBJECT_TO_IDX["agent"], 0, 0
            words[1:] = (index + 1 for index in divmod(self._target, len(TYPES)))
        return {"image": image, "words": np.array(words, np.int64)}

    def render(self) -> Any:
        """What the agent sees."""
        image = self.gen_obs()["image"]
        x, y = self.agent_pos if self._phase == SEARCH else (-1, -1)
        picture = self.grid.render(self.tile_size, (x, y), self.agent_dir)
        return picture * (image[..., :1] > 0).repeat(self.tile_size, 0).repeat(self.tile_size, 1)

    def caption(self, observation: Observation) -> str:
        phase, target = observation["words"][0], KINDS[named(observation)]
        return f"find the {target.color} {target.type}" if phase == SEARCH else PHASES[phase]

    def scripted_player(self) -> Player:
        """With no preview, it can only take the best route and hope."""
        room, moves = np.zeros_like(self._bare_codes), self.max_steps
        seen: set[Cell] = set()

        def play(observation: Observation) -> int:
            nonlocal moves
            image = observation["image"]
            np.copyto(room, image, where=image[..., :1] > 0)
            if observation["words"][0] != SEARCH:
                return 0
            y, x = np.argwhere(image[..., 0] == OBJECT_TO_IDX["agent"])[0].tolist()
            seen.update(in_sight((x, y), self.size))
            moves -= 1
            targets = [(x, y) for y, x in np.argwhere((room == KIND_CODES[named(observation)]).all(2)).tolist()]
            options = {(x + dx, y + dy): action for action, (dx, dy) in enumerate(MOVES)}
            cells = [cell for cell in options if on_floor(cell, self.size) or cell in targets]
            if targets:
                return options[min(cells, key=lambda cell: distance(cell, targets[0]))]
            return options[max(cells, key=lambda cell: most_found(self.size, cell, frozenset(seen), moves))]

        return play

    def labelled_observations(self, count: int, seed: int) -> tuple[Observation, NDArray[np.bool_]]:
        """For encoder pre-training: rooms with a few objects, and which colours and types occur in each."""
        rng = np.random.default_rng(seed)
        kinds = rng.integers(len(KINDS), size=(count, len(self._niches)))
        sample, niche = (rng.random(kinds.shape) < 4 / len(self._niches)).nonzero()
        x, y = np.array(self._niches)[niche].T
        images, present = np.tile(self._bare_codes, (count, 1, 1, 1)), np.zeros((count, len(KINDS)), bool)
        images[sample, y, x], present[sample, kinds[sample, niche]] = KIND_CODES[kinds[sample, niche]], True
        by_kind = present.reshape(count, len(COLOR_NAMES), len(TYPES))
        return {"image": images, "words": np.zeros((count, 3), np.int64)}, np.hstack([by_kind.any(2), by_kind.any(1)])


def named(observation: Observation) -> int:
    _, colour, kind = observation["words"] - 1
    return colour * len(TYPES) + kind


def distance(one: Cell, other: Cell) -> int:
    return abs(one[0] - other[0]) + abs(one[1] - other[1])


def on_floor(cell: Cell, size: int) -> bool:
    return 2 <= min(cell) <= max(cell) < size - 2


@functools.cache
def niches(size: int) -> list[Cell]:
    """The cells that border on the floor."""
    return [cell for along in range(2, size - 2) for side in (1, size - 2) for cell in ((along, side), (side, along))]


def in_sight(cell: Cell, size: int) -> frozenset[Cell]:
    return frozenset((x, y) for x, y in niches(size) if max(abs(x - cell[0]), abs(y - cell[1])) <= 1)


@functools.cache
def most_found(size: int, cell: Cell, seen: frozenset[Cell], moves: int) -> int:
    """How many more niches the best route from `cell` sights early enough to reach them in `moves`."""
    if moves <= 0:
        return 0
    new = in_sight(cell, size) - seen
    onward = [(cell[0] + dx, cell[1] + dy) for dx, dy in MOVES]
    later = max(most_found(size, each, seen | new, moves - 1) for each in onward if on_floor(each, size))
    return sum(distance(cell, niche) <= moves for niche in new) + later
