import asyncio

import pytest
from support.looping import CHANT, DOUBT, Script, fresh_text, looping_text
from support.tiny import tiny_tokenizer

from supertok_rl.sampling.loop import Stop, roll_out
from supertok_rl.sampling.request import Chunk
from supertok_rl.stopping.detector import Detector
from supertok_rl.vocab.tokenizer import load_tokenizer


@pytest.fixture(scope="module")
def tokenizer():
    return load_tokenizer(tiny_tokenizer(opens_thinking=True))


def run(tokenizer, script, max_tokens=4000, logprobs=True, **settings):
    """The rollout, and the sizes that were asked for. Like verl's, this engine does not say why a chunk ended."""
    prompt, asked = tokenizer.chat_prompt_ids([{"role": "user", "content": "Add."}]), []

    async def generate(prompt_ids, wanted):
        asked.append(wanted)
        written, ids = prompt_ids[len(prompt) :], []
        while len(ids) < wanted and tokenizer.eos_id not in ids[-1:]:
            ids.append(script.next_id(written + ids))
        return Chunk(ids, [-1.0] * len(ids) if logprobs else None)

    detector = Detector(tokenizer, {"stopping": {"window": 8, **settings}})
    return asyncio.run(roll_out(generate, prompt, max_tokens, detector, eos_ids=tokenizer.eos_ids)), asked


@pytest.mark.parametrize("chunk_tokens", [1, 5, 64, 4000])
def test_a_loop_is_closed_where_replay_says_and_then_answered(tokenizer, chunk_tokens):
    script = Script(tokenizer, looping_text())
    rollout, _ = run(tokenizer, script, chunk_tokens=chunk_tokens)
    at, forced = rollout.stop.at, len(script.closing)
    replay = Detector(tokenizer, {"stopping": {"window": 8}}).replay(looping_text())
    assert (len(tokenizer.decode(rollout.ids[:at])), rollout.stop.reason) == (replay.stop_at, "confusion")
    assert rollout.ids == script.stopped_at(at) and rollout.stopped and rollout.finished
    assert rollout.mask == [1] * at + [0] * forced + [1] * len(script.answer)
    assert rollout.logprobs == [-float(own) for own in rollout.mask]
    assert rollout.discarded == min(-at % chunk_tokens, len(script.unstopped) - at)


def test_a_response_that_closes_itself_is_untouched(tokenizer):
    script = Script(tokenizer, fresh_text(20), answer=DOUBT * 12)
    rollout, asked = run(tokenizer, script, chunk_tokens=16)
    assert rollout.ids == script.unstopped and all(rollout.mask) and rollout.stop is None and rollout.finished
    assert set(asked) == {16}


def test_an_end_that_falls_on_the_edge_of_a_chunk_ends_the_rollout(tokenizer):
    script = Script(tokenizer, "Short.")
    rollout, asked = run(tokenizer, script, chunk_tokens=len(script.unstopped), logprobs=False)
    assert rollout.ids == script.unstopped and rollout.finished and len(asked) == 1 and rollout.logprobs is None


@pytest.mark.parametrize(("mode", "logged"), [("shadow", True), ("none", False)])
def test_the_other_modes_stop_nothing_and_ask_once(tokenizer, mode, logged):
    script = Script(tokenizer, looping_text())
    rollout, asked = run(tokenizer, script, mode=mode)
    assert rollout.ids == script.unstopped and all(rollout.mask) and not rollout.stopped and asked == [4000]
    assert rollout.stop == (run(tokenizer, script)[0].stop if logged else None)


def test_thinking_that_would_use_up_the_budget_is_closed_in_time(tokenizer):
    script = Script(tokenizer, fresh_text(300))
    rollout, _ = run(tokenizer, script, 400, answer_room=30)
    assert rollout.stop == Stop(400 - 30 - len(script.closing), "budget")
    assert rollout.ids == script.stopped_at(rollout.stop.at) and rollout.finished
    rollout, _ = run(tokenizer, script, 400, close_at_budget=False)
    assert rollout.ids == script.thinking[:400] and rollout.stop is None and not rollout.finished


@pytest.mark.parametrize("close_at_budget", [True, False])
def test_every_stop_leaves_room_whatever_the_budget(tokenizer, close_at_budget):
    script, reasons = Script(tokenizer, CHANT * 30), set()
    for budget in [*range(1, 12), *range(150, 260, 7)]:
        rollout, _ = run(tokenizer, script, budget, close_at_budget=close_at_budget)
        assert len(rollout.ids) == len(rollout.mask) == len(rollout.logprobs) <= budget
        if rollout.stopped:
            assert budget - rollout.stop.at - len(script.closing) >= max(1, budget // 4)
        reasons.add(rollout.stop and rollout.stop.reason)
    assert reasons == {None, "repetition", *["budget"] * close_at_budget}


def test_an_answer_that_loops_after_a_stop_is_cut_off(tokenizer):
    script = Script(tokenizer, looping_text(), answer=DOUBT * 50)
    rollout, _ = run(tokenizer, script, answer_room=10, answer_limit=40)
    assert len(rollout.ids) == rollout.stop.at + len(script.closing) + 40 and not rollout.finished
