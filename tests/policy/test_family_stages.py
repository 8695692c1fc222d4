"""Each family through `extend`, `sft`, the gate and `generate`, and the branches that only a GPU takes."""

import json
import shutil
import subprocess
from functools import cache

import pytest
import torch
from safetensors.torch import load_file, save_file
from support.engine import on_vllm, supertok_command
from support.miniatures import FAMILIES, TRAINABLE
from support.verl_host import LOOP, PHRASES, question
from transformers import AutoConfig, AutoTokenizer

from supertok_rl.errors import InputError
from supertok_rl.pipeline.gate import gate
from supertok_rl.policy.extend import extend
from supertok_rl.policy.model import decoder_layers, load_model, load_skeleton
from supertok_rl.policy.sft import sft
from supertok_rl.sampling.generate import generate
from supertok_rl.traces.loading import read_traces
from supertok_rl.traces.record import Problem, Trace
from supertok_rl.vocab.api import Supertokens
from supertok_rl.vocab.tokenizer import load_tokenizer

PROBLEMS = [Problem(str(n), ({"role": "user", "content": question(n) * (1 + n)},), "42") for n in range(3)]
QUICK = {
    "extend": {"contexts": 2, "head_tokens": 200},
    "sft": {"steps": 2, "held_out": 0.2, "learning_rate": 1e-2},
    "gate": {"problems": 2, "samples": 1, "max_tokens": 4},
    "generate": {"engine": "transformers", "samples": 1, "max_tokens": 40, "temperature": 0},
}


def traces_of(family):
    facts = FAMILIES[family]
    thoughts = (f"First, add the numbers. {LOOP * (1 + n % 2)}Yes, that works." for n in range(20))
    return [
        Trace(f"{facts.opening}{thought}{facts.closing}\\boxed{{42}}", prompt=question(n))
        for n, thought in enumerate(thoughts)
    ]


@pytest.fixture(scope="module")
def extended(miniature, tmp_path_factory):
    @cache
    def build(family):
        base = miniature(family, quantised=False) if family == "gpt-oss" else miniature(family)
        table, out = Supertokens.from_phrases(PHRASES, base), tmp_path_factory.mktemp(family) / "extended"
        return base, extend(traces_of(family), base, table, out, QUICK)

    return build


def changed(before, after):
    old, new = (load_file(folder / "model.safetensors") for folder in (before, after))
    assert old.keys() == new.keys()
    return {name for name in old if not torch.equal(old[name].float(), new[name].float())}


def assert_greedy(model, file):
    """Each sampled id is the likeliest by one plain pass of transformers, with the log-probability recorded."""
    network, tokenizer = load_model(str(model), bf16=False), load_tokenizer(model)
    for problem, trace in zip(PROBLEMS, read_traces(file), strict=True):
        prompt, ids = tokenizer.chat_prompt_ids(problem.messages), list(trace.token_ids)
        logits = network(input_ids=torch.tensor([prompt + ids])).logits[0, len(prompt) - 1 : -1, : len(tokenizer)]
        assert logits.argmax(1).tolist() == ids
        assert list(trace.logprobs) == pytest.approx(logits.log_softmax(1).max(1).values.tolist(), abs=2e-3)


@pytest.mark.parametrize("family", FAMILIES)
def test_a_family_keeps_its_class_and_files_through_every_stage(family, extended, tmp_path):
    base, model = extended(family)
    taught = sft(traces_of(family), model, tmp_path / "sft", QUICK)
    before, after = AutoConfig.from_pretrained(base), AutoConfig.from_pretrained(taught)
    assert (type(after), after.architectures) == (type(before), before.architectures)
    assert not after.tie_word_embeddings and not after.get_text_config().tie_word_embeddings
    for name in FAMILIES[family].files:
        assert (taught / name).read_bytes() == (base / name).read_bytes()
    assert load_tokenizer(taught).eos_ids == load_tokenizer(base).eos_ids
    assert AutoTokenizer.from_pretrained(taught).decode([len(load_tokenizer(base))]) == PHRASES[0]

    assert "excess_bits" in gate(taught, base, traces_of(family), PROBLEMS, tmp_path / "gate.json", QUICK).measures
    generate(taught, PROBLEMS, tmp_path / "traces.jsonl", QUICK)
    assert_greedy(taught, tmp_path / "traces.jsonl")


