"""Settings of sampling and of early stopping."""

from dataclasses import dataclass

from supertok_rl.config.checks import check_choice, check_range
from supertok_rl.errors import ConfigError

STOPPING_MODES = ("stop", "shadow", "none")


@dataclass
class GenerateConfig:
    samples: int = 4  # responses per problem
    max_tokens: int = 16384  # per response; less where the model's context ends sooner
    max_prompt_tokens: int = 8192  # a longer prompt is an error; vLLM reserves room for this plus `max_tokens`
    temperature: float = 0.6  # 0 is greedy
    top_p: float = 0.95
    top_k: int = 0  # 0 keeps every token
    early_stop: bool = False  # apply `stopping`; off, because mining and calibration need whole traces
    engine: str = "auto"  # auto, vllm or transformers; auto takes vLLM where it and a GPU are present
    batch_size: int = 256  # responses in flight on one engine
    bf16: bool | None = None  # unset, it is on where a GPU has it; off is float32
    gpus: int | None = None  # how many to spread over; unset takes all that are visible
    tensor_parallel: int = 1  # GPUs per vLLM engine
    gpu_memory: float = 0.9  # the share of each GPU that vLLM takes

    def __post_init__(self) -> None:
        for key in ("samples", "max_tokens", "max_prompt_tokens", "batch_size", "gpus", "tensor_parallel"):
            check_range(f"generate.{key}", getattr(self, key), 1)
        check_range("generate.temperature", self.temperature, 0, 100)
        check_range("generate.top_p", self.top_p, 0.001, 1)
        check_range("generate.top_k", self.top_k, 0)
        check_range("generate.gpu_memory", self.gpu_memory, 0.01, 1)
        check_choice("generate.engine", self.engine, ("auto", "vllm", "transformers"))


@dataclass
class StoppingConfig:
    mode: str = "stop"  # stop; shadow, which only logs what it would stop; or none
    threshold: float = 0.65  # the staleness at which it fires; `calibrate` sets it for a model
    window: int = 400  # staleness is a fading mean over about this many words
    template_share: float = 0.7  # the weight of repeats in which the numbers change, against that of reworded ones
    doubt_weight: float = 0.25  # a stale word counts this much more in a doubt move
    min_words: int = 0  # never fire before this many words
    false_stop: float = 0.01  # the share of correct traces that `calibrate` allows to be cut
    chunk_tokens: int = 512  # tokens asked of the engine at a time while the model thinks
    close_at_budget: bool = True  # close any thinking that is still open when only `answer_room` is left
    answer_room: int = 512  # tokens kept for the answer; at most a quarter of the budget
    answer_limit: int = 1024  # the longest answer after a stop; at most a quarter of the budget
    closing_text: str | None = None  # what is forced at a stop; unset, the closing tag of the model's own style

    def __post_init__(self) -> None:
        # YAML reads a bare `on` or `off` as a boolean, which arrives here as its name.
        self.mode = {"True": "stop", "on": "stop", "False": "none", "off": "none"}.get(str(self.mode), self.mode)
        check_choice("stopping.mode", self.mode, STOPPING_MODES)
        check_range("stopping.threshold", self.threshold, 0.001, 100)
        check_range("stopping.template_share", self.template_share, 0, 1)
        check_range("stopping.doubt_weight", self.doubt_weight, 0, 10)
        check_range("stopping.window", self.window, 2, 100_000)
        check_range("stopping.min_words", self.min_words, 0)
        check_range("stopping.false_stop", self.false_stop, 0.0001, 0.5)
        check_range("stopping.chunk_tokens", self.chunk_tokens, 1)
        check_range("stopping.answer_room", self.answer_room, 1)
        check_range("stopping.answer_limit", self.answer_limit, self.answer_room)
        if self.closing_text == "":
            raise ConfigError("stopping.closing_text is empty. Leave it unset to force the model's own closing tag.")
