"""Advantages for each token."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.reasoning import ANSWER, EOS, PAD, fresh, response, stated, thinkings, with_rounds

from supertok_rl import Reward
from supertok_rl.errors import InputError
from supertok_rl.moves.rounds import RECOVERY
from supertok_rl.reward.advantages import shaping
from supertok_rl.reward.credit import MOST_MARK

WORK, SLIP = stated(42, 80), stated(17, 80)
CHECK, CYCLE = stated(42, 60, 1, "Let me check"), stated(42, 60, 2, "Wait,")
CLOSE = "</think>"


@pytest.fixture(scope="module")
def by_part(reward):
    """For a group of responses in parts, the advantages of the first one's parts."""

    def of(*group, gold="42", reward=reward):
        encoded = [[reward.tokenizer.encode(part) for part in ("<think>", *parts, CLOSE, ANSWER)] for parts in group]
        first, *_ = reward.token_advantages([np.concatenate(parts) for parts in encoded], gold)
        return np.split(first, np.cumsum([len(part) for part in encoded[0]]))[1:-1]

    return of


@settings(max_examples=25)
@given(st.lists(st.tuples(thinkings | with_rounds, st.booleans()), min_size=1, max_size=4), st.sampled_from([1, 5, 80]))
def test_totals_stay_and_tokens_are_bounded_and_wrong_rollouts_are_flat(reward, group, weight):
    reward = Reward(reward.tokenizer, config={"reward": {"shaping_weight": weight}})
    ids, correct = [reward.tokenizer.encode(response(text[-6000:])) for text, _ in group], [right for _, right in group]
    expected = reward.advantages(reward.score_many(ids, correct=correct))
    for one, values, advantage, right in zip(
        ids, reward.token_advantages(ids, correct=correct), expected, correct, strict=True
    ):
        assert values.shape == (len(one),) and values.mean() == pytest.approx(advantage, abs=1e-9)
        assert np.abs(values).max() <= MOST_MARK + 3 + 4 * abs(advantage)
        assert right or (values == advantage).all()


def test_a_penalty_falls_on_needless_rounds_and_most_on_their_cues(by_part):
    work, check, cycle, close, answer = by_part([WORK, CHECK, CYCLE], [WORK, CHECK], [WORK, CHECK, CYCLE])
    assert cycle[0] < np.median(cycle) < np.median(check) < 0 and check[0] < np.median(check)
    assert close[0] > 0 and not work[:-2].any() and not answer.any()


def test_a_bonus_skips_the_needless_rounds_of_a_short_rollout(by_part):
    work, check, close, _ = by_part([WORK, CHECK], [WORK, CHECK, CYCLE])
    assert check[0] < 0 == np.median(check) < np.median(work) < close[0]


def test_a_sign_off_is_credited_like_the_close(by_part):
    *_, sign_off, close, _ = by_part([WORK, CHECK, CYCLE, "Final Answer: 42\n"], [WORK])
    assert sign_off[0] == close[0] > 0


def test_a_loop_before_the_answer_takes_the_penalty(by_part):
    before, loop, *_ = by_part([fresh(50, 7), " Wait, maybe not." * 40, " " + WORK], [WORK])
    assert np.median(loop) < 0 and not before.any()


def test_the_same_cue_gains_where_it_fixed_the_answer_and_the_more_where_others_failed(by_part):
    confirmed, fixed = (by_part([first, CHECK], [WORK])[1] for first in (WORK, SLIP))
    assert confirmed[0] < 0 < fixed[0] and fixed.min() == 0


def test_the_token_that_ended_the_work_is_not_rewarded_for_what_follows(by_part):
    for group in ([SLIP, CHECK], [WORK, "Final Answer: 42\n"]):
        work, following, *_ = by_part(group, [WORK, CHECK, CYCLE])
        assert work[-1] == work[0] < following[0]


def test_a_lone_right_rollout_has_its_recovery_credited(reward):
    ids = [reward.tokenizer.encode(response(text)) for text in (SLIP + CHECK, SLIP, SLIP, SLIP)]

    def peak(correct):
        return reward.token_shaping(ids, reward.score_many(ids, correct=correct))[0].max()

    assert peak([True, False, False, False]) > 2 * peak(True) > 0


