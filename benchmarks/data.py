"""Where the benchmarks find real traces and tokenizers."""

import os
from pathlib import Path

DATA = Path(os.environ.get("SUPERTOK_DATA", Path(__file__).resolve().parents[2] / "shared" / "data"))
