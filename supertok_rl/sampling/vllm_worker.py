"""What we add to the worker processes of `generate`'s vLLM engine. Only they import it, before they load the model."""

import os
import threading
import time
from contextlib import suppress
from typing import Any

import psutil

from supertok_rl.sampling.engines import OWNER_VARIABLE


class PaddingRowBan:
    """Mixed into the worker. Rows past the tokenizer spell nothing, yet an extended model may favour them."""

    def ban_ids_from(self: Any, vocab_size: int) -> None:
        model = self.get_model()
        all_logits = model.compute_logits

        def known_logits(*arguments: Any, **options: Any) -> Any:
            logits = all_logits(*arguments, **options)
            if logits is not None:  # some ranks hold none
                logits[..., vocab_size:] = float("-inf")
            return logits

        model.compute_logits = known_logits


def _end_with(owner_pid: int) -> None:
    """vLLM's engine outlives an owner that is killed, and keeps the GPU. It does end when a worker does."""
    with suppress(psutil.NoSuchProcess):
        owner = psutil.Process(owner_pid)
        while owner.is_running() and owner.status() != psutil.STATUS_ZOMBIE:
            time.sleep(0.5)
    os._exit(1)


if OWNER_VARIABLE in os.environ:
    threading.Thread(target=_end_with, args=(int(os.environ[OWNER_VARIABLE]),), daemon=True).start()
