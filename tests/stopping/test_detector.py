import pickle
import unicodedata
from concurrent.futures import ThreadPoolExecutor
from itertools import islice, pairwise
from random import Random

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import reference
from support.looping import ANSWER, CHANT, DOUBT, fresh_text, looping_text

from supertok_rl.config import load_config
from supertok_rl.config.moves import MovesConfig
from supertok_rl.errors import ConfigError
from supertok_rl.moves.reading import Reader
from supertok_rl.stopping.detector import Detector, Replay
from supertok_rl.traces.loading import read_traces
from supertok_rl.traces.record import Trace
from supertok_rl.traces.thinking import STYLES


@pytest.fixture(scope="module")
def quick(tokenizer):
    return Detector(tokenizer, {"stopping": {"window": 8}})


def watched(detector, text, prompt=None, **options):
    stream = detector.stream(prompt, **options)
    stream.push(detector.tokenizer.encode(text))
    return stream


def shuffled_sentences():
    random = Random(0)
    sentences = [fresh_text(9, seed) for seed in range(5)]
    return "".join(random.choice(sentences) for _ in range(200))


def cases(count, case="Try k = {0}, giving {1}, which is too small. "):
    return "".join(case.format(k, k * k) for k in range(count))


LOOPS = {
    "doubt": (looping_text(DOUBT), "confusion"),
    "no cue": (looping_text(CHANT), "repetition"),
    "a counter": ("".join(f"Wait, maybe attempt {k} is wrong as well. " for k in range(170)), "confusion"),
    "a wordy counter": ("".join(f"{k}. {CHANT}{fresh_text(9)}" for k in range(40)), "repetition"),
    "cases without end": (cases(400), "repetition"),
    "only numbers": (", ".join(map(str, range(4000))), "repetition"),
    "the same cases again": (cases(12) * 12, "repetition"),
    "in a later block": (f"Ask.</think>run()<think>{DOUBT * 70}", "confusion"),
    "after empty thinking": (f"<think>\n\n</think>\n\n{DOUBT * 70}", "confusion"),
    "shuffled": (shuffled_sentences(), "repetition"),
    "long period": (fresh_text(1500) * 6, "repetition"),
    "chinese": ("我们再算一遍这个三角形的面积。" * 60, "repetition"),
    "digits": ("0." + "142857" * 4000, "repetition"),
    "symbols": ("!" * 30_000, "repetition"),
}


@pytest.mark.parametrize("kind", LOOPS)
def test_loops_are_stopped_with_their_reason(detector, kind):
    text, reason = LOOPS[kind]
    replay = detector.replay(text)
    assert replay.reason == reason and replay.stop_at < 0.8 * len(text)
    assert 0 <= replay.stop_at - detector.profile(Trace(text)).stop_at(detector.settings.threshold) < 10


SPARED = {
    "long and new": fresh_text(40_000),
    "told three times": fresh_text(600) * 3,
    "doubt that moves on": "".join(f"Wait, hmm, maybe {fresh_text(12, seed)}\n\n" for seed in range(400)),
    "a table": "".join(f"Row {k} gives {3 * k} in the end. " for k in range(60)) + fresh_text(50),
    "a loop in the answer": f"Done.\n</think>\n\n{DOUBT * 80}",
    "a loop after the end": f"Done.<|im_end|>{DOUBT * 80}",
    "empty": "",
}


@pytest.mark.parametrize("kind", SPARED)
def test_other_text_is_left_alone(detector, kind):
    assert watched(detector, SPARED[kind]).stop_at is None
    assert detector.replay(SPARED[kind]) == Replay()


ENUMERATIONS = {
    "cases": cases(190),
    "wordy": cases(70, "Now for {0}: squared it is {1}, " + fresh_text(18)),
    "bare": cases(250, "{0}^2 = {1}\n"),
    "one number a case": cases(55, "{0} does not divide it. "),
}


@pytest.mark.parametrize("kind", ENUMERATIONS)
def test_an_honest_enumeration_is_no_loop(quick, kind):
    assert not Reader(quick.config.moves).read(ENUMERATIONS[kind]).in_loop.any()
    assert quick.replay(ENUMERATIONS[kind]) == Replay()


@pytest.mark.parametrize("text", [cases(45), cases(20, "Is it {0}? No. "), cases(9, "{0} " + fresh_text(5)) * 3])
def test_the_kernel_counts_enumerations_as_the_reference_does(text):
    expected = reference.split_words(text)
    reference.mark_repeats(expected)
    reference.mark_loops(expected, 2)
    words = Reader(MovesConfig(loop_words=2)).read(text).words
    assert words["template"].tolist() == [word.template for word in expected]
    assert (words["loop"] > 0).tolist() == [word.loop_known for word in expected]


def test_a_small_window_serves_short_traces_and_min_words_delays_it(tokenizer, quick):
    assert 3 * len(DOUBT) < quick.replay(DOUBT * 20).stop_at < 4 * len(DOUBT)
    patient = Detector(tokenizer, {"stopping": {"window": 8, "min_words": 100}})
    assert len((DOUBT * 20)[: patient.replay(DOUBT * 20).stop_at].split()) in (100, 101)


PIECES = [DOUBT * 2, CHANT * 3, "再算一遍。" * 6, "é", "12 ", "\n\n", "<think>", "</think>", "so "]
RESPONSES = st.lists(st.sampled_from(PIECES[:3] * 3 + PIECES), min_size=3, max_size=10).map("".join)


