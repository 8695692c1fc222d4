import math
from dataclasses import replace
from itertools import islice, pairwise
from random import Random

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.looping import ANSWER, DOUBT, fresh_text

from supertok_rl.config import Config
from supertok_rl.moves.reading import Reader
from supertok_rl.stopping.detector import Detector, Replay
from supertok_rl.stopping.outcome import outcome
from supertok_rl.traces.loading import read_traces
from supertok_rl.traces.record import Probe, Trace

WORK = f"{fresh_text(400)}\n\n"
STATED = "So the answer is 42.\n\n"
CHECK = f"Wait, {fresh_text(9, 1)}\n\n"


def probed(text, *answers):
    """A trace with an (answer, probability) at each "Wait"."""
    places = [at for at in range(len(text)) if text.startswith("Wait", at)]
    probes = [Probe(at, answer, sure, sure, 4) for at, (answer, sure) in zip(places, answers, strict=True)]
    return Trace(text, ground_truth="42", correct=True, probes=tuple(probes))


def checks(count):
    return "".join(f"Wait, {fresh_text(9, seed + 1)}\n\n" for seed in range(count))


def test_a_probe_that_agrees_with_the_stated_answer_need_be_less_sure(detector):
    text = WORK + STATED + CHECK
    place = text.index("Wait")
    assert detector.replay(probed(text, ("42.0", 0.985))) == Replay(place, "settled", (place,))
    assert detector.replay(probed(text, ("41", 0.985))) == Replay(None, None, (place,))
    assert detector.replay(probed(text, ("42", 0.5))).stop_at is None


def test_a_probe_that_would_rather_think_on_is_not_trusted(detector):
    trace = probed(WORK + STATED + CHECK, ("42", 1.0))
    assert detector.replay(replace(trace, probes=(replace(trace.probes[0], confidence=0.0),))).stop_at is None


def test_a_place_is_asked_after_a_statement_a_near_miss_or_much_more_thinking(detector):
    text = f"{WORK}{checks(2)}{STATED}{checks(3)}{fresh_text(400, 7)}\n\n{CHECK}"
    trace = probed(text, ("1", 0.2), ("1", 0.2), ("1", 0.95), ("1", 0.2), ("1", 0.2), ("1", 0.2))
    assert detector.replay(trace).probed_at == tuple(trace.probes[index].at for index in (0, 2, 3, 5))


def ask(tokenizer, stream, at, ids):
    """As a model would: the same for the same prefix, and now and then not at all."""
    random = Random(str(ids[:at]))
    written = tokenizer.encode(random.choice(["{42}</think>", "{7}</think>", "{42} so", "no"]))
    probe = stream.read_probe(at, written, [-(10 ** -random.uniform(0, 4))] * len(written))
    stream.take_probe(at, None if random.random() < 0.1 else probe)


def run(detector, ids, cuts, late, **options):
    stream = detector.stream(probing=True, **options)
    for start, end in pairwise([0, *sorted(cuts), None]):
        stream.push(ids[start:end])
        while stream.due_probes and (end is None or not late):
            ask(detector.tokenizer, stream, stream.due_probes[0], ids)
    return stream


PIECES = [
    STATED,
    CHECK,
    CHECK,
    "but wait… é ",
    "WAIT\n",
    "awaits ",
    DOUBT * 3,
    "The answer is 7.\n\n",
    "</think>",
    None,
]


@given(
    st.lists(st.sampled_from(PIECES[:2] * 3 + PIECES), min_size=2, max_size=12),
    st.lists(st.integers(0, 400), max_size=20),
    st.booleans(),
    st.none() | st.integers(20, 400),
    st.sampled_from([0.02, 0.1, 0.4, 1]),
    st.sampled_from([0.12, 1]),
)
def test_a_live_run_stops_where_a_replay_does(tokenizer, detector, pieces, cuts, late, budget, by_probe, by_text):
    broken = tokenizer.encode("é")[:1]
    ids = [token for piece in pieces for token in (tokenizer.encode(piece) if piece else broken)]
    other = Detector(tokenizer, {"stopping": {"window": 8, "probe_threshold": by_probe, "text_threshold": by_text}})
    live = run(other, ids, cuts, late, max_tokens=budget)
    stop_at = live.stop_at and len(tokenizer.decode(ids[: live.stop_at]))
    expected = Replay(stop_at, live.reason, tuple(probe.at for probe in live.probes))

    shadow = run(other, ids, [], False, max_tokens=budget, recording=True)
    under_defaults = run(detector, ids, [], False, recording=True)
    assert (shadow.stop_at, shadow.reason, shadow.probes) == (live.stop_at, live.reason, under_defaults.probes)
    for probes in (live.probes, under_defaults.probes):
        assert other.replay(Trace(tokenizer.decode(ids), token_ids=ids, probes=probes), max_tokens=budget) == expected


def test_a_place_whose_cue_the_budget_cuts_is_not_replayed(tokenizer):
    eager = Detector(tokenizer, {"stopping": {"probe_threshold": 0.001, "answer_room": 1}})
    trace = probed(STATED + CHECK, ("42", 1.0))
    budget = len(tokenizer.encode(f"{STATED}Wait") + tokenizer.encode("\n</think>\n\n")) + 1
    assert [eager.replay(trace, max_tokens=budget + more).reason for more in (0, 1)] == ["budget", "settled"]


