"""`reconmem export`"""

import sys

from reconmem.agents.export import to_onnx
from reconmem.agents.ppo import MemoryPPO
from reconmem.archive import atomic_write
from reconmem.errors import InputError
from reconmem.scripts.arguments.play import ExportArguments
from reconmem.scripts.console import console, parse, require, run
from reconmem.scripts.runs.trained import find_run


def main(args: list[str]) -> None:
    arguments = parse("export", ExportArguments(), args)
    require("onnxscript", extra="onnx")
    checkpoint, _ = find_run(arguments)
    out = (arguments.out or checkpoint.with_name("policy.onnx")).expanduser()
    if out.suffix != ".onnx":
        raise InputError(f"--out must name an .onnx file, not {out}")
    graph = to_onnx(MemoryPPO.load(checkpoint, device="cpu"))
    out.parent.mkdir(parents=True, exist_ok=True)
    with atomic_write(out) as file:
        file.write(graph)
    console.print(f"Wrote {out}")


if __name__ == "__main__":
    run(main, sys.argv[1:])
