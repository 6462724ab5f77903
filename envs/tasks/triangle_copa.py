"""Captions for the animations that people made for Triangle-COPA (Maslan, Roemmele and Gordon 2015)."""

import functools
import itertools
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from reconmem.envs.tasks.base import Player, data_folder
from reconmem.envs.tasks.captions import Captions
from reconmem.envs.tasks.chase import UNSEEN, Tracks
from reconmem.envs.tasks.quiz import Frame
from reconmem.errors import InputError

ACTORS = [0, 1, 3]  # of a row's four shapes; the other is the door
STAGE, ROOM = ((0, 0), (4000, 3000)), ((424, 590), (1573, 2435))  # corners, as (x, y)
COLUMN_EDGES, ROW_EDGES = (1573, 2382, 3191), (750, 1500, 2250)  # the room has the first column to itself
SHELTER = 4  # the cell with the room's door
MOVING, SHORTEST_CHASE = 5, 50  # stage units a value; values, of 20 ms each
LAGS, CLOSER = range(10, 101, 10), 0.6
Paths = NDArray[np.float64]  # [time, actor, x or y]


class Animation(NamedTuple):
    tracks: Tracks  # with a frame for each change
    roles: dict[str, int]  # the actor in each role that the paths settle


@functools.lru_cache(4)
def read_animations(folder: Path) -> list[Animation]:
    """Those in which the paths settle any role."""
    file = folder / "TriCOPA-animations.csv"
    try:
        rows = [line.split(",")[3:] for line in file.read_text("utf-8-sig").splitlines()[1:] if line.strip()]
        series = [np.array([values.split() for values in row], float).reshape(4, 3, -1) for row in rows]
    except (OSError, ValueError) as error:
        raise InputError(f"{folder} is not a Triangle-COPA folder: cannot read {file} ({error})") from error
    paths = (each[ACTORS, :2].transpose(2, 0, 1) for each in series)
    animations = [Animation(_tracks(each), roles) for each in paths if (roles := settled_roles(each))]
    if not animations:
        raise InputError(f"nobody chases or hides in {file}")
    return animations


def settled_roles(paths: Paths) -> dict[str, int]:
    """An actor hid if it alone ends in the room, having been outside. A chase is the only pair that `_follows`."""
    roles, inside = {}, _within(paths, ROOM)
    pairs = [pair for pair in itertools.permutations(range(len(ACTORS)), 2) if _follows(paths[:, pair])]
    if len(pairs) == 1:
        roles["chased"], roles["fled"] = pairs[0]
    if inside[-1].sum() == 1 and (_within(paths, STAGE) & ~inside)[:, inside[-1]].any():
        roles["hid"] = int(inside[-1].argmax())
    return roles


def _follows(pair: Paths) -> bool:
    """While both move, the first is much closer to where the second lately was than to where it is."""
    moves = (np.linalg.norm(np.diff(pair, axis=0), axis=2) > MOVING) & _within(pair[1:], STAGE)
    (times,) = moves.all(1).nonzero()
    if len(times) < SHORTEST_CHASE:
        return False
    now, *lagged = (
        np.linalg.norm(pair[times, 0] - pair[(times - lag).clip(0), 1], axis=1).mean() for lag in (0, *LAGS)
    )
    return bool(min(lagged) < CLOSER * now)


def _within(paths: Paths, corners: tuple[tuple[int, int], ...]) -> NDArray[np.bool_]:
    return np.all((paths > corners[0]) & (paths < corners[1]), 2)


def _tracks(paths: Paths) -> Tracks:
    cells = (len(COLUMN_EDGES) + 1) * np.digitize(paths[..., 1], ROW_EDGES) + np.digitize(paths[..., 0], COLUMN_EDGES)
    cells[~_within(paths, STAGE) | _within(paths, ROOM)] = UNSEEN
    return cells[[True, *np.diff(cells, axis=0).any(1)]]


class TriangleCopa(Captions):
    """Caption an animation that people made, drawn as a clip of Chase whose shelter is the room.

    A clip is `frames` evenly spaced moments among those at which an actor changes cell. A colour in the caption is
    scored only if the actors' paths settle that role.
    """

    def __init__(self, folder: str, frames: int = 8, delay: int = 0, render_mode: str | None = None) -> None:
        super().__init__(frames, delay=delay, render_mode=render_mode)
        self.animations = read_animations(data_folder(folder))

    def _compose(self, secret: np.random.Generator) -> tuple[list[Frame], list[Frame]]:
        tracks, roles = self.animations[secret.integers(len(self.animations))]
        moments = np.linspace(0, len(tracks) - 1, self.frames).round().astype(int)
        colours = secret.permutation(self.actors)
        clip = self._film(tracks[moments], SHELTER, np.ones(self.frames, bool), colours, secret)
        return clip, self._caption({role: colours[actor] for role, actor in roles.items()})

    def scripted_player(self) -> Player:
        raise NotImplementedError("the roles are settled by whole paths, of which a clip shows only a few moments")
