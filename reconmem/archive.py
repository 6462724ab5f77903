"""The files that reconmem saves: a zip of JSON and safetensors. They are data, and reading one runs no code."""

import json
import os
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np
import safetensors.torch
from torch import Tensor

from reconmem.errors import InputError

DESCRIPTION, TENSORS = "model.json", "tensors.safetensors"
INFLATION, SPARE_BYTES = 8, 2**24  # a file may unpack to this many times its size, and this much more
AnyPath = str | os.PathLike[str]
Tensors = dict[str, Tensor]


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


class Format(NamedTuple):
    noun: str
    version: int

    def write(self, path: AnyPath, description: dict[str, Any], tensors: Tensors) -> None:
        heading = {"format": f"reconmem {self.noun}", "version": self.version}
        text = json.dumps(heading | description, default=np.generic.item)
        # Cloned, because safetensors refuses tensors that share storage, as tied weights do.
        data = safetensors.torch.save({name: tensor.cpu().contiguous().clone() for name, tensor in tensors.items()})
        zip_path(path).parent.mkdir(parents=True, exist_ok=True)
        with atomic_write(zip_path(path)) as file, zipfile.ZipFile(file, "w") as archive:
            archive.writestr(DESCRIPTION, text, zipfile.ZIP_DEFLATED if len(text) < SPARE_BYTES else zipfile.ZIP_STORED)
            archive.writestr(TENSORS, data)

    def read(self, path: AnyPath) -> tuple[dict[str, Any], Tensors]:
        source = zip_path(path) if zip_path(path).exists() or not Path(path).is_file() else Path(path)
        with source.open("rb") as file, self.interpreting(source), zipfile.ZipFile(file) as archive:
            if not {DESCRIPTION, TENSORS} <= set(archive.namelist()):
                raise InputError(f"{source} is not a reconmem {self.noun}")
            most = INFLATION * source.stat().st_size + SPARE_BYTES
            if sum(member.file_size for member in archive.infolist()) > most:
                raise InputError(f"{source} unpacks to over {most >> 20} MiB, far more than its size")
            description = json.loads(_member(archive, DESCRIPTION))
            if description.get("format") != f"reconmem {self.noun}":
                raise InputError(f"{source} is not a reconmem {self.noun}")
            if description["version"] > self.version:
                raise InputError(
                    f"{source} has format version {description['version']}, and this reconmem reads up to "
                    f"{self.version}: upgrade it"
                )
            return description, safetensors.torch.load(_member(archive, TENSORS))

    @contextmanager
    def interpreting(self, path: AnyPath) -> Iterator[None]:
        """Turn whatever a malformed file makes go wrong into an error that names the file."""
        try:
            yield
        except InputError:
            raise
        except Exception as error:
            raise InputError(f"{path} is damaged, cut short or not a {self.noun} ({error!r})") from error


def _member(archive: zipfile.ZipFile, name: str) -> bytes:
    """No more than it declares. Only deflation can be stopped there."""
    member = archive.getinfo(name)
    if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise zipfile.BadZipFile(f"{name} is neither stored nor deflated")
    with archive.open(member) as file:
        return file.read(member.file_size)


def prefixed(prefix: str, tensors: Tensors) -> Tensors:
    return {f"{prefix}/{name}": tensor for name, tensor in tensors.items()}


def section(prefix: str, tensors: Tensors) -> Tensors:
    return {name.removeprefix(f"{prefix}/"): part for name, part in tensors.items() if name.startswith(f"{prefix}/")}