@pytest.mark.parametrize("mode", ["layers", "lora", "full"])
def test_sft_leaves_the_vision_tower_out(mode, extended, tmp_path, monkeypatch):
    """DDP fails on a trained parameter that gets no gradient."""
    step = torch.optim.AdamW.step

    def checked_step(optimizer, *arguments):
        assert all(parameter.grad is not None for group in optimizer.param_groups for parameter in group["params"])
        return step(optimizer, *arguments)

    monkeypatch.setattr(torch.optim.AdamW, "step", checked_step)
    _, model = extended("qwen3.5")
    moved = changed(model, sft(traces_of("qwen3.5"), model, tmp_path / "out", {"sft": QUICK["sft"] | {"mode": mode}}))
    assert any("linear_attn" in name for name in moved) and not any("visual" in name for name in moved)


def test_the_skeleton_has_the_shapes_and_no_weights(miniature):
    skeleton, whole = load_skeleton(str(miniature("qwen3.5"))), load_model(str(miniature("qwen3.5")))
    assert all(parameter.is_meta for parameter in skeleton.parameters())
    assert skeleton.num_parameters() == whole.num_parameters()
    assert type(decoder_layers(skeleton)[0]).__name__ == "Qwen3_5DecoderLayer"


def test_gpt_oss_as_shipped_is_refused_and_converts_as_advised(miniature, tmp_path):
    from transformers import AutoModelForCausalLM, Mxfp4Config

    base, table = miniature("gpt-oss"), Supertokens.from_phrases(PHRASES, miniature("gpt-oss"))
    with pytest.raises(InputError, match=r"is quantised \(mxfp4\)"):
        extend(traces_of("gpt-oss"), base, table, tmp_path / "out")
    converted = tmp_path / "converted"
    model = AutoModelForCausalLM.from_pretrained(base, quantization_config=Mxfp4Config(dequantize=True))
    model.save_pretrained(converted, save_original_format=False)
    AutoTokenizer.from_pretrained(base).save_pretrained(converted)
    extend(traces_of("gpt-oss"), converted, table, tmp_path / "out", {"extend": {"init": "mean"}})


def test_no_layer_runs_before_the_trainer_has_placed_the_model(extended, tmp_path, monkeypatch):
    """flash-attn and flash-linear-attention have no kernels for the CPU, where `sft` first holds the model."""
    from transformers import Trainer

    class Placed(Exception):
        pass

    def fail(error):
        def method(*_arguments, **_options):
            raise error

        return method

    _, model = extended("qwen3.5")
    layer = type(decoder_layers(load_skeleton(str(model)))[0])
    monkeypatch.setattr(layer, "forward", fail(NotImplementedError("a kernel for GPUs only")))
    monkeypatch.setattr(Trainer, "train", fail(Placed()))
    with pytest.raises(Placed):
        sft(traces_of("qwen3.5"), model, tmp_path / "out", QUICK)


@pytest.fixture
def fake_gpu(monkeypatch):
    """A card that our own code sees, and no library does."""
    from types import SimpleNamespace

    from supertok_rl.policy import model

    def show(native_bf16):
        def has_bf16(including_emulation=True):
            return native_bf16 or including_emulation

        cuda = SimpleNamespace(is_available=lambda: True, is_bf16_supported=has_bf16)
        monkeypatch.setattr(model, "torch", SimpleNamespace(**vars(torch) | {"cuda": cuda}))

    return show


