"""The synthetic task has the properties that the study rests on."""

from random import Random

from supertok_rl.grading.grader import correctness
from supertok_rl.pipeline.demo.task import CHECK_MARK, invites_slip, problems, scripted_trace


def test_no_problem_is_in_two_splits():
    splits = [{problem.prompt for problem in split} for split in problems().values()]
    assert all(splits) and sum(map(len, splits)) == len(set.union(*splits)) == 8**4


def test_only_a_check_fixes_a_slip():
    random = Random(0)
    traces = [scripted_trace(problem, random) for problem in problems()["train"]]
    assert correctness(traces[:200]) == [trace.correct for trace in traces[:200]]
    slipped = [trace for trace in traces if invites_slip(trace.problem_id) and "instead" not in trace.response]
    assert {(CHECK_MARK in trace.response, trace.correct) for trace in slipped} == {(True, True), (False, False)}
