"""Cluster images often mount the install and the home folder read-only."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import supertok_rl

SCRIPT = """
import importlib, sys
from supertok_rl import Reward
for name in sys.argv[1:]:
    module = importlib.import_module(name)
from supertok_rl.reward.steps import _unpadded, np
print(module.__file__, _unpadded(np.array([1, 2]), np.array([1])) == (1, 2))
"""


def test_compiled_code_runs_where_no_folder_can_hold_its_cache(tmp_path):
    """Root ignores permissions, so a file stands wherever numba would make a folder."""
    package = tmp_path / "supertok_rl"
    shutil.copytree(Path(supertok_rl.__file__).parent, package, ignore=shutil.ignore_patterns("__pycache__"))
    for folder in {path.parent for path in package.rglob("*.py")}:
        (folder / "__pycache__").touch()
    (tmp_path / "home").touch()
    compiled = [path.relative_to(tmp_path) for path in package.rglob("*.py") if "@njit" in path.read_text()]
    names = [".".join(path.with_suffix("").parts) for path in compiled]
    inherited = {name: value for name, value in os.environ.items() if name not in ("NUMBA_CACHE_DIR", "XDG_CACHE_HOME")}
    environment = inherited | {"HOME": str(tmp_path / "home"), "PYTHONPATH": str(tmp_path)}

    printed = subprocess.check_output([sys.executable, "-c", SCRIPT, *names], cwd=tmp_path, env=environment, text=True)
    assert printed.split() == [str(tmp_path / compiled[-1]), "True"]
