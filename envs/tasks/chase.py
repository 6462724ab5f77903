"""Watch a clip of moving shapes, then say who chased, fled or hid, after Heider and Simmel (1944)."""

import random

import numpy as np
from numpy.typing import NDArray

from reconmem.envs.tasks import sprites
from reconmem.envs.tasks.base import Player, check_count
from reconmem.envs.tasks.quiz import ASK, STUDY, Frame, Observation, Quiz
from reconmem.envs.tasks.sprites import CELL, Scenes
from reconmem.errors import check_range

ROLES = ("chased", "fled", "hid")
CHASER, FLEER, HIDER = range(3)
UNSEEN = -1
SHELTER_GREY = 96
MAX_MISSING = 0.3
Tracks = NDArray[np.int64]  # [frame, actor] of cells, counted along the rows


class Chase(Quiz):
    """Watch a clip of moving shapes, then say who chased, fled or hid.

    Episode: `frames` pictures of a `grid`×`grid` field with a grey shelter. Each actor has its own colour, and moves
    one cell a frame. One flees, one steps into the cell that it left, one makes for the shelter and stays out of
    sight, and `bystanders` wander. With probability `missing` a frame is blank, and with the same probability an actor
    is left out of a frame. A clip that would leave the roles in doubt is drawn again. Then come `delay` distractor
    scenes, and a question about each role.

    Words: study, wait or ask; role.

    Action: an actor's colour.
    """

    def __init__(
        self,
        frames: int = 8,
        bystanders: int = 1,
        missing: float = 0.1,
        grid: int = 4,
        delay: int = 0,
        render_mode: str | None = None,
    ) -> None:
        check_count("frames", frames, 5, 1000)
        check_count("bystanders", bystanders, 0, len(sprites.PALETTE) - len(ROLES))
        check_count("grid", grid, 4, 16)
        check_range("missing", missing, 0, MAX_MISSING)
        self.frames, self.bystanders, self.missing, self.grid = frames, bystanders, missing, grid
        self.actors = len(ROLES) + bystanders
        cells = np.argwhere(np.ones((grid, grid)))
        distances = np.abs(cells[:, None] - cells).sum(2)
        self._distances = distances.tolist()
        self._neighbours = [(row == 1).nonzero()[0].tolist() for row in distances]
        vocabulary = [["study", "wait", "who"], ["", *ROLES]]
        super().__init__(grid * CELL, vocabulary, sprites.COLOUR_NAMES[: self.actors], delay, render_mode)

    @property
    def memoryless_return(self) -> float:
        return 1 / self.actors

    def _compose(self, secret: np.random.Generator) -> tuple[list[Frame], list[Frame]]:
        while True:
            tracks, shelter = self._act_out(random.Random(int(secret.integers(2**63))))
            filmed = secret.random(self.frames) >= self.missing
            tracks[~filmed[:, None] | (secret.random(tracks.shape) < self.missing) | (tracks == shelter)] = UNSEEN
            if infer_roles(tracks) == (CHASER, FLEER, HIDER):
                break
        colours = secret.permutation(self.actors)
        clip = self._film(tracks, shelter, filmed, colours, secret)
        asked = self.np_random.permutation(len(ROLES))
        test = [Frame(None, [ASK, role + 1], colours[role], ROLES[role]) for role in asked]
        return clip, test

    def _act_out(self, rng: random.Random) -> tuple[Tracks, int]:
        """The actors' tracks, in the order of their roles, and the shelter's cell."""
        fleer = rng.randrange(self.grid**2)
        chaser = rng.choice(self._neighbours[fleer])
        rest = [cell for cell in range(self.grid**2) if cell not in (chaser, fleer)]
        shelter, *others = rng.sample(rest, self.actors - 1)
        cells, tracks = [chaser, fleer, *others], []
        for _ in range(self.frames):
            tracks.append(cells.copy())
            for actor in range(FLEER, self.actors):
                free = [cell for cell in self._neighbours[cells[actor]] if cell not in cells]
                if actor == HIDER:
                    cells[actor] = min([cells[actor], *free], key=self._distances[shelter].__getitem__)
                elif free := [cell for cell in free if cell != shelter]:
                    if actor == FLEER:
                        cells[CHASER] = cells[FLEER]
                    cells[actor] = rng.choice(free)
        return np.array(tracks), shelter

    def _film(
        self,
        tracks: Tracks,
        shelter: int,
        filmed: NDArray[np.bool_],
        colours: NDArray[np.int64],
        rng: np.random.Generator,
    ) -> list[Frame]:
        shapes = rng.integers(len(sprites.SHAPES), size=self.actors)
        there = tracks[:, None, None, :] == np.arange(self.grid**2).reshape(self.grid, self.grid, 1)
        pictures = sprites.draw(shapes[there.argmax(3)], colours[there.argmax(3)], np.any(there, 3))
        top, left = (CELL * index for index in divmod(shelter, self.grid))
        pictures[filmed, top : top + CELL, left : left + CELL] = SHELTER_GREY
        return [Frame(picture, [STUDY]) for picture in pictures]

    def scripted_player(self) -> Player:
        tracks = []

        def play(observation: Observation) -> int:
            kind, role = observation["words"]
            if kind == STUDY:
                _, colours, shown = Scenes.read(observation["image"])
                tracks.append(np.full(self.actors, UNSEEN))
                tracks[-1][colours[shown]] = np.flatnonzero(shown)
            roles = infer_roles(np.array(tracks)) if kind == ASK else None
            return roles[role - 1] if roles else 0

        return play

    def labelled_observations(self, count: int, seed: int) -> tuple[Observation, NDArray[np.bool_]]:
        """For encoder pre-training: still pictures of some of the actors, and which colours occur in each."""
        rng, size = np.random.default_rng(seed), (count, self.grid, self.grid)
        colours = rng.random((count, self.grid**2)).argsort(1).reshape(size)
        present = rng.random((count, self.actors)) < 0.5
        shown = (colours < self.actors) & present[np.arange(count).reshape(-1, 1, 1), colours % self.actors]
        pictures = sprites.draw(rng.integers(len(sprites.SHAPES), size=size), colours % self.actors, shown)
        return self._unworded(pictures), present


def infer_roles(tracks: Tracks) -> tuple[int, int, int] | None:
    """The chaser, the fleer and the hider, or None if there is a tie.

    The chaser most often steps where the fleer just was. The hider has been out of sight the longest.
    """
    seen = tracks != UNSEEN
    follows = ((tracks[1:, :, None] == tracks[:-1, None, :]) & seen[1:, :, None]).sum(0)  # [follower, leader]
    np.fill_diagonal(follows, 0)
    last_seen = (seen * np.arange(1, len(tracks) + 1).reshape(-1, 1)).max(0)
    pairs, hiders = np.argwhere(follows == follows.max()), np.flatnonzero(last_seen == last_seen.min())
    return (int(pairs[0, 0]), int(pairs[0, 1]), int(hiders[0])) if len(pairs) == len(hiders) == 1 else None
