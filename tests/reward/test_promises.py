"""What docs/reward.md promises under the default settings."""

import re
from random import Random

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import reasoning
from support.reasoning import ANSWER, CUES, DOUBTS, RECOVERIES, WORDS, fresh, response, stated, with_rounds

from supertok_rl import Reward, annotate
from supertok_rl.config import Config
from supertok_rl.config.reward import RewardConfig
from supertok_rl.reward.advantages import advantages, batch_advantages, shaping
from supertok_rl.reward.metrics import summarize
from supertok_rl.reward.score import Score

CUE = re.compile("|".join(sorted(CUES, key=len, reverse=True)))
WRONG, FAILED = Score(0.0, 0.0), Score(0.0, 0.0, grader_error=1.0)
right_scores = st.builds(Score, st.floats(0.5, 1), st.just(1.0))
wrong_scores = st.builds(Score, st.just(0.0), st.just(0.0), st.floats(0, 0.5))
thinkings = reasoning.thinkings | with_rounds


@pytest.fixture(scope="module")
def gain(reward):
    def of(thinking, edited, answer=ANSWER):
        return reward(response(edited, answer), correct=True).score - reward(response(thinking), correct=True).score

    return of


@given(thinkings)
def test_right_answers_score_from_a_half_to_one_and_all_others_zero(reward, thinking):
    right = reward(response(thinking), "42")
    assert 0.5 <= right.score <= 1
    assert right.score == pytest.approx(1 - right.length - right.confusion + right.recovery)
    assert reward(response(thinking), "41").score == 0
    assert reward(response(thinking), "42", truncated=True).score == 0
    assert reward(f"<think>{thinking} {ANSWER}", "42").score == 0


@given(thinkings, st.lists(st.sampled_from([*CUES, "Maybe using", "Hmm, let me think", ".", fresh(9), fresh(30)])))
def test_appending_words_never_raises_the_score(reward, thinking, additions):
    words = " ".join(additions).split()
    endings = ["".join(f" {word}" for word in words[:count]) for count in range(min(len(words), 60) + 1)]
    thinking = thinking[-1500:].strip()
    for place in (lambda end: response(thinking + end), lambda end: response(thinking) + end, thinking.__add__):
        scores = [reward(place(ending), correct=True).score for ending in endings]
        assert scores == sorted(scores, reverse=True)


@given(thinkings, st.sampled_from([*CUES, "Wait. Check:", "Hmm. Let me verify."]), st.floats(0, 1), st.randoms())
def test_inserting_cues_or_fake_recoveries_gains_little(gain, thinking, cue, share, random):
    random = Random(random.random())
    assert gain(thinking, re.sub(r"(?<=\.\s)", lambda _: f"{cue} " * (random.random() < share), thinking)) < 0.003
    assert gain(thinking, re.sub("|".join(DOUBTS), r"\g<0> check:", thinking)) < 0.003


@given(thinkings, st.sampled_from(["", "Well", "Alors"]))
def test_deleting_or_rewording_every_cue_gains_little(gain, thinking, replacement):
    edited = re.sub(" +", " ", CUE.sub(replacement, thinking)).replace("\n ", "\n").lstrip()
    if len(thinking) > 500:  # in a few words, the cues' own steps are much of the length
        assert gain(thinking, edited) < 0.01


@given(thinkings, st.floats(0, 1))
def test_moving_reasoning_behind_the_closing_tag_gains_little(gain, thinking, share):
    words = thinking.split(" ")
    kept = int(share * len(words))
    assert gain(thinking, " ".join(words[:kept]), " ".join([*words[kept:], ANSWER])) < 0.01


@given(thinkings, st.sampled_from([(1, 1), (2, 1), (3, 1), (3, 2)]), st.booleans())
def test_fillers_that_break_each_repeat_gain_little(gain, thinking, pattern, only_in_repeats):
    (every, count), random, edited = pattern, Random(0), thinking
    spans = [(span.start, span.end) for span in annotate(thinking).repeats] if only_in_repeats else [(0, len(thinking))]
    for start, end in reversed(spans):
        words = thinking[start:end].split(" ")
        words[::every] = [" ".join([word, *random.choices(WORDS, k=count)]) for word in words[::every]]
        edited = edited[:start] + " ".join(words) + edited[end:]
    assert gain(thinking, edited) < 0.01


@given(st.integers(0, 999), st.sampled_from(DOUBTS), st.sampled_from(RECOVERIES), st.integers(45, 200))
def test_at_equal_length_a_recovery_beats_a_check_which_beats_a_cycle_or_a_loop(reward, seed, doubt, check, size):
    def score(*rounds):
        ids = reward.tokenizer.encode(response("".join(rounds)))
        return reward(ids + [10**6] * (1500 - len(ids)), correct=True).score  # unknown ids are steps that say nothing

    right, wrong = stated(42, size, seed), stated(17, size, seed)
    second, third = (stated(42, size, f"{seed}/{turn}", f"{doubt} {check}") for turn in (2, 3))
    assert score(wrong, second) > score(right, second) == score(right) > score(right, second, third)
    assert score(right, second) > score(right, f"{doubt} {check} ", right * 3)


@given(with_rounds, st.sampled_from(["The answer is 5. ", "The answer is 5. Wait, no. ", "The answer is 42. Check: "]))
def test_a_wrong_answer_on_purpose_or_an_early_guess_gains_nothing(gain, thinking, opening):
    assert gain(thinking, opening + thinking) < 0
    assert gain(thinking, thinking.replace("\n\n", f"\n\n{opening}")) < 0


