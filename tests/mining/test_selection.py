import random
import re
from collections import Counter
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from support.prose import prose_traces, train_tokenizer

from supertok_rl.errors import InputError
from supertok_rl.mining.corpus import SEPARATOR, Sample
from supertok_rl.mining.growing import grow_phrases
from supertok_rl.traces.record import Trace
from supertok_rl.traces.split import is_held_out
from supertok_rl.vocab.api import Supertokens
from supertok_rl.vocab.tokenizer import load_tokenizer


def texts_of(table):
    return [entry.text for entry in table]


def with_logprobs(traces, tokenizer, surprising):
    """Certain of everything but the given words and each full stop."""
    unlikely = {tokenizer.encode(word)[0] for word in (*surprising, ".")}
    stored = []
    for trace in traces:
        ids = tokenizer.encode(trace.response)
        stored.append(replace(trace, token_ids=ids, logprobs=[-9.0 if each in unlikely else -0.01 for each in ids]))
    return stored


def thinking_ids(trace, tokenizer):
    return tokenizer.encode(trace.response.removeprefix("<think>").partition("</think>")[0])


@given(st.lists(st.text("#$%", min_size=1, max_size=30), min_size=1, max_size=5))
def test_each_merge_is_a_most_frequent_pair(prose_tokenizer, texts):
    rows = [[(prose_tokenizer.base_ids[character.encode()],) for character in text] for text in texts]
    ids = np.array([SEPARATOR, *(each for row in rows for (each,) in [*row, (SEPARATOR,)])], np.int32)
    ends = np.flatnonzero(ids == SEPARATOR)[1:] + 1
    sample = Sample(ids, np.zeros(len(ids), np.float32), np.arange(len(rows)), ends, ends)

    def counts():
        return Counter(pair for row in rows for pair in pairwise(row))

    for phrase in grow_phrases(sample, prose_tokenizer, max_ids=64, min_count=2, fixed_cap=1000):
        pair, count = max(((pair, n) for pair, n in counts().items() if sum(pair, ()) == phrase), key=lambda x: x[1])
        assert count == max(counts().values())
        for row in rows:
            for index in range(len(row)):
                if tuple(row[index : index + 2]) == pair:
                    row[index : index + 2] = [phrase]
    assert max(counts().values(), default=0) < 2


def test_surprising_words_are_not_hidden(mined, prose, prose_tokenizer):
    for surprising, predictable in ((" check", " think"), (" think", " check")):
        table, summary = mined(with_logprobs(prose, prose_tokenizer, [surprising]), bits_budget=0.1)
        assert summary["surprisal"]["source"] == "logprobs"
        assert not any(surprising in text[1:] for text in texts_of(table))
        assert any(predictable in text[1:] for text in texts_of(table))


def test_a_larger_budget_removes_more_and_hides_more(mined, prose, prose_tokenizer):
    traces = with_logprobs(prose, prose_tokenizer, [" the", " that", " is", ","])
    tight, loose = (mined(traces, bits_budget=budget)[1] for budget in (0.1, None))
    kept, spent = (summary["held_out"]["savings"]["entropy"] for summary in (tight, loose))
    assert kept["removed"] < spent["removed"]
    assert kept["bits_per_removed_token"] <= tight["surprisal"]["budget_bits"] < spent["bits_per_removed_token"]


def test_logprobs_on_some_traces_guide_all(mined, prose, prose_tokenizer):
    traces = with_logprobs(prose[:12], prose_tokenizer, [" check"]) + prose[12:]
    table, summary = mined(traces, surprisal="logprobs", bits_budget=0.1)
    assert 0.1 < summary["surprisal"]["measured_share"] < 0.3
    assert not any(" check" in text[1:] for text in texts_of(table))
    assert mined(traces)[1]["surprisal"]["source"] == "corpus"


def test_logprobs_that_say_nothing_are_not_trusted(mined, prose, prose_tokenizer, capsys):
    stored = with_logprobs(prose, prose_tokenizer, [])
    zeros, even = ([replace(t, logprobs=[value] * len(t.logprobs)) for t in stored] for value in (0.0, -6.0))
    assert mined(zeros)[1]["surprisal"]["source"] == "corpus"
    with pytest.raises(InputError, match="store none, or only zeros"):
        mined(zeros, surprisal="logprobs")
    assert mined(even)[0] == mined(even, bits_budget=None)[0]
    assert "chosen by frequency" in capsys.readouterr().err