@pytest.mark.parametrize(("native", "dtype"), [(True, torch.bfloat16), (False, torch.float32)])
def test_a_gpu_gets_sdpa_and_bfloat16_only_if_it_has_that(native, dtype, fake_gpu, miniature):
    fake_gpu(native)
    model = load_model(str(miniature("qwen3")))
    assert (model.dtype, model.config._attn_implementation) == (dtype, "sdpa")


def test_on_a_gpu_extend_keeps_the_older_rows_of_a_float32_model(fake_gpu, bases, phrases, thoughts, tmp_path):
    fake_gpu(True)
    out = extend(thoughts[:30], bases["untied"], phrases, tmp_path / "out", {"extend": QUICK["extend"]})
    old, new = (load_file(folder / "model.safetensors") for folder in (bases["untied"], out))
    assert all(torch.equal(tensor, new[name][: len(tensor)]) for name, tensor in old.items())


def test_on_a_gpu_extend_distils_in_bfloat16(fake_gpu, miniature, tmp_path):
    fake_gpu(True)
    base = miniature("qwen3.5")
    out = extend(traces_of("qwen3.5"), base, Supertokens.from_phrases(PHRASES, base), tmp_path / "out", QUICK)
    assert all(tensor.isfinite().all() for tensor in load_file(out / "model.safetensors").values())


def test_a_model_that_would_be_offloaded_is_refused(fake_gpu, miniature, monkeypatch, tmp_path):
    from transformers import AutoModelForCausalLM

    load = AutoModelForCausalLM.from_pretrained
    too_small = {"device_map": {"model": "cpu", "lm_head": "disk"}, "offload_folder": tmp_path}
    monkeypatch.setattr(AutoModelForCausalLM, "from_pretrained", lambda name, **given: load(name, **given | too_small))
    with pytest.raises(InputError, match="does not fit"):
        load_model(str(miniature("qwen3")), spread=True)


def test_damaged_weights_are_named(miniature, tmp_path):
    base = shutil.copytree(miniature("qwen3"), tmp_path / "base")
    weights = load_file(base / "model.safetensors")
    weights["model.layers.1.mlp.up_proj.weight"][0, 0] = torch.nan
    save_file(weights, base / "model.safetensors", {"format": "pt"})
    with pytest.raises(InputError, match=r"not finite in model\.layers\.1\.mlp\.up_proj"):
        sft(traces_of("qwen3"), base, tmp_path / "out", {"sft": {"control": True}})


def test_the_launcher_leaves_precision_to_the_settings(repo):
    from accelerate.commands.launch import _validate_launch_command, launch_command_parser
    from accelerate.utils.launch import prepare_multi_gpu_env

    given = ["--config_file", str(repo / "recipes/accelerate_fsdp.yaml"), "--num_processes=2", "--main_process_port=0"]
    arguments, *_ = _validate_launch_command(launch_command_parser().parse_args([*given, "-m", "supertok_rl"]))
    environment = prepare_multi_gpu_env(arguments)
    wanted = {"ACCELERATE_USE_FSDP": "true", "FSDP_VERSION": "2", "ACCELERATE_MIXED_PRECISION": "no"}
    assert {name: environment[name] for name in wanted} == wanted


@pytest.mark.exhaustive
@pytest.mark.parametrize("family", TRAINABLE)
def test_vllm_samples_an_extended_model_as_transformers_does(family, extended, tmp_path):
    _, model = extended(family)
    rows = ({"prompt": list(problem.messages), "answer": "42"} for problem in PROBLEMS)
    (tmp_path / "problems.jsonl").write_text("\n".join(map(json.dumps, rows)))
    settings = QUICK["generate"] | {"engine": "vllm", "max_prompt_tokens": 128, "batch_size": 2}
    command = [
        "generate",
        "--problems",
        tmp_path / "problems.jsonl",
        "--model",
        model,
        "--out",
        tmp_path / "traces.jsonl",
    ]
    command += [f"--set=generate.{key}={value}" for key, value in settings.items()]
    subprocess.run(supertok_command(*command), env=on_vllm(), check=True)
    assert_greedy(model, tmp_path / "traces.jsonl")