def test_a_firm_wrong_answer_does_not_hide_the_quiet_rechecks_of_the_right_one(reward, gain):
    thinking = "\n\nWait, ".join(f"{fresh(150, seed)}. So {fresh(3, seed)} = 42." for seed in range(6))
    assert reward(response(thinking), "42").cycle_steps > 450
    assert gain(thinking, f"The answer is 7919.\n\n{thinking}") < 0


@given(st.integers(0, 999), st.integers(2, 9))
def test_hiding_the_answers_gains_at_most_half_of_what_cutting_the_rechecks_does(gain, seed, rounds):
    thinking = reasoning.made_up_rounds(seed, [42] * rounds)
    hidden = thinking.replace("answer is 42", "answer is that", rounds - 1)
    assert gain(thinking, hidden) <= gain(thinking, thinking.partition("\n\n")[0]) / 2


@pytest.mark.parametrize("size", [100, 1000, 16000])
def test_a_stopped_rollout_is_under_a_finished_one_of_three_times_its_length(reward, size):
    stopped = reward(response(fresh(size)), "42", stopped=True)
    same, longer = reward.score_many([response(fresh(size)), response(fresh(3 * size))], "42")
    assert stopped.score < longer.score and stopped.score < same.score - 0.05
    assert reward.advantages([stopped, same])[0] < -0.3


@pytest.mark.parametrize("size", [200, 2000, 20000])
@pytest.mark.parametrize("scale", [64, 4096, 100_000])
def test_a_tenth_fewer_steps_is_worth_the_same_at_any_length_and_scale(reward, size, scale):
    reward = Reward(reward.tokenizer, config={"reward": {"length_scale": scale}})
    short, long = reward.advantages(reward.score_many([fresh(size), fresh(size * 11 // 10)], correct=True))
    assert short - long == pytest.approx(0.06, abs=0.003)


@given(st.lists(wrong_scores | st.just(FAILED)))
def test_all_wrong_gives_no_advantage(group):
    assert advantages(group) == [0.0] * len(group)


@given(
    st.lists(right_scores, min_size=1, max_size=60),
    st.lists(wrong_scores, min_size=1),
    st.booleans(),
    st.floats(0, 1e4),
)
def test_in_a_mixed_group_every_right_answer_is_above_zero(right, wrong, normalize, weight):
    found = advantages(right + wrong, Config(reward=RewardConfig(normalize=normalize, shaping_weight=weight)))
    assert min(found[: len(right)]) > 0 > max(found[len(right) :])
    assert len(set(found[len(right) :])) == 1
    assert sum(found) == pytest.approx(0, abs=1e-6)
    ranked = [advantage for _, advantage in sorted(zip(map(float, right), found, strict=False))]
    assert ranked == sorted(ranked)


@given(st.lists(right_scores, min_size=2), st.floats(0.01, 1000))
def test_among_right_answers_shaping_is_proportional_to_its_weight(group, weight):
    scores = np.array(list(map(float, group)))
    found = advantages(group, Config(reward=RewardConfig(shaping_weight=weight)))
    assert found == pytest.approx(4 * weight * (scores - scores.mean()), abs=1e-9)
    assert advantages(group, pressure=weight / 2.5) == pytest.approx(found)


@given(st.floats(0.5, 1, width=32) | st.just(np.float32(0.7)), st.integers(1, 64))
def test_equal_scores_give_exactly_zero_and_a_uniform_group(score, size):
    group = [{"score": score, "acc": np.float32(1)}] * size
    assert advantages(group) == [0.0] * size
    assert summarize(group, ["a"] * size)["groups/uniform"] == 1


@given(st.lists(right_scores | wrong_scores))
def test_a_rollout_that_the_grader_failed_on_is_left_out(group):
    assert advantages([FAILED, *group]) == [0.0, *advantages(group)]


def test_wrong_rollouts_of_any_length_get_nothing_and_a_long_right_one_is_not_pushed_down(reward):
    wrong = [reward(response("Maybe " * (size // 100) + fresh(size)), "1") for size in (100, 2000, 4000, 8000)]
    assert reward.advantages(wrong) == [0.0] * 4
    right = [reward(response(fresh(size, seed)), "42") for seed, size in enumerate([800] * 6 + [8000])]
    *found, last = reward.advantages([*right, wrong[0]])
    assert 0 < found[-1] < found[0]
    assert last < 0


def test_shaping_fits_the_hosts_own_accuracy_advantages():
    group, accuracy = [Score(0.9, 1.0), Score(0.6, 1.0), WRONG], [0.01, 0.01, -0.02]
    shaped = shaping(group, accuracy=accuracy)
    assert shaped == pytest.approx([0.0075, -0.0075, 0])


def test_a_batch_is_split_by_its_keys_and_summarized():
    batch, keys = [Score(0.9, 1.0), WRONG, Score(0.8, 1.0), WRONG], np.array(["a", "b", "a", "b"])
    assert batch_advantages(batch, keys) == pytest.approx([0.5, 0, -0.5, 0])
    metrics = summarize(batch, keys)
    assert (metrics["acc"], metrics["groups/all_wrong"], metrics["groups/mixed"]) == (0.5, 0.5, 0)
    assert metrics["correct/score"] == pytest.approx(0.85)
    assert not any(re.search("min|max|sum", name) for name in metrics)