@settings(max_examples=25)
@given(st.lists(with_rounds, min_size=2, max_size=3))
def test_no_penalty_falls_on_a_round_that_fixed_the_answer(reward, group):
    ids = [reward.tokenizer.encode(response(text)) for text in group]
    for one, values in zip(ids, reward.token_advantages(ids, "42"), strict=True):
        reading = reward.read(one)
        fixes = [index for index, found in enumerate(reading.rounds) if found.kind == RECOVERY]
        assert (values[np.isin(reading.token_rounds, fixes)] >= 0).all()


@pytest.mark.parametrize("changes", [{"confusion": 0, "recovery": 0}, {"shaping_weight": 0}])
def test_length_alone_or_no_shaping_is_the_same_for_every_token(reward, by_part, changes):
    plain = Reward(reward.tokenizer, config={"reward": changes})
    assert np.ptp(np.concatenate(by_part([SLIP, CHECK, CYCLE], [WORK], reward=plain))) == 0


def test_pressure_multiplies_the_weight(reward):
    ids = [reward.tokenizer.encode(response(text)) for text in (SLIP + CHECK + CYCLE, WORK)]
    scores, heavier = reward.score_many(ids, "42"), Reward(reward.tokenizer, config={"reward": {"shaping_weight": 5}})
    assert reward.token_shaping(ids, scores, pressure=2)[0] == pytest.approx(heavier.token_shaping(ids, scores)[0])
    assert not reward.token_shaping(ids, scores, pressure=0)[0].any()


def test_padding_and_tool_replies_get_nothing_and_change_nothing(reward):
    encode = reward.tokenizer.encode
    head, tail, short = encode(f"<think>{WORK}"), encode(f"{CHECK}{CYCLE}{CLOSE}{ANSWER}{EOS}"), encode(response(WORK))
    plain, _ = reward.token_advantages([head + tail, short], "42")
    reply, padding = encode(" Wait, the answer is 7." * 9), encode(PAD * 5)
    ids, mask = head + reply + tail + padding, np.repeat([1, 0, 1, 0], [len(head), len(reply), len(tail), 5])
    masked, _ = reward.token_advantages([ids, short], "42", mask=[mask, None])
    assert masked[mask == 1] == pytest.approx(plain) and not masked[mask == 0].any()
    for correct in (True, [False, True]):
        plain, _ = reward.token_advantages([head + tail, short], correct=correct)
        padded, _ = reward.token_advantages([[-100, *head, *tail, *encode(EOS), *padding], short], correct=correct)
        assert padded == pytest.approx([0, *plain, *[0] * 6])


def test_a_forced_close_gets_nothing_and_the_rest_pays_for_the_stop(reward):
    pieces = [reward.tokenizer.encode(piece) for piece in (f"<think>{WORK}{CHECK}{CYCLE}", f"\n{CLOSE}\n\n", ANSWER)]
    ids, mask = np.concatenate(pieces), np.repeat([1, 0, 1], [len(piece) for piece in pieces])
    told = {"mask": [mask, None], "stopped": [True, False]}
    scores = reward.score_many([ids, ids], "42", **told)
    stopped, _ = reward.token_shaping([ids, ids], scores, **told)
    assert not stopped[mask == 0].any()
    assert stopped[mask == 1].mean() == pytest.approx(shaping(scores)[0]) and shaping(scores)[0] < -0.5


def test_a_supertoken_that_holds_the_cue_is_marked(reward, table):
    merging = Reward(reward.tokenizer, table)
    texts = f"{WORK}{CHECK.strip()} {stated(42, 60, 2, 'But wait,')}", WORK
    ids = [table.merge(reward.tokenizer.encode(response(text))) for text in texts]
    values, _ = merging.token_advantages(ids, "42")
    (cue,) = table.merge(reward.tokenizer.encode(" But wait,"))
    assert values[list(ids[0]).index(cue)] == values.min() < np.median(values)


def test_odd_rollouts_get_arrays_of_their_own_length(reward):
    ids = [[], reward.tokenizer.encode(PAD * 3), reward.tokenizer.encode(CLOSE), [10**6], reward.tokenizer.encode(WORK)]
    found = reward.token_advantages(ids, correct=True)
    assert [len(values) for values in found] == list(map(len, ids)) and np.isfinite(np.concatenate(found)).all()
    assert reward.token_advantages([], "42") == []


def test_text_and_missing_scores_are_refused(reward):
    with pytest.raises(InputError, match="token ids"):
        reward.token_advantages([response(WORK)], "42")
    with pytest.raises(InputError, match="1 responses and 0 scores"):
        reward.token_shaping([[1]], [])
