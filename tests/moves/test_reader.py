"""The streaming reader and the delimiters, against plain versions of each and on arbitrary bytes."""

import re
from itertools import combinations, pairwise

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.reasoning import CUES, fresh, thinkings

from supertok_rl import annotate
from supertok_rl.config import Config
from supertok_rl.config.reward import MovesConfig
from supertok_rl.errors import InputError
from supertok_rl.moves import reader, reading
from supertok_rl.moves.reading import MoveReader
from supertok_rl.moves.tables import load_tables, new_streams, read_whole, restart, text_bytes
from supertok_rl.traces.thinking import (
    STYLES,
    THINK,
    answer_text,
    closings_of,
    opening_style,
    openings_of,
    prompt_opening,
    split_thinking,
)

TAGS = [*openings_of(STYLES), *closings_of(STYLES)]
PIECES = [*TAGS, *(tag[:-2] for tag in TAGS), *CUES, *"  \n\n.<a1é等😀\0\ud800", "等等，", "验证", "-" * 47, "7" * 31]
odd_texts = st.lists(st.sampled_from(PIECES) | st.text(max_size=4), max_size=30).map("".join)
odd_bytes = st.lists(odd_texts.map(lambda text: text_bytes(text).tobytes()[:-1]) | st.binary(max_size=6), max_size=4)
openings = st.sampled_from([False, False, True, *STYLES[:3], STYLES[-1]])


def words_of(text):
    return read_whole(load_tables(), text_bytes(text))[1]


@settings(max_examples=300)
@given(odd_bytes.map(b"".join), st.lists(st.integers(0, 300)), openings)
def test_any_bytes_in_any_chunks_read_the_same(raw, cuts, opened):
    data = np.frombuffer(bytearray(raw + b" "), np.uint8)
    whole, expected = read_whole(load_tables(), data, opened)
    for edges in (sorted([0, *cuts, len(data)]), range(len(data) + 1)):
        pool, found = new_streams(2), []
        restart(pool, 1, opened)
        for start, end in pairwise(edges):
            words = np.empty(len(data) + 8, reader.WORD)
            count = reader.read(load_tables(), pool[1], data[start:end], words)
            assert count <= reader.room_for(len(data[start:end]))
            found += words[:count].tolist()
        assert found == expected.tolist()
        assert pool[1].tobytes() == whole.tobytes()
        assert not any(pool[0].tobytes())


@settings(max_examples=400)
@given(odd_texts, openings)
def test_the_stream_finds_the_thinking_where_the_text_split_does(text, opened):
    found, expected = MoveReader(Config().moves).read(text, opened).thinking, split_thinking(text, opened=opened)
    assert (found.opened, found.closed, found.style) == (expected.opened, expected.closed, expected.style)
    for name in ("start", "end", "answer_start"):
        assert getattr(found, name) == len(text_bytes(text[: getattr(expected, name)])) - 1


@settings(max_examples=300)
@given(odd_texts | thinkings)
def test_spans_are_ordered_and_inside_the_thinking(text):
    found, thinking = annotate(text), split_thinking(text)
    assert (found.thinking.start, found.thinking.end) == (thinking.start, thinking.end)
    for spans in (found.moves, found.cycles, found.repeats):
        assert all(before.end <= after.start for before, after in pairwise(spans))
    for span in (*found.moves, *found.cycles, *found.recoveries, *found.repeats):
        assert thinking.start <= span.start < span.end <= thinking.end
        assert 0 <= span.novelty <= 1
    assert all(move.start < move.cue_end <= move.end for move in found.moves)
    assert np.sum(found.transitions) == max(len(found.moves) - 1, 0)


@given(st.lists(st.sampled_from(["ab", "AB", "cd", "é", "É", "12", "xy", "k"]), min_size=5, max_size=60))
def test_repeats_match_a_plain_set_of_contexts(tokens):
    folded, seen, expected = [None] * 4 + [token.lower() for token in tokens], set(), []
    for index in range(4, len(folded)):
        contexts = {(*three, folded[index]) for three in combinations(folded[index - 4 : index], 3)}
        expected.append(bool(contexts & seen) and index > 7)
        seen |= contexts
    found = (words_of(", ".join(tokens))["times"] > 0).tolist()
    assert sum(a != b for a, b in zip(found, expected, strict=True)) <= 1  # a slot can be overwritten


def test_a_filler_does_not_hide_a_repeat():
    said = fresh(60)
    padded = re.sub(r"(\w+ \w+ \w+) ", r"\1 um ", said)
    assert (words_of(f"{said}. {padded}")["times"][60:] > 0).sum() >= 55


def test_a_repeat_is_remembered_far_back_and_new_text_is_not_mistaken_for_one():
    numbers = " ".join(map(str, range(8000)))
    times = words_of(f"{numbers} {numbers}")["times"]
    assert (times[:8000] > 0).mean() < 0.001
    assert (times[8000:] > 0).mean() > 0.95


@pytest.mark.parametrize("unit", ["!", "\n", "142857", "=-", "好", "ha"])
def test_a_loop_without_spaces_shows_as_repeats(unit):
    times = words_of(unit * 4000)["times"]
    assert len(times) > 50
    assert (times > 0).mean() > 0.85


def test_a_response_past_the_limit_is_refused(monkeypatch):
    monkeypatch.setattr(reading, "MAX_RESPONSE_BYTES", 100)
    with pytest.raises(InputError, match="the limit"):
        annotate("x" * 200)


@pytest.mark.parametrize("style", STYLES, ids=lambda style: style.name)
def test_each_style_is_found_with_its_opening_in_the_response_the_prompt_or_nowhere(style):
    rest = f"Wait, add them.{style.closing_text}4"
    nowhere = [] if style.is_prose else [(rest, None)]
    for text, prompt in ((style.opening + rest, None), (rest, f"Q{style.opening}\n"), *nowhere):
        thinking = split_thinking(text, prompt)
        assert text[thinking.start : thinking.end].strip() == "Wait, add them."
        assert answer_text(text, thinking).strip() == "4"
        assert [move.category for move in annotate(text, prompt=prompt).moves] == ["backtracking"]


def test_thinking_may_mention_other_tags():
    text = "<think>They want <reasoning> and </reasoning> round it.</think>4"
    assert answer_text(text, split_thinking(text)) == "4"


def test_no_tags_is_finished_unless_the_prompt_opened_the_thinking():
    assert not split_thinking("4").unfinished
    assert split_thinking("4", "Q<think>\n").unfinished
    assert not split_thinking("4", "Q<think>\n\n</think>\n\n", opened=True).unfinished
    assert not opening_style("Put your work in <think> tags.")
    assert prompt_opening("Q<think>", None, MovesConfig(prompt_opens_thinking=False)) is False
    assert prompt_opening("Q<think>", None, MovesConfig(prompt_opens_thinking=True)) is THINK


def test_thinking_that_opens_again_is_no_part_of_the_answer():
    text = "<think>a</think>call<think>b</think>4<think>c"
    assert answer_text(text, split_thinking(text)).split() == ["call", "4"]