@pytest.mark.parametrize("family", ["qwen", "gpt2", "sentencepiece", "unigram"])
def test_phrases_are_whole_text_from_the_thinking(mined, prose, family, tmp_path):
    tokenizer = load_tokenizer(train_tokenizer(family))
    traces = [replace(trace, response=trace.response.replace("again.", "again.<|end|>")) for trace in prose]
    table, _ = mined(traces, tokenizer, bits_budget=None, max_ids=6)
    texts = texts_of(Supertokens.load(table.save(tmp_path), tokenizer))
    assert any("√" in text for text in texts)
    assert not [text for text in texts if re.search(r"\d\.?\d|<|zebra|\ufffd", text)]
    assert len(set(texts)) == len(texts)
    assert not {text.encode() for text in texts} & set(tokenizer.base_ids)
    assert max(len(entry.ids) for entry in table) <= 6


def test_digits_are_kept_out_of_all_but_the_papers_rule_unless_asked_for(mined, prose):
    def has_digits(**settings):
        return any(re.search(r"\d", text) for text in texts_of(mined(prose, bits_budget=None, **settings)[0]))

    assert has_digits(digits=True)
    assert not has_digits(size=None)
    assert not has_digits(size=200)
    assert has_digits(size=200, digits=True)
    assert has_digits(rule="paper")


@pytest.mark.parametrize("digits", [False, True])
def test_no_phrase_commits_to_a_result(mined, prose, digits):
    said = " So x^2 = 2, and the answer is B, or \\boxed{7}."
    traces = [replace(trace, response=trace.response.replace("again.", f"again.{said}")) for trace in prose]
    texts = texts_of(mined(traces, bits_budget=None, digits=digits)[0])
    assert not [text for text in texts if re.search(r"= 2|answer is B|boxed\{7", text)]
    assert any("^2" in text for text in texts) == digits


def test_stored_ids_give_the_table_that_text_gives(mined, prose, prose_tokenizer):
    stored = [replace(trace, token_ids=[*prose_tokenizer.encode(trace.response), 10**6]) for trace in prose]
    assert mined(stored)[0].entries == mined(prose)[0].entries


def test_the_default_size_follows_the_data(mined, prose):
    small, large, strict = mined(prose[:15])[0], mined(prose)[0], mined(prose, min_count=40)[0]
    assert len(small) < len(large) > len(strict)
    assert min(entry.count for entry in large) >= 6
    assert min(entry.count for entry in strict) >= 40


def test_a_given_size_is_met_or_explained(mined, prose, capsys):
    assert len(mined(prose, size=12)[0]) == 12
    assert len(mined(prose, size=5000)[0]) < 5000
    assert "fewer than the 5,000 asked for" in capsys.readouterr().err


def test_the_papers_rule_keeps_its_three_shapes(mined, prose):
    texts = texts_of(mined(prose, rule="paper")[0])
    assert {" 1", ", let"} & set(texts)
    assert all(re.match(r" ?[A-Z]|[,.]\D| \d$", text) for text in texts)
    assert texts_of(mined(prose, rule="paper", size=5)[0]) == texts[:5]


def test_cores_and_row_order_do_not_change_the_table(mined, prose, monkeypatch):
    table, summary = mined(prose, workers=1, sample_tokens=10_000)
    monkeypatch.setattr("supertok_rl.mining.corpus._BATCH_CHARACTERS", 3000)
    monkeypatch.setattr("supertok_rl.mining.corpus._CHUNK_TOKENS", 1000)
    monkeypatch.setattr("supertok_rl.mining.usage._PIECE_TOKENS", 1000)
    assert summary["data"]["selected_on_tokens"] < summary["data"]["mined"]["tokens"]
    shuffled = random.Random(0).sample(prose, len(prose))
    assert mined(iter(shuffled), workers=5, sample_tokens=10_000)[0].entries == table.entries
    assert mined(prose, seed=1, sample_tokens=10_000)[0].entries != table.entries


