"""Thinking tags beyond <think>: vLLM's, the user's own, and unknown ones."""

import re
from importlib.util import find_spec
from pathlib import Path

import pytest
from support.tiny import tiny_tokenizer

from supertok_rl import Detector, Reward, annotate, mine
from supertok_rl.config import as_config
from supertok_rl.errors import ConfigError
from supertok_rl.grading.grader import Grader
from supertok_rl.policy.examples import ANSWER, ExampleMaker
from supertok_rl.traces import thinking
from supertok_rl.traces.record import Trace
from supertok_rl.vocab.tokenizer import load_tokenizer

LOOP = "Wait, that is not right. Let me check that again. "


@pytest.fixture(scope="module")
def tokenizer():
    return load_tokenizer(tiny_tokenizer())


def test_every_tag_of_vllms_reasoning_parsers_is_known():
    if (vllm := find_spec("vllm")) is None:
        pytest.skip("needs vLLM's source")
    source = "".join(path.read_text() for path in Path(vllm.origin).with_name("reasoning").glob("*_parser.py"))
    for side, known in (("start", thinking.openings_of), ("end", thinking.closings_of)):
        tags = re.findall(
            rf'def (?:reasoning_)?{side}_(?:token|str)\(self\).*:\s+(?:""".*"""\s+)?return "(.*)"', source
        )
        assert len(set(tags)) >= 4 and set(tags) <= known(thinking.STYLES).keys()


@pytest.mark.parametrize(
    "pair", [("<plan>", "</plan>"), ("<go>", "</think>"), ("<think>", "DONE"), ("思考：", "回答：")]
)
def test_the_users_pair_reaches_all_that_reads_thinking(tokenizer, pair):
    (opening, closing), config = pair, as_config({"moves": {"thinking_tags": list(pair)}})
    text = f"{opening}{LOOP * 2}\\boxed{{3}}{closing}{' The sum of both is 4.' * 9}"
    reward = Reward(tokenizer, config=config)
    assert reward(text, "4").acc == reward("<think>a</think>4", "4").acc == 1
    assert reward(f"{opening}\\boxed{{4}}", "4").truncated == reward("4", "4", prompt=f"Q{opening}\n").truncated == 1
    assert annotate(text, config).thinking.end == text.index(closing)

    stream = Detector(tokenizer, config).stream()
    assert stream.push(tokenizer.encode(opening + LOOP * 200))
    assert tokenizer.decode(stream.closing_ids).strip() == closing

    example = ExampleMaker(tokenizer, config.moves).make(Trace(text, prompt="Q"))
    assert tokenizer.decode(example.ids[example.roles == ANSWER].tolist()).startswith(" The sum")
    traces = [Trace(f"{opening}Let me check {n} again.{closing} The sum of both is {n}.") for n in range(40)]
    table = mine(traces, tokenizer, size=20, config=config)
    assert len(table) and not any("sum" in entry.text for entry in table)


@pytest.mark.parametrize("tags", [["<a>"], ["", "</a>"], ["##", "###"], ["<" * 65, "a"]])
def test_a_pair_that_cannot_work_is_refused(tags):
    with pytest.raises(ConfigError, match="thinking_tags"):
        as_config({"moves": {"thinking_tags": tags}})


@pytest.mark.parametrize(
    ("opening", "closing"),
    [("<musing>", "</musing>"), ("<|begin_of_plan|>", "<|end_of_plan|>"), ("[SCRATCH]", "[/SCRATCH]")],
)
def test_an_unknown_tag_is_reported_and_its_thinking_is_not_paid(opening, closing, caplog, monkeypatch):
    monkeypatch.setattr(thinking, "_reported_tags", set())
    grade = Grader()
    assert not grade(f"{opening}It could be \\boxed{{63}}, or", "63").correct
    assert grade(f"{opening}Perhaps \\boxed{{36}}. No.{closing}The answer is 63.", "63").correct
    assert grade(f"{opening}\\boxed{{63}}{closing}", "63").correct
    assert caplog.text.count(opening) == 1 and "moves.thinking_tags" in caplog.text


def test_an_unknown_tag_that_ends_the_prompt_is_reported(caplog, monkeypatch):
    monkeypatch.setattr(thinking, "_reported_tags", set())
    annotate("4", prompt="Q<|assistant|>")
    assert not caplog.text
    annotate("4", prompt="Q<my_think>\n")
    assert "<my_think>" in caplog.text


def test_granites_tags_are_plain_words_elsewhere(tokenizer):
    reward = Reward(tokenizer)
    assert reward("Good question. Here is my thought process: add. \\boxed{4}", "4").acc == 1
    assert annotate("Sure. Here is my response: 4").closed is False
    assert annotate("Here is").thinking.end == 7 and annotate("Here is a b c. " * 9).novelty < 0.2
