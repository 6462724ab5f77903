import ast
import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from toys import ROOT, TINY_OPTIONS

FOLDERS = ["agents", "envs", "memory", "scripts"]


def test_the_wheel_holds_every_source_file_and_trains_on_its_own():
    for name in [*FOLDERS, "reconmem"]:
        shutil.copytree(ROOT / name, Path("source", name), symlinks=True, ignore=shutil.ignore_patterns("__pycache__"))
    expected = {
        f"reconmem/{path.relative_to('source')}" for name in FOLDERS for path in Path("source", name).rglob("*.*")
    }
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, "source")
    subprocess.run(
        [sys.executable, "-m", "build", "--wheel", "--no-isolation", "source"], check=True, capture_output=True
    )
    with zipfile.ZipFile(next(Path("source/dist").iterdir())) as wheel:
        wheel.extractall("installed")
        packaged = {name for name in wheel.namelist() if ".dist-info" not in name}
    assert packaged == expected | {f"reconmem/{path.name}" for path in Path("source/reconmem").glob("*.*")}

    program = "import reconmem.scripts.cli as cli; print(cli.__file__); cli.main()"
    command = [sys.executable, "-c", program, "train", *TINY_OPTIONS, "--steps", "16", "--out", "run"]
    printed = subprocess.check_output(command, env=os.environ | {"PYTHONPATH": "installed"}, text=True)
    assert "installed" in printed.splitlines()[0]
    assert Path("run/model.zip").exists()


@pytest.mark.parametrize(
    ("folder", "banned"),
    [("memory", ("agents", "envs", "scripts")), ("envs", ("agents", "memory", "scripts")), ("agents", ("scripts",))],
)
def test_layers_import_only_downwards(folder, banned):
    for path in (ROOT / folder).rglob("*.py"):
        modules = [node.module for node in ast.walk(ast.parse(path.read_text())) if isinstance(node, ast.ImportFrom)]
        assert not [module for module in modules if module.startswith(tuple(f"reconmem.{name}" for name in banned))]
