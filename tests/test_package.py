import subprocess
import sys


def modules_loaded_by(code):
    script = f"import sys\n{code}\nprint(*sys.modules)"
    return set(subprocess.check_output([sys.executable, "-c", script], text=True).split())


def test_the_public_api_loads_no_host():
    assert not {"torch", "transformers", "ray", "vllm", "verl"} & modules_loaded_by("from supertok_rl import *")


def test_help_loads_nothing_heavy():
    assert not {"numpy", "numba", "omegaconf", "tokenizers"} & modules_loaded_by("import supertok_rl.cli.app")
