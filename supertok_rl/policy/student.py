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
_ROW_RATES_IN_DISTILLING = {"input": 6.0, "output": 0.3}


class Student(nn.Module):
    """Unless everything trains, the new rows learn as float32 shifts beside the frozen matrices.

    The optimiser then holds no state for old rows, and cannot move them. Given the `base_size` of the vocabulary, the
    student gets a teacher to distil from. Without it, it learns by cross-entropy.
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
            self._hooks.append(model.get_input_embeddings().register_forward_hook(self._shift_inputs))
        self._adapters: list[Any] = []  # a list, so that the model is not registered a second time
        if settings.mode == "lora":
            self._adapters.append(_with_lora(model, settings))
        for parameter in self.trained().values():  # an update is often below bf16's precision
            parameter.data = parameter.data.float()

    def _matrices(self) -> dict[str, Tensor]:
        return {"input": self.model.get_input_embeddings().weight, "output": self.model.get_output_embeddings().weight}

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
            groups.append({"params": [shift], "lr": share * typical_entry(matrices[name])})
        return [group for group in groups if group["params"]]

    def forward(
        self, input_ids: Tensor, labels: Tensor, in_answer: Tensor, usual_tokens: float, spelled: Any = None
    ) -> dict[str, Tensor]:
        """`labels[b, t]` is the token after `input_ids[b, t]`, and `spelled` is from `teacher_inputs`.

        The sum is divided by a batch's usual count of tokens. Its own count would make a token of a short trace weigh
        more, and the policy would learn to skip its checks.
        """
        if self.teacher is not None:
            lesson, groups = self.teacher(**spelled), Groups.of(self.table, self.teacher.base_size, labels.device)
        scored = labels != IGNORED
        states, labels, in_answer = final_states(self.model, input_ids)[scored], labels[scored], in_answer[scored]
        head = self.model.get_output_embeddings()

        def loss_of(chunk: slice, states: Tensor, weight: Tensor, *rest: Tensor) -> Tensor:
            logits = nn.functional.linear(states, weight, None if head.bias is None else rest[0])
            if self.shifts:
                logits[:, self.new] += nn.functional.linear(states, rest[-1]).to(logits.dtype)
            log_probs = finish_logits(self.model, logits).log_softmax(1)
            if self.teacher is None:
                loss = nn.functional.nll_loss(log_probs, labels[chunk], reduction="sum")
            else:
                wanted = self.teacher.probabilities(lesson, chunk)
                loss = groups.loss(log_probs, wanted, lesson.options[chunk], lesson.shares[chunk])
            if self.new.stop and self.settings.leak_weight and in_answer[chunk].any():
                loss = loss + self.settings.leak_weight * leak_loss(log_probs, self.new, in_answer[chunk])
            return loss

        weights = [head.weight, head.bias, self.shifts.get("output")]
        total = chunked_sum(loss_of, states, [w for w in weights if w is not None], rows_per_chunk(len(head.weight)))
        return {"loss": total / usual_tokens}

    @torch.no_grad()
    def merged(self) -> Model:
        """The plain model with all that was learnt. The student is spent after this."""
        for hook in self._hooks:
            hook.remove()
        for name, shift in self.shifts.items():
            matrix = self._matrices()[name]
            matrix[self.new] = (matrix[self.new].float() + shift).to(matrix.dtype)
        return self._adapters[0].merge_and_unload() if self._adapters else self.model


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