@given(RESPONSES, st.lists(st.integers(0, 600), max_size=30), st.none() | st.integers(1, 600))
def test_any_chunking_and_placeholders_give_the_replayed_stop(quick, text, cuts, budget):
    ids, stream = quick.tokenizer.encode(text), quick.stream(max_tokens=budget)
    for start, end in pairwise([0, *sorted(cuts), None]):
        assert stream.push([*ids[start:end], -1]) == (stream.stop_at is not None)
    live = None if stream.stop_at is None else len(quick.tokenizer.decode(ids[: stream.stop_at]))
    replay = quick.replay(text, max_tokens=budget)
    assert (live, stream.reason) == (replay.stop_at, replay.reason)


def test_a_stop_never_splits_a_character(quick):
    for lead in range(4):
        ids = quick.tokenizer.encode("x " * lead + "再a算 一遍 。" * 30)
        stream = quick.stream()
        assert stream.push(ids) and "\ufffd" not in quick.tokenizer.decode(ids[: stream.stop_at])


def test_streams_in_one_pool_do_not_disturb_each_other(tokenizer):
    detector = Detector(tokenizer, {"stopping": {"window": 8}})
    rows = [tokenizer.encode(fresh_text(seed, seed) + CHANT * 12)[:300] for seed in range(20)]
    streams = []
    for column in range(320):  # one more joins at each step, so the pool grows under those that are running
        streams += [detector.stream()] if column < len(rows) else []
        live = [
            (stream.slot, row[column - at])
            for at, (stream, row) in enumerate(zip(streams, rows, strict=False))
            if column - at < len(row)
        ]
        detector.advance(*np.array(live[::-1], np.int64).reshape(-1, 2).T.copy())
    with ThreadPoolExecutor(4) as threads:
        alone = list(threads.map(lambda row: watched(detector, tokenizer.decode(row)).stop_at, rows))
    assert [stream.stop_at for stream in streams] == alone and all(alone)


def test_a_freed_slot_is_used_again_and_remembers_nothing(tokenizer):
    detector = Detector(tokenizer, {"stopping": {"window": 8}})
    assert {watched(detector, CHANT * 3).stop_at for _ in range(5)} == {None}
    assert {detector.stream().slot for _ in range(5)} == {0}


def test_ids_outside_the_tokenizer_count_but_say_nothing(quick):
    stream = quick.stream()
    assert not stream.push([10**9, len(quick.tokenizer)]) and not stream.push(10**9)
    assert stream.push(quick.tokenizer.encode(CHANT * 9))
    assert stream.stop_at == watched(quick, CHANT * 9).stop_at + 3


@pytest.mark.parametrize("style", STYLES, ids=lambda style: style.name)
def test_each_style_is_closed_with_its_own_text(quick, style):
    by_prompt, by_model = watched(quick, CHANT * 9, style.opening), watched(quick, style.opening + CHANT * 9, [5])
    assert by_prompt.closing_ids == by_model.closing_ids == quick.tokenizer.encode(style.closing_text)


def test_a_model_that_does_not_think_is_asked_for_its_answer(tokenizer, quick):
    assert "final answer" in tokenizer.decode(watched(quick, CHANT * 9, [5]).closing_ids)
    assert "final answer" in tokenizer.decode(watched(quick, f"\n</think>{CHANT * 9}").closing_ids)
    assert watched(quick, fresh_text(200), [5], max_tokens=100).stop_at is None
    custom = Detector(tokenizer, {"stopping": {"window": 8, "closing_text": " So:"}})
    assert tokenizer.decode(watched(custom, CHANT * 9).closing_ids) == " So:"


def test_offsets_count_the_characters_of_the_response_as_stored(tokenizer, quick):
    composed = "Café déjà vu 😀. " * 3 + DOUBT * 9
    stop = quick.replay(composed).stop_at
    decomposed = unicodedata.normalize("NFD", composed)
    assert decomposed[quick.replay(decomposed).stop_at :] == composed[stop:]
    with_special = tokenizer.encode(f"<|im_start|>{composed}")
    assert quick.replay(Trace(composed, token_ids=with_special)).stop_at == stop


def test_a_pickled_detector_stops_at_the_same_place(quick):
    assert pickle.loads(pickle.dumps(quick)).replay(DOUBT * 9 + ANSWER) == quick.replay(DOUBT * 9) != Replay()


def test_yaml_switches_name_a_mode():
    modes = [load_config(overrides=[f"stopping.mode={word}"]).stopping.mode for word in ("on", "off", "shadow")]
    assert modes == ["stop", "none", "shadow"]
    with pytest.raises(ConfigError, match="stop, shadow, none"):
        load_config(overrides=["stopping.mode=sometimes"])


def test_live_and_replayed_stops_agree_on_real_traces(shared_data):
    detector, stops = Detector(shared_data / "tokenizers" / "qwen3"), 0
    for trace in islice(read_traces(shared_data / "traces" / "sky-t1-aime.jsonl.gz"), 25):
        ids, stream = detector.tokenizer.encode(trace.response), detector.stream(trace.prompt)
        fired = any(stream.push(ids[start : start + 97]) for start in range(0, len(ids), 97))
        assert detector.replay(trace).stop_at == (
            len(detector.tokenizer.decode(ids[: stream.stop_at])) if fired else None
        )
        stops += fired
    assert 0 < stops < 25
