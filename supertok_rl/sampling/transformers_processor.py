"""Early stopping inside transformers' `generate`."""

import torch
from transformers import LogitsProcessor

from supertok_rl.config import ConfigLike
from supertok_rl.errors import ConfigError
from supertok_rl.sampling.forcing import Response, force_stops
from supertok_rl.sampling.loop import Stop
from supertok_rl.stopping.detector import Detector
from supertok_rl.vocab.tokenizer import TokenizerLike


class EarlyStop(LogitsProcessor):
    """Pass it as `generate(logits_processor=[...])`. Give it the same `max_new_tokens`, to leave room for answers."""

    def __init__(
        self, tokenizer: TokenizerLike, config: ConfigLike = None, *, max_new_tokens: int | None = None
    ) -> None:
        self._detector, self._budget = Detector(tokenizer, config), max_new_tokens
        self._responses: dict[int, Response] = {}
        self._prompts = self._latest = torch.empty(0, 0)

    @property
    def stops(self) -> list[Stop | None]:
        """For each row of the latest `generate` call."""
        return [response.stop for response in self._responses.values()]

    def __call__(self, input_ids: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
        if self._detector.settings.mode == "none":
            return scores
        if input_ids.dim() != 2 or len(input_ids) != len(scores):
            raise ConfigError("Early stopping does not work with continuous batching. Use `generate`, or vLLM.")
        if _same(input_ids[:, :-1], self._latest):
            for response, token in zip(self._responses.values(), input_ids[:, -1].tolist(), strict=True):
                response.ids.append(token)
        else:
            self._begin(input_ids)
        self._latest = input_ids.clone()
        # transformers keeps the tensor that it passes as the raw logits.
        return force_stops(self._detector, self._responses, scores.clone())

    def _begin(self, prompts: torch.Tensor) -> None:
        """transformers does not say when a call starts, so rows that do not continue the last ones are new prompts."""
        width = self._prompts.shape[1]
        if prompts.shape[1] > width and _same(prompts[:, :width], self._prompts):
            raise ConfigError(
                "Early stopping needs each row to grow by one token a step, which beam search and assisted decoding "
                "do not do. To continue an earlier conversation, make a new EarlyStop."
            )
        self._prompts = prompts.clone()
        self._responses.clear()
        for row, prompt in enumerate(prompts.tolist()):
            self._responses[row] = Response(self._detector, prompt, [], self._budget)


def _same(ids: torch.Tensor, others: torch.Tensor) -> bool:
    return ids.shape == others.shape and torch.equal(ids, others.to(ids.device))
