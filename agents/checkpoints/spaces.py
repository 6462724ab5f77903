"""Gymnasium spaces as JSON, for checkpoints."""

import math
from typing import Any

import numpy as np
from gymnasium import spaces

from reconmem.errors import InputError

MAX_VALUES = 2**24


def describe_space(space: spaces.Space[Any]) -> dict[str, Any]:
    """A flat space as JSON."""
    if isinstance(space, spaces.Dict):
        return {"type": "Dict", "parts": {name: describe_space(part) for name, part in space.items()}}
    description = {"shape": space.shape, "dtype": str(space.dtype)}
    if isinstance(space, spaces.Box):
        return {"type": "Box", **description, "low": _compact(space.low), "high": _compact(space.high)}
    if isinstance(space, spaces.Discrete):
        return {"type": "Discrete", **description, "n": space.n, "start": space.start}
    if isinstance(space, spaces.MultiDiscrete):
        return {"type": "MultiDiscrete", **description, "n": _compact(space.nvec), "start": _compact(space.start)}
    assert isinstance(space, spaces.MultiBinary)
    return {"type": "MultiBinary", **description, "n": space.n}


def build_space(description: dict[str, Any]) -> spaces.Space[Any]:
    if _size(description) > MAX_VALUES:
        raise InputError(f"the checkpoint declares a space of over {MAX_VALUES:,} values or choices")

    def array(name: str) -> Any:
        return np.broadcast_to(np.array(description[name], description["dtype"]), description["shape"]).copy()

    match description["type"]:
        case "Dict":
            return spaces.Dict([(name, build_space(part)) for name, part in description["parts"].items()])
        case "Box":
            return spaces.Box(array("low"), array("high"), dtype=description["dtype"])
        case "Discrete":
            return spaces.Discrete(description["n"], start=description["start"], dtype=description["dtype"])
        case "MultiDiscrete":
            return spaces.MultiDiscrete(array("n"), description["dtype"], start=array("start"))
        case "MultiBinary":
            return spaces.MultiBinary(description["n"])
    raise InputError(f"the checkpoint has a space of unknown type {description['type']!r}")


def _size(description: dict[str, Any]) -> int:
    """Of a space's arrays, and of a table of its choices."""
    if description["type"] == "Dict":
        return sum(map(_size, description["parts"].values()))
    if description["type"] == "MultiBinary":
        return math.prod(np.ravel(description["n"]).tolist())
    is_list = description["type"] != "Box" and len(description["shape"]) < 2  # a grid's cells share their choices
    return abs(math.prod(map(int, description["shape"])) * (int(np.max(description["n"])) if is_list else 1))


def _compact(values: Any) -> Any:
    """One value if all are alike. Infinities become strings, which JSON has and NumPy reads back."""
    if values.dtype.kind == "f":
        values = np.where(np.isinf(values), values.astype(str), values.astype(object))
    return values.flat[0] if (values == values.flat[0]).all() else values.tolist()
