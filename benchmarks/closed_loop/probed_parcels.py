"""Parcels, scripted so that a policy learns to answer a probe.

Most re-checks open with "Wait", as real ones do, since a probe has no other place. Some traces are cut at one, and go
on with the probe's text and the total so far. So a probe repeats the last total, and does not know whether it slipped.
"""

import re
from dataclasses import replace
from random import Random

import parcels

from supertok_rl.pipeline.demo.task import THINK_CLOSE
from supertok_rl.stopping.probing import PROBE_TEXT
from supertok_rl.traces.record import Problem, Trace

_CUT = 0.15  # of the traces that have a "Wait"
_SHORT_TURNS = re.compile(r"(?<=\n\n)(Hmm,|But|Also,)")
_PLACE = re.compile(r"(\d+)\.\n\n(?=Wait)")

problems = parcels.problems


def scripted_trace(problem: Problem, random: Random) -> Trace:
    trace = parcels.scripted_trace(problem, random)
    response = _SHORT_TURNS.sub("Wait,", trace.response)
    places = list(_PLACE.finditer(response))
    if not places or random.random() >= _CUT:
        return replace(trace, response=response)
    place = random.choice(places)
    total = place[1]
    response = f"{response[: place.end()]}{PROBE_TEXT}{{ {total} }}\n{THINK_CLOSE}\n\n\\boxed{{ {total} }}"
    return replace(trace, response=response, correct=total == problem.ground_truth)
