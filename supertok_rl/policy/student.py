"""The model as SFT sees it: what trains in each mode, the loss, and the merge back into a plain model."""

import os
import re
from typing import Any

import torch
from torch import Tensor, nn

from supertok_rl.config.policy import SftConfig
from supertok_rl.policy.choices import Groups, leak_loss
from supertok_rl.policy.loss import chunked_sum
from supertok_rl.policy.model import (
    Model,
    decoder_layers,
    final_states,
    finish_logits,
    rows_per_chunk,
    shift_embeddings,
    typical_entry,
    untie,
)
from supertok_rl.policy.teacher import Teacher
from supertok_rl.vocab.table import Supertokens

IGNORED = -100  # the label of prompts and padding
# As tried on a model of this width. They fall with its square root, which gives an 8B model the rates in common use.
_LEARNING_RATES, _TRIED_WIDTH = {"lora": 5e-4, "layers": 1e-4, "full": 3e-5, "rows": 0.0}, 576
# `extend` has fitted the output rows to the same loss, so steps mostly add noise. The input rows still have far to go.
_ROW_RATES_IN_DISTILLING = {"input": 6.0, "output": 0.3, "shared": 1.0}


class Student(nn.Module):
    """Unless everything trains, the new rows learn as float32 shifts beside the frozen matrices.

    The optimiser then holds no state for old rows. Given the `base_size` of the vocabulary, the student gets a teacher
    to distil from. Without it, it learns by cross-entropy.

    In distilling, a first part's output row and its phrases' also share a shift. The first part has to give up the
    probability that its phrases take, or the group as a whole is too likely.
    """

    def __init__(
        self, model: Model, table: Supertokens | None, settings: SftConfig, base_size: int | None = None
    ) -> None:
        super().__init__()
        self.model, self.table, self.settings = model, table, settings
        self.new = slice(0, 0) if table is None else slice(table.first_id, table.first_id + len(table))
        self._no_split_modules = sorted({type(layer).__name__ for layer in decoder_layers(model)})  # FSDP's units
        self.shifts = nn.ParameterDict()
        self._hooks: list[Any] = []
        if table is not None:
            untie(model)
        self._unfreeze()
        self.teacher = None
        if base_size is not None:  # FSDP cannot give one weight to two of its units
            self.teacher = Teacher(model, base_size, shares_weights=os.environ.get("ACCELERATE_USE_FSDP") != "true")
        if table is not None and settings.mode != "full":
            for name, matrix in self._matrices().items():
                self.shifts[name] = torch.zeros_like(matrix[self.new], dtype=torch.float32)
            if settings.objective == "distill" and settings.mode != "rows":
                own = self.shifts["output"]
                self.shifts["shared"] = own.new_zeros(len(self._groups().firsts), own.shape[1])
            self._hooks.append(model.get_input_embeddings().register_forward_hook(self._shift_inputs))
        self._adapters: list[Any] = []  # a list, so that the model is not registered a second time
        if settings.mode == "lora":
            self._adapters.append(_with_lora(model, settings))
        for parameter in self.trained().values():  # an update is often below bf16's precision
            parameter.data = parameter.data.float()

    def _matrices(self) -> dict[str, Tensor]:
        return {"input": self.model.get_input_embeddings().weight, "output": self.model.get_output_embeddings().weight}

    def _groups(self, device: torch.device | None = None) -> Groups:
        base_size = self.new.start if self.teacher is None else self.teacher.base_size
        return Groups.of(self.table, base_size, device or torch.device("cpu"))

    def _shift_inputs(self, embedding: nn.Module, inputs: tuple[Tensor], embedded: Tensor) -> Tensor:
        return shift_embeddings(embedding, inputs[0], embedded, self.new.start, self.shifts["input"])

    def _unfreeze(self) -> None:
        settings, layers = self.settings, decoder_layers(self.model)
        if settings.mode == "full":
            # A multimodal model's other parts get no gradient, which DDP would wait for.
            for module in (self.model.get_decoder(), self.model.get_output_embeddings()):
                module.requires_grad_(True)
        elif settings.mode == "layers":
            layers[: settings.first_layers].requires_grad_(True)
            layers[max(0, len(layers) - settings.last_layers) :].requires_grad_(True)

    def trained(self) -> dict[str, nn.Parameter]:
        return {name: parameter for name, parameter in self.named_parameters() if parameter.requires_grad}

    def parameter_groups(self) -> list[dict[str, Any]]:
        settings, matrices = self.settings, self._matrices()
        rate = settings.learning_rate
        if rate is None:
            rate = _LEARNING_RATES[str(settings.mode)] * min(1, _TRIED_WIDTH / matrices["input"].shape[1]) ** 0.5
        rest = [parameter for parameter in self.model.parameters() if parameter.requires_grad]
        groups = [
            {"params": [p for p in rest if p.ndim > 1], "lr": rate, "weight_decay": settings.weight_decay},
            {"params": [p for p in rest if p.ndim <= 1], "lr": rate},
        ]
        for name, shift in self.shifts.items():
            share = settings.rows_learning_rate * (1 if self.teacher is None else _ROW_RATES_IN_DISTILLING[name])
            groups.append({"params": [shift], "lr": share * typical_entry(matrices.get(name, matrices["output"]))})
        return [group for group in groups if group["params"]]

    def forward(
        self, input_ids: Tensor, labels: Tensor, in_answer: Tensor, usual_tokens: float, spelled: Any = None
    ) -> dict[str, Tensor]:
        """`labels[b, t]` is the token after `input_ids[b, t]`, and `spelled` is from `teacher_inputs`.

        The sum is divided by a batch's usual count of tokens. Its own count would make a token of a short trace weigh
        more, and the policy would learn to skip its checks.
        """
        lesson = None if self.teacher is None else self.teacher(**spelled)
        scored, groups = labels != IGNORED, self._groups(labels.device)
        previous = nn.functional.pad(labels, (1, -1), value=IGNORED)[scored]  # a response's first step has none
        states, labels, in_answer = final_states(self.model, input_ids)[scored], labels[scored], in_answer[scored]
        weights = self._head_weights()

        def loss_of(chunk: slice, own_states: Tensor, *leaves: Tensor) -> Tensor:
            own_weights = dict(zip(weights, leaves, strict=True))
            log_probs = self._logits(own_states, own_weights, groups).log_softmax(1)
            if self.teacher is None or lesson is None:
                loss = nn.functional.nll_loss(log_probs, labels[chunk], reduction="sum")
            else:
                with torch.no_grad():
                    before_chunk = self._logits(states[[chunk.start - 1]], own_weights, groups)
                    came = previous[chunk]  # the shares are joined, since joining the logits would copy them all
                    passed_over = torch.cat(
                        [groups.shares(before_chunk, came[:1]), groups.shares(log_probs[:-1], came[1:])]
                    )
                    wanted = groups.left_over(self.teacher.probabilities(lesson, chunk), passed_over)
                loss = groups.loss(log_probs, wanted, lesson.options[chunk], lesson.shares[chunk])
            if self.new.stop and self.settings.leak_weight and in_answer[chunk].any():
                loss = loss + self.settings.leak_weight * leak_loss(log_probs, self.new, in_answer[chunk])
            return loss

        total = chunked_sum(loss_of, states, list(weights.values()), rows_per_chunk(len(weights["weight"])))
        return {"loss": total / usual_tokens}

    def _head_weights(self) -> dict[str, Tensor]:
        head = self.model.get_output_embeddings()
        weights = {"weight": head.weight, "bias": head.bias}
        weights |= {name: shift for name, shift in self.shifts.items() if name != "input"}
        return {name: weight for name, weight in weights.items() if weight is not None}

    def _logits(self, states: Tensor, weights: dict[str, Tensor], groups: Groups) -> Tensor:
        logits = nn.functional.linear(states, weights["weight"], weights.get("bias"))
        if self.shifts:
            columns, added = _output_shifts(groups, weights)
            logits.index_add_(1, columns, nn.functional.linear(states, added).to(logits.dtype))
        return finish_logits(self.model, logits)

    @torch.no_grad()
    def merged(self) -> Model:
        """The plain model with all that was learnt. The student is spent after this."""
        for hook in self._hooks:
            hook.remove()
        if self.shifts:
            changes = (self.new, self.shifts["input"]), _output_shifts(self._groups(), self._head_weights())
            for matrix, (rows, added) in zip(self._matrices().values(), changes, strict=True):
                matrix[rows] = (matrix[rows].float() + added).to(matrix.dtype)
        return self._adapters[0].merge_and_unload() if self._adapters else self.model


def _output_shifts(groups: Groups, shifts: dict[str, Tensor]) -> tuple[Tensor, Tensor]:
    """The output rows that move, and what is added to each."""
    new = torch.arange(groups.new.start, groups.new.stop, device=groups.firsts.device)
    if "shared" not in shifts:
        return new, shifts["output"]
    shared = shifts["shared"]
    return torch.cat([new, groups.firsts]), torch.cat([shifts["output"] + shared[groups.of_phrase], shared])


def _with_lora(model: Model, settings: SftConfig) -> Any:
    from peft import LoraConfig, get_peft_model

    decoder = set(model.get_decoder().modules())
    elsewhere = [name for name, module in model.named_modules() if name and module not in decoder]
    lora = LoraConfig(
        r=settings.lora_rank,
        lora_alpha=settings.lora_alpha,
        target_modules="all-linear",
        exclude_modules="|".join(map(re.escape, elsewhere)),  # a list would also match by the ends of names
    )
    return get_peft_model(model, lora)
