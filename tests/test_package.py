import subprocess
import sys

import pytest

from supertok_rl.errors import InputError
from supertok_rl.files import atomic_folder, write_text


def modules_loaded_by(code):
    script = f"import sys\n{code}\nprint(*sys.modules)"
    return set(subprocess.check_output([sys.executable, "-c", script], text=True).split())


def test_the_public_api_loads_no_host():
    assert not {"torch", "transformers", "ray", "vllm", "verl"} & modules_loaded_by("from supertok_rl import *")


def test_help_loads_nothing_heavy():
    assert not {"numpy", "numba", "omegaconf", "tokenizers"} & modules_loaded_by("import supertok_rl.cli.app")


def test_a_failed_write_keeps_the_earlier_result(tmp_path):
    out = tmp_path / "result"
    write_text(out / "marker", "old")
    with pytest.raises(RuntimeError), atomic_folder(out, overwrite=True, marker="marker") as scratch:
        (scratch / "marker").write_text("new")
        raise RuntimeError
    assert (out / "marker").read_text() == "old" and list(tmp_path.iterdir()) == [out]


def test_overwrite_never_replaces_a_folder_of_other_work(tmp_path):
    (tmp_path / "thesis.tex").touch()
    with pytest.raises(InputError, match="not an earlier result"), atomic_folder(tmp_path, True, marker="marker"):
        pass
    assert (tmp_path / "thesis.tex").exists()
