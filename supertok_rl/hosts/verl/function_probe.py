"""Tries a `custom_reward_function` as verl would load it, in a child process and without importing verl."""

import importlib
import importlib.util
import os
import subprocess
import sys

_SECONDS = 300


def function_fault(path: str, name: str) -> str | None:
    """Why the function cannot be loaded, as a sentence."""
    command = [sys.executable, "-m", __name__, path, name]
    try:
        child = subprocess.run(command, capture_output=True, text=True, errors="replace", timeout=_SECONDS)
    except subprocess.TimeoutExpired:
        return f"importing it takes over {_SECONDS} s."
    if child.returncode == 0:
        return None
    last_line = child.stderr.strip().rpartition("\n")[2]
    return f"{last_line.rstrip('.') or 'its process died'}."


def _load(path: str, name: str) -> None:
    if path.startswith("pkg://"):
        module = importlib.import_module(path.removeprefix("pkg://").replace("/", "."))
    else:
        spec = importlib.util.spec_from_file_location("custom_module", path.removeprefix("file://"))
        if spec is None or spec.loader is None:
            sys.exit("that is no .py file, and a module is named as pkg://package.module")
        module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
    if not callable(getattr(module, name, None)):
        functions = [key for key, value in vars(module).items() if callable(value) and not key.startswith("_")]
        sys.exit(f"it has no such function, only: {', '.join(functions) or 'none'}")


if __name__ == "__main__":
    _load(*sys.argv[1:])
    os._exit(0)  # threads that the module started would keep this process alive
