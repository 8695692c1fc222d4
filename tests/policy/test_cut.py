import pytest

from supertok_rl.policy.examples import CLOSING, PROMPT, ExampleMaker
from supertok_rl.traces.record import Trace
from supertok_rl.vocab.tokenizer import load_tokenizer

WORK, SIGN_OFF = "Six times seven. So the answer is 42.", "**Final Answer**\n\\boxed{42}"
CHECK, AGAIN = "Wait, let me check that by adding. The answer is 42.", "Hmm, let me go over it again. The answer is 42."
SLIP, FIX = "Wait, I may have slipped in the product. The answer is 48.", "Wait, no, that is wrong. The answer is 42."
QUESTION, REPLY = "Wait, let me check. The answer is 42. But can it be negative?", "Maybe not, since both are positive."
LONG = "Let me think about it once more. " + "The first factor and the second are as above. " * 8


def response(*paragraphs):
    return "<think>\n" + "\n\n".join(paragraphs) + "\n</think>\n\n\\boxed{42}"


@pytest.fixture
def made(bases):
    def make(text, role=None, **fields):
        maker = ExampleMaker(load_tokenizer(bases["untied"]), cut=True)
        example = maker.make(Trace(text, "Q", **{"correct": True} | fields))
        wanted = example.roles != PROMPT if role is None else example.roles == role
        return maker.tokenizer.decode(example.ids[wanted]).removesuffix("<|im_end|>")

    return make


@pytest.mark.parametrize(
    ("whole", "kept"),
    [
        ((WORK, CHECK, AGAIN, AGAIN, SIGN_OFF), (WORK, CHECK, SIGN_OFF)),
        ((WORK, CHECK, SIGN_OFF), (WORK, CHECK, SIGN_OFF)),
        ((WORK, CHECK, SLIP, FIX, CHECK, AGAIN, SIGN_OFF), (WORK, CHECK, SLIP, FIX, CHECK, SIGN_OFF)),
        ((WORK, QUESTION, REPLY + " " + WORK * 3, AGAIN, SIGN_OFF), (WORK, QUESTION, REPLY + " " + WORK * 3, SIGN_OFF)),
        ((WORK, CHECK, AGAIN, LONG.strip()), (WORK, CHECK)),
    ],
)
def test_the_cut_keeps_every_change_of_answer_one_whole_check_and_the_closing(made, whole, kept):
    assert made(response(*whole)) == response(*kept)


@pytest.mark.parametrize("fields", [{"correct": False}, {"correct": None}, {"truncated": True}])
def test_only_a_right_and_finished_trace_is_cut(made, fields):
    whole = response(WORK, CHECK, AGAIN, AGAIN, SIGN_OFF)
    assert made(whole, **fields) == whole


def test_the_seam_and_the_closing_are_marked(made):
    assert f"\n\n{SIGN_OFF}\n<" in made(response(WORK, CHECK, AGAIN, SIGN_OFF), CLOSING)
    assert "answer is" not in made(response(WORK, CHECK, AGAIN, SIGN_OFF), CLOSING)