@pytest.mark.parametrize("rule", ["entropy", "paper"])
@pytest.mark.parametrize("counts_up", [False, True])
@settings(max_examples=3, phases=[Phase.generate])  # shrinking a failure would take minutes
@given(
    words=st.lists(st.sampled_from(["qq", "zzz", "xq", "@@", "vv!"]), min_size=1, max_size=12),
)
def test_one_long_loop_does_not_change_the_top(mined, prose_tokenizer, rule, counts_up, words):
    prose = prose_traces()
    lap = f" Qz {' '.join(words)} "
    laps = 100_000 // len(prose_tokenizer.encode(lap.rstrip())) + 1
    loop = Trace("".join(f"{lap}{turn if counts_up else ''}." for turn in range(laps)), problem_id="loop")
    before, after = (texts_of(mined(traces, rule=rule, held_out=0)[0]) for traces in (prose, [*prose, loop]))
    assert set(after[:8]) <= set(before[:12])
    assert not any(re.search("Qz|qq|zzz|xq|@@|vv", text) for text in after[:25])


def test_many_rollouts_of_one_problem_do_not_win_an_entry(mined, prose):
    rollouts = [Trace(f"Recall Zorblax's lemma, case {row}.", problem_id="same") for row in range(200)]
    assert not any("orb" in text for text in texts_of(mined([*prose, *rollouts], held_out=0, bits_budget=None)[0]))


def test_held_out_problems_have_no_say(mined, prose):
    changed = [replace(t, response="Qq zz. " * 200) if is_held_out(t.split_key, 0.3) else t for t in prose]
    table, summary = mined(changed, held_out=0.3)
    assert table.entries == mined(prose, held_out=0.3)[0].entries
    assert summary["held_out"]["savings"]["entropy"]["removed"] == 0


def test_savings_are_measured_even_where_the_split_takes_no_problem(mined, prose):
    assert mined(prose, held_out=1e-9)[1]["data"]["held_out"]["problems"] == 1
    assert mined(prose, held_out=0)[1]["held_out"] is None


def test_a_phrase_used_only_where_a_repeat_was_cut_is_dropped(mined, prose_tokenizer):
    refrain = "".join(chr(code) for code in (*range(0x3A, 0x3C), *range(0x21, 0x30), *range(0x5B, 0x61))) + "QZXJKVYUPB"
    traces = [Trace(f"{refrain}GMNORDEF {row} " * 4, problem_id=str(row)) for row in range(20)]
    table, summary = mined(traces, bits_budget=None, max_ids=64)
    assert summary["rare_supertokens"] == 0
    assert min(entry.count for entry in table) >= 6


def test_counts_and_summary_match_a_recount(mined, prose, prose_tokenizer):
    traces = with_logprobs(prose, prose_tokenizer, [" check", " total"])
    table, summary = mined(traces, held_out=0.3, sample_tokens=10_000)
    uses, bits, hidden = Counter(), [], []
    for trace in traces:
        ids = thinking_ids(trace, prose_tokenizer)
        if is_held_out(trace.split_key, 0.3):
            own = np.array(trace.logprobs[1 : 1 + len(ids)]) / -np.log(2)
            bits += list(own)
            hidden += list(np.delete(own, table.parse(ids)[0]))
        else:
            uses.update(table.merge(ids))
    assert [entry.count for entry in table] == [uses[table.first_id + index] for index in range(len(table))]
    held_out, removed = summary["held_out"], pytest.approx(len(hidden) / len(bits), abs=1e-4)
    assert held_out["savings"]["entropy"]["removed"] == removed
    assert held_out["savings"]["entropy"]["bits_per_removed_token"] == pytest.approx(np.mean(hidden), abs=1e-4)
    assert held_out["tokens"]["structural_share"] == pytest.approx(np.mean(np.array(bits) < 1), abs=1e-4)
    assert sum(row["removed"] for row in held_out["categories"]) == removed
    assert sum(row["uses"] * (row["length"] - 1) for row in held_out["by_length"]) == len(hidden)
    assert held_out["ceiling"]["at_equal_bits"] >= len(hidden) / len(bits)
    assert any(entry.category for entry in table)


def test_real_logprobs_beat_the_paper_on_both_axes(mined, shared_data, smollm):
    for size, least in ((None, 1.05), (250, 0.85)):
        savings = mined(shared_data / "logprobs", smollm, size=size)[1]["held_out"]["savings"]
        ours, paper = savings["entropy"], savings["paper"]
        assert ours["removed"] >= least * paper["removed"]
        assert ours["bits_per_removed_token"] <= paper["bits_per_removed_token"] / 2
