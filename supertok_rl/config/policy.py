"""Settings of the initial policy: its new rows, its SFT, and the gate before GRPO."""

from dataclasses import dataclass

from supertok_rl.config.setting import Result, Section, setting

SFT_MODES = ("layers", "lora", "rows", "full")

_EXTENSION, _SFT, _GATE = Result.EXTENSION, Result.SFT, Result.GATE


@dataclass
class ExtendConfig(Section):
    init: str = setting("distill", _EXTENSION, "`mean` averages the parts' rows.", choices=("distill", "mean"))
    traces: int = setting(2000, _EXTENSION, "The most traces to sample from.", 1)
    contexts: int | None = setting(None, _EXTENSION, "Snippets for a usual supertoken. Unset, 5, or 20 on a GPU.", 1)
    learning_rate: float = setting(0.25, _EXTENSION, "Of the input rows, as a share of a typical entry.", 0, 10)
    head_tokens: int | None = setting(None, _EXTENSION, "Positions to fit output rows on. Unset, by the table.", 1)
    leak_weight: float = setting(4.0, _EXTENSION, "Extra weight on keeping supertokens out of answers.", 0, 1000)
    max_cost: float | None = setting(1.5, _EXTENSION, "Nats that a saved step may cost. Null keeps every phrase.", 0)


@dataclass
class SftConfig(Section):
    objective: str = setting(
        "auto", _SFT, "`auto` distils on a model's own traces only.", choices=("auto", "distill", "cross_entropy")
    )
    mode: str | None = setting(
        None, _SFT, "What trains beside the new rows. Unset, lora to distil, and else layers.", choices=SFT_MODES
    )
    cut: bool = setting(False, _SFT, "Cut right traces after their settled answer and one check.")
    control: bool = setting(False, _SFT, "Run the same SFT without supertokens. `run` does both.")
    first_layers: int = setting(2, _SFT, "Layers that train at the start, in mode `layers`.", 0, 1000)
    last_layers: int = setting(2, _SFT, "Layers that train at the end, in mode `layers`.", 0, 1000)
    lora_rank: int = setting(16, _SFT, "LoRA's rank, on every linear layer but the head.", 1)
    lora_alpha: float = setting(32.0, _SFT, "LoRA's alpha.", 0, 1000)
    learning_rate: float | None = setting(None, _SFT, "Unset, by the mode and the model's width.", 0, 1)
    rows_learning_rate: float = setting(0.003, _SFT, "Of the new rows, as a share of a typical entry.", 0, 1)
    leak_weight: float = setting(4.0, _SFT, "Extra weight on keeping supertokens out of answers.", 0, 1000)
    epochs: float = setting(1.0, _SFT, "Passes over the traces.", 0.001, 10_000)
    steps: int | None = setting(None, _SFT, "Optimiser steps, in place of epochs.", 1)
    batch_size: int = setting(1, _SFT, "Traces of like length per forward pass on each process.", 1)
    accumulation: int = setting(1, _SFT, "Forward passes per optimiser step.", 1)
    warmup: float = setting(0.05, _SFT, "The share of steps in which the rate rises. It then falls to 0.", 0, 0.99)
    weight_decay: float = setting(0.0, _SFT, "AdamW's, on the old matrices.", 0, 1)
    max_length: int = setting(32768, _SFT, "Base tokens of prompt and response. Longer traces are left out.", 2)
    max_traces: int | None = setting(None, _SFT, "Train on a sample of this many of the traces that fit.", 1)
    only_correct: bool = setting(False, _SFT, "Leave out traces that are marked wrong.")
    held_out: float = setting(
        0.1, _EXTENSION | _SFT | _GATE, "The share of problems left to the gate; at most mining.held_out.", 0, 0.9
    )
    bf16: bool | None = setting(None, _SFT, "Unset, on where a GPU has it. Trained weights are held in float32.")
    gradient_checkpointing: bool | None = setting(None, Result.NONE, "Unset, on with a GPU or over 4,096 tokens.")
    save_steps: int = setting(200, Result.NONE, "Steps between checkpoints.", 1)


@dataclass
class GateConfig(Section):
    traces: int = setting(64, _GATE, "Held-out problems to read, one trace of each.", 1)
    window: int = setting(2048, _GATE, "Response tokens read of a trace: its start, middle, close and answer.", 16)
    problems: int = setting(64, _GATE, "Prompts to sample from.", 1)
    samples: int = setting(2, _GATE, "Responses to each prompt. 0 skips the sampled measures.", 0)
    max_tokens: int | None = setting(None, _GATE, "Tokens per response. Unset, generate.max_tokens.", 1)
    max_distance: float = setting(0.12, _GATE, "The most nats a token from the control, over any parse.", 0)
    min_entropy: float = setting(0.9, _GATE, "The least entropy, as a share of the control's.", 0)
    max_excess: float = setting(0.1, _GATE, "After cross-entropy, the most bits per byte over the control's.", 0)
    max_rate_error: float = setting(1.5, _GATE, "After cross-entropy, the factor that the phrase rate may be off.", 1)
    max_leak: float = setting(0.05, _GATE, "The share of answer tokens that may be supertokens.", 0, 1)
    min_savings: float = setting(0.5, _GATE, "Sampled savings, as a share of the table's on held-out traces.", 0)
    max_step_growth: float = setting(0.0, _GATE, "How far sampled steps may exceed the control's, as a share.", 0)
    max_accuracy_drop: float = setting(0.05, _GATE, "How far accuracy may be below the control's.", 0, 1)
