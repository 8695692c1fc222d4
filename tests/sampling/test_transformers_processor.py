import pytest
import torch
from support.looping import Script, fresh_text, looping_text
from support.tiny import build_tiny_model
from transformers import AutoModelForCausalLM, AutoTokenizer

from supertok_rl.errors import ConfigError
from supertok_rl.sampling.loop import Stop
from supertok_rl.sampling.transformers_processor import EarlyStop
from supertok_rl.stopping.detector import Detector
from supertok_rl.vocab.tokenizer import load_tokenizer

QUICK = {"stopping": {"window": 8}}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return build_tiny_model(tmp_path_factory.mktemp("model"), opens_thinking=True, layers=1)


@pytest.fixture(scope="module")
def model(folder):
    return AutoModelForCausalLM.from_pretrained(folder)


@pytest.fixture(scope="module")
def prompts(folder):
    chats = [[{"role": "user", "content": question}] for question in ("Add 12 and 30.", "Sum?")]
    tokenizer = AutoTokenizer.from_pretrained(folder, padding_side="left")
    return tokenizer.apply_chat_template(chats, add_generation_prompt=True, padding=True, return_tensors="pt")


def test_only_the_looping_row_is_closed_and_the_processor_can_be_used_again(folder, model, prompts):
    tokenizer, width = load_tokenizer(folder), prompts["input_ids"].shape[1]
    looping, sound = Script(tokenizer, looping_text()), Script(tokenizer, fresh_text(30))
    stream, processor = Detector(tokenizer, QUICK).stream(), EarlyStop(folder, QUICK)
    assert stream.push(looping.thinking)
    expected = {looping: looping.stopped_at(stream.stop_at), sound: sound.unstopped}

    for scripts in ([looping, sound], [sound, looping]):

        def recite(input_ids, scores, scripts=scripts):
            for row, written in enumerate(input_ids[:, width:].tolist()):
                if tokenizer.eos_id not in written:
                    scores[row, scripts[row].next_id(written)] += 100
            return scores

        output = model.generate(**prompts, max_new_tokens=900, logits_processor=[recite, processor])
        for script, ids, stop in zip(scripts, output[:, width:].tolist(), processor.stops, strict=True):
            assert [token for token in ids if token != tokenizer.pad_id] == expected[script]
            assert stop == (Stop(stream.stop_at, "confusion") if script is looping else None)


def test_the_budget_leaves_room_and_raw_logits_stay_raw(folder, model, prompts):
    torch.manual_seed(0)
    tokenizer, processor = load_tokenizer(folder), EarlyStop(folder, max_new_tokens=20)
    options = {"do_sample": True, "output_logits": True, "return_dict_in_generate": True}
    output = model.generate(**prompts, max_new_tokens=20, logits_processor=[processor], **options)
    assert [stop.reason for stop in processor.stops] == ["budget", "budget"]
    assert tokenizer.decode(output.sequences[0, :-5].tolist()).endswith("\n</think>\n\n")
    assert torch.stack(output.logits).isfinite().all()


@pytest.mark.parametrize("mode", [{"num_beams": 3}, {"prompt_lookup_num_tokens": 4}])
def test_decoding_that_rewrites_its_rows_is_an_error(folder, model, mode):
    prompt = torch.tensor([[7, 8, 9, 10, 7, 8, 9, 10, 7, 8]])
    with pytest.raises(ConfigError, match="beam search and assisted decoding"):
        model.generate(prompt, max_new_tokens=30, logits_processor=[EarlyStop(folder)], **mode)