def test_places_are_whole_words_in_the_first_block_of_open_thinking(tokenizer, detector):
    def places(text, prompt=None, **options):
        stream, ids = detector.stream(prompt, **options), tokenizer.encode(text)
        stream.push(ids)
        return [tokenizer.decode(ids[:at]).strip() for at in stream.due_probes]

    text = "So. Wait, await waiting, but wait.</think>Wait.<think>Wait."
    assert places(text, recording=True) == ["So.", "So. Wait, await waiting, but"]
    assert places(text, probing=True) == ["So."]
    assert places(text) == places(text, probing=True, settled=False) == places(text, [5], recording=True)[2:] == []
    assert places("So. Wait, no.", [5], recording=True) == []


@pytest.mark.parametrize(
    ("written", "answer", "trusted"),
    [
        ("{42}\n</think>\n\nThe sum", "42", True),
        ("{\\frac{1}{2}}<|im_end|>", "\\frac{1}{2}", True),
        ("{4}\\boxed{5} Wait, that is not right. Hmm, maybe I made a mistake.</think>", "4", False),
        ("{12 + 30 = the sum of the numbers, and so the problem says to add them, step by step}", "", False),
        (" is 42</think>", "", False),
        ("", "", False),
    ],
)
def test_a_probe_is_read_from_its_ids(tokenizer, detector, written, answer, trusted):
    stream, ids = detector.stream(probing=True), tokenizer.encode(written)
    stream.push(tokenizer.encode("Café.\n\nWait, no"))
    probe = stream.read_probe(stream.due_probes[0], ids, [-9.0, math.log(0.5), *[0.0] * len(ids)][: len(ids)])
    assert (probe.at, probe.answer, probe.min_p) == (7, answer, 0.5 if answer else 0)
    assert probe.confidence == pytest.approx(0.5 ** (1 / (probe.cost - 1)) if trusted else 0)
    assert detector.probe_is_whole(ids[: probe.cost]) == bool(written)
    assert not detector.probe_is_whole(ids[: probe.cost - 1])


def test_probes_out_of_order_are_refused(tokenizer, detector):
    stream = detector.stream(recording=True)
    stream.push(tokenizer.encode(STATED + checks(2)))
    with pytest.raises(ValueError, match="in order"):
        stream.take_probe(stream.due_probes[1], None)


def test_the_text_alone_stops_a_batch_at_paragraph_ends_sooner_for_each_firm_answer(tokenizer):
    detector = Detector(tokenizer, {"stopping": {"text_threshold": 0.13}})
    texts = [STATED * 2 + checks(30), STATED + checks(30), checks(35)]
    rows, streams = [tokenizer.encode(text)[:1500] for text in texts], [detector.stream() for _ in texts]
    slots = np.array([stream.slot for stream in streams])
    ended = np.array([detector.advance(slots, np.array(column)) for column in zip(*rows, strict=False)])
    kept = [tokenizer.decode(row[: stream.stop_at]) for row, stream in zip(rows, streams, strict=True)]
    assert [stream.reason for stream in streams] == ["settled", "settled", None]
    assert len(kept[0]) < len(kept[1]) and kept[0].endswith("\n\n") and kept[1].endswith("\n\n")
    assert np.argwhere(ended).tolist() == [[streams[row].stop_at - 1, row] for row in (0, 1)]
    untagged = detector.stream([5])
    assert not untagged.push(rows[0]) and not detector.stream(settled=False).push(rows[0])


def test_a_settled_answer_may_use_the_whole_budget(detector):
    assert (detector.answer_limit(8000, "settled"), detector.answer_limit(8000, "repetition")) == (8000, 1024)


@pytest.mark.parametrize(("given", "harmed"), [("42", False), ("41", True)])
def test_the_outcome_says_whether_a_stop_did_harm(given, harmed):
    config, text = Config(), f"<think>{WORK}So the answer is {given}. It fits well.\n\n{CHECK}</think>{ANSWER}"
    found = outcome(Reader(config.moves).read(text), probed(text, (given, 1.0)), config.stopping)
    assert (found.saved, found.probe_cost, found.answer, found.harmed) == (len(CHECK), 4, given, harmed)
    looping = Trace(DOUBT * 70, correct=True)
    assert outcome(Reader(config.moves).read(looping.response), looping, config.stopping).harmed is None


def test_outcomes_agree_with_replay_on_real_probes(shared_data):
    detector = Detector(shared_data / "tokenizers" / "qwen3", {"stopping": {"text_threshold": 0.4}})
    reader, kinds = Reader(detector.config.moves), set()
    for trace in islice(read_traces(shared_data / "probes" / "r1-qwen-7b.jsonl.gz"), 0, 120, 6):
        replay, found = detector.replay(trace), outcome(reader.read(trace.response), trace, detector.settings)
        assert (replay.reason, replay.probed_at) == (found.reason, found.probed_at)
        assert 0 <= (replay.stop_at or 0) - (found.stop_at or 0) < 12
        kinds.add((found.reason, found.answer is None))
    assert kinds >= {("settled", True), ("settled", False), (None, True)}
