"""Find the observation's features that come one for each action: a board's cells, a hand's cards, a symbol to repeat.

They vote for their own action with a weight that all actions share, so what is learned of one holds for the rest.
Where actions may be numbers, a count votes for the action that names it.
"""

import itertools
import math
from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from reconmem.agents.networks.observations import Part

MOST_FACTS = 16
MOST_COUNTS = 1024  # features × actions
FEWEST_ACTIONS = 3  # two of each is often a coincidence, and leaves little to share


def aligned_features(parts: Sequence[Part], actions: int) -> NDArray[np.int64]:
    """[fact, action], as indices into the inputs of `parts`, end to end."""
    found, start = np.zeros((0, actions), np.int64), 0
    for shape in itertools.chain.from_iterable(map(_shapes, parts)):
        size = math.prod(shape)
        for before in _axes_of(shape, actions):
            if actions >= FEWEST_ACTIONS and len(found) + size // actions <= MOST_FACTS:
                indices = start + np.arange(size).reshape(before, actions, -1)
                found = np.concatenate([found, indices.swapaxes(1, 2).reshape(-1, actions)])
        start += size
    return found


def counted_features(parts: Sequence[Part], numbers: int) -> NDArray[np.int64]:
    """The one-hot inputs of `parts`, if they are few, and there are enough `numbers` to answer with."""
    found = np.flatnonzero([part.kind == "categories" for part in parts for _ in range(part.shape[0])])
    return found if numbers >= FEWEST_ACTIONS and len(found) * numbers <= MOST_COUNTS else found[:0]


def _shapes(part: Part) -> list[tuple[int, ...]]:
    """A part's inputs as arrays. Categories have one more axis, for their one-hot codes."""
    if part.kind == "vector":
        return [part.raw_shape]
    counts = part.counts.tolist()
    return [(*part.raw_shape, counts[0])] if len(set(counts)) == 1 else [(count,) for count in counts]


def _axes_of(shape: tuple[int, ...], length: int) -> Iterator[int]:
    """For each run of axes with `length` elements, the number of elements in the axes before it."""
    sizes = sorted({math.prod(shape[:axis]) for axis in range(len(shape) + 1)})
    return (before for before in sizes if before * length in sizes)
