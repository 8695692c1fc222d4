import numpy as np
import pytest
from support.tiny import tiny_tokenizer

from supertok_rl.policy.examples import ANSWER, PROMPT, THINKING, ExampleMaker
from supertok_rl.traces.record import Trace
from supertok_rl.vocab.tokenizer import load_tokenizer

BODY = "So. Let me check\n</think>\n\nSo. Let me check"
TURN = "<|im_start|>user\nQ<|im_end|>\n<|im_start|>assistant\n"


def text_of(example, tokenizer, role=None):
    return tokenizer.decode(example.ids if role is None else example.ids[example.roles == role])


@pytest.mark.parametrize("opens", [False, True])
@pytest.mark.parametrize("opening", ["", "<think>\n"])
def test_thinking_is_opened_exactly_once(opens, opening):
    tokenizer = load_tokenizer(tiny_tokenizer(opens_thinking=opens, special_think_tags=True))
    example = ExampleMaker(tokenizer).make(Trace(opening + BODY, prompt="Q"))
    assert text_of(example, tokenizer) == f"{TURN}<think>\n{BODY}<|im_end|>"
    assert text_of(example, tokenizer, PROMPT) == TURN + "<think>\n" * opens
    assert text_of(example, tokenizer, ANSWER) == "\n\nSo. Let me check<|im_end|>"


def test_only_thinking_is_merged(bases, phrases):
    tokenizer = load_tokenizer(bases["untied"])
    example = ExampleMaker(tokenizer).make(Trace(BODY, prompt="So. Let me check"))
    merged = example.merged(phrases)
    assert merged.roles[merged.ids >= phrases.first_id].tolist() == [THINKING]
    assert phrases.expand(merged.ids) == example.ids.tolist()


@pytest.mark.parametrize(
    ("trace", "ends"),
    [(Trace("<think>\nSo"), False), (Trace(BODY, truncated=True), False), (Trace("No tags"), True)],
)
def test_only_a_finished_response_teaches_the_end(bases, trace, ends):
    maker = ExampleMaker(tokenizer := load_tokenizer(bases["untied"]))
    assert (maker.make(trace).ids[-1] == tokenizer.eos_id) == ends
    assert maker.counts["unfinished"] == (not ends)


def test_stored_ids_lose_their_padding_unknown_ids_and_old_parse(extended, phrases):
    maker = ExampleMaker(tokenizer := load_tokenizer(extended["tied"]))
    text = "<think>\n" + BODY
    ids = [len(tokenizer) + 3, *phrases.merge(tokenizer.encode(text)), tokenizer.eos_id, *[tokenizer.pad_id] * 5]
    stored, plain = maker.make(Trace(text, prompt="Q", token_ids=ids)), maker.make(Trace(text, prompt="Q"))
    assert np.array_equal(stored.ids, plain.ids)
    assert maker.counts["unknown_ids"] == 1


def test_a_prompt_already_in_the_template_is_not_wrapped_again(bases):
    tokenizer = load_tokenizer(bases["untied"])
    assert text_of(ExampleMaker(tokenizer).make(Trace(BODY, prompt=TURN)), tokenizer, PROMPT) == TURN


def test_an_abridged_trace_keeps_its_prompt_start_and_answer(bases):
    tokenizer = load_tokenizer(bases["untied"])
    short = ExampleMaker(tokenizer).make(Trace("Okay" + " the" * 5000 + "</think>Yes", prompt="Q")).abridged(64)
    assert short.response_length <= 64
    assert text_of(short, tokenizer).startswith(f"{TURN}<think>\nOkay the")
    assert text_of(short, tokenizer).endswith(" the</think>Yes<|im_end|>")


def test_an_abridged_trace_fits_the_context(bases):
    example = ExampleMaker(load_tokenizer(bases["untied"])).make(Trace(" the" * 500, prompt=" the" * 500))
    assert 50 < len(example.abridged(512, context=100)) <= 100
