"""Settings of the initial policy: its new rows, its SFT, and the gate before GRPO."""

from dataclasses import dataclass

from supertok_rl.config.checks import check_choice, check_range

SFT_MODES = ("layers", "lora", "rows", "full")


@dataclass
class ExtendConfig:
    init: str = "distill"  # distill; or mean, the paper's average of the parts' rows
    traces: int = 2000  # the most traces to sample from
    contexts: int | None = None  # snippets that show each supertoken to its input row; unset is 10, or 40 on a GPU
    depth: float = 0.8  # the share of the layers after which hidden states are matched
    learning_rate: float = 0.25  # of the input rows, as a share of a typical embedding entry
    batch_size: int = 3  # snippets per step
    head_tokens: int | None = None  # positions to fit the output rows on; unset, by the table and the device
    window: int = 512  # response tokens taken from one trace for the output rows
    leak_weight: float = 4.0  # extra weight on keeping supertokens out of answers

    def __post_init__(self) -> None:
        check_choice("extend.init", self.init, ("distill", "mean"))
        for key in ("traces", "contexts", "batch_size", "head_tokens"):
            check_range(f"extend.{key}", getattr(self, key), 1)
        check_range("extend.depth", self.depth, 0.01, 1)
        check_range("extend.learning_rate", self.learning_rate, 0, 10)
        check_range("extend.window", self.window, 16)
        check_range("extend.leak_weight", self.leak_weight, 0, 1000)


@dataclass
class SftConfig:
    mode: str = "layers"  # what trains beside the new rows: layers, lora, rows (nothing else) or full
    control: bool = False  # the same SFT without supertokens
    first_layers: int = 2  # in mode layers
    last_layers: int = 2
    lora_rank: int = 16  # in mode lora, on every linear layer but the head
    lora_alpha: float = 32.0
    learning_rate: float | None = None  # unset is 2e-4 for lora, 5e-5 for layers and 1e-5 for full
    rows_learning_rate: float = 0.003  # of the new rows, as a share of a typical entry of their matrix
    leak_weight: float = 4.0  # extra weight on keeping supertokens out of answers
    epochs: float = 1.0
    steps: int | None = None  # optimiser steps; if set, it replaces epochs
    batch_size: int = 1  # traces per forward pass on each process
    accumulation: int = 1  # forward passes per optimiser step
    warmup: float = 0.05  # the share of the steps over which the rate rises; it then falls linearly to zero
    weight_decay: float = 0.0
    max_length: int = 32768  # base tokens of prompt and response; longer traces are counted and left out
    max_traces: int | None = None  # train on a sample of the traces that fit
    only_correct: bool = False  # leave out traces that are marked wrong
    held_out: float = 0.1  # the share of problems that extend and sft leave to the gate
    bf16: bool | None = None  # unset, it is on where a GPU supports it
    gradient_checkpointing: bool | None = None  # unset, it is on with a GPU or a trace of over 4,096 tokens
    save_steps: int = 200  # steps between checkpoints

    def __post_init__(self) -> None:
        check_choice("sft.mode", self.mode, SFT_MODES)
        for key in ("lora_rank", "steps", "batch_size", "accumulation", "max_traces", "save_steps"):
            check_range(f"sft.{key}", getattr(self, key), 1)
        for key in ("first_layers", "last_layers", "lora_alpha", "leak_weight"):
            check_range(f"sft.{key}", getattr(self, key), 0, 1000)
        for key in ("learning_rate", "rows_learning_rate", "weight_decay"):
            check_range(f"sft.{key}", getattr(self, key), 0, 1)
        check_range("sft.epochs", self.epochs, 0.001, 10_000)
        check_range("sft.warmup", self.warmup, 0, 0.99)
        check_range("sft.max_length", self.max_length, 2)
        check_range("sft.held_out", self.held_out, 0, 0.9)


@dataclass
class GateConfig:
    traces: int = 64  # held-out problems to read, one trace of each
    window: int = 2048  # response tokens read of one trace: its start, middle, close and answer
    problems: int = 64  # prompts to sample from
    samples: int = 2  # responses to each; 0 skips the sampled measures
    max_tokens: int | None = None  # per response; unset is generate.max_tokens
    max_excess: float = 0.1  # of bits per byte over the control's
    max_rate_error: float = 1.5  # the factor by which the predicted supertoken rate may miss the true one
    max_leak: float = 0.05  # the share of answer tokens that may be supertokens
    min_savings: float = 0.5  # sampled savings, as a share of what the table saves on the held-out traces
    max_accuracy_drop: float = 0.05  # below the control's

    def __post_init__(self) -> None:
        for key in ("traces", "problems", "max_tokens", "max_rate_error"):
            check_range(f"gate.{key}", getattr(self, key), 1)
        for key in ("samples", "max_excess", "min_savings"):
            check_range(f"gate.{key}", getattr(self, key), 0)
        for key in ("max_leak", "max_accuracy_drop"):
            check_range(f"gate.{key}", getattr(self, key), 0, 1)
        check_range("gate.window", self.window, 16)
