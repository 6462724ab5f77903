"""The checkpoint file: a zip of `model.json` and `tensors.safetensors`. It is data, and reading it runs no code."""

import json
import os
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import safetensors.torch
from gymnasium import spaces
from torch import Tensor

from reconmem.errors import InputError

FORMAT = "reconmem checkpoint"
VERSION = 2
DESCRIPTION, TENSORS = "model.json", "tensors.safetensors"
MAX_DESCRIPTION_BYTES = 2**28
AnyPath = str | os.PathLike[str]


def zip_path(path: AnyPath) -> Path:
    """Stable-Baselines3's callbacks name a checkpoint both with and without its `.zip`."""
    return Path(os.fspath(path).removesuffix(".zip") + ".zip")


@contextmanager
def atomic_write(target: Path) -> Iterator[BinaryIO]:
    """All or nothing: until the new file is whole and on disk, the old one stays."""
    partial = target.with_name(target.name + ".partial")
    try:
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(target)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(target)) from error
    finally:
        partial.unlink(missing_ok=True)


def write(path: AnyPath, description: dict[str, Any], tensors: dict[str, Tensor]) -> None:
    text = json.dumps({"format": FORMAT, "version": VERSION, **description}, default=np.generic.item)
    # Cloned, because safetensors refuses tensors that share storage, as tied weights do.
    data = safetensors.torch.save({name: tensor.cpu().contiguous().clone() for name, tensor in tensors.items()})
    zip_path(path).parent.mkdir(parents=True, exist_ok=True)
    with atomic_write(zip_path(path)) as file, zipfile.ZipFile(file, "w") as archive:
        archive.writestr(DESCRIPTION, text, zipfile.ZIP_DEFLATED)
        archive.writestr(TENSORS, data)


def read(path: AnyPath) -> tuple[dict[str, Any], dict[str, Tensor]]:
    source = zip_path(path) if zip_path(path).exists() or not Path(path).is_file() else Path(path)
    with source.open("rb") as file, interpreting(source), zipfile.ZipFile(file) as archive:
        if not {DESCRIPTION, TENSORS} <= set(archive.namelist()):
            raise InputError(f"{source} is not a reconmem checkpoint")
        if sum(member.file_size for member in archive.infolist()) > source.stat().st_size + MAX_DESCRIPTION_BYTES:
            raise InputError(f"{source} unpacks to over {MAX_DESCRIPTION_BYTES >> 20} MiB more than its size")
        description = json.loads(archive.read(DESCRIPTION))
        if description.get("format") != FORMAT:
            raise InputError(f"{source} is not a reconmem checkpoint")
        if description["version"] > VERSION:
            raise InputError(
                f"{source} has format version {description['version']}, and this reconmem reads up to {VERSION}: "
                "upgrade it"
            )
        return description, safetensors.torch.load(archive.read(TENSORS))


@contextmanager
def interpreting(path: AnyPath) -> Iterator[None]:
    """Turn whatever a malformed file makes go wrong into an error that names the file."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        raise InputError(f"{path} is damaged, cut short or not a checkpoint ({error!r})") from error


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


def _compact(values: Any) -> Any:
    """One value if all are alike. Infinities become strings, which JSON has and NumPy reads back."""
    if values.dtype.kind == "f":
        values = np.where(np.isinf(values), values.astype(str), values.astype(object))
    return values.flat[0] if (values == values.flat[0]).all() else values.tolist()
