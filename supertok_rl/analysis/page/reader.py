"""The traces that the page carries for its ribbons and its reader, within a budget of bytes."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from os.path import commonprefix
from pathlib import PurePath
from typing import Any

import numpy as np
import orjson

from supertok_rl.analysis.measures import CHARACTERS_PER_STEP, Measurer
from supertok_rl.analysis.page.survey import Pick, Survey
from supertok_rl.analysis.wording import counted
from supertok_rl.config import Config
from supertok_rl.moves import CATEGORIES
from supertok_rl.moves.api import annotation_of
from supertok_rl.reward.advantages import batch_advantages
from supertok_rl.reward.score import Score, correct_score
from supertok_rl.traces.record import Trace
from supertok_rl.traces.thinking import THINKING

MOST_CHARACTERS = 200_000  # of one response
_PROMPT_CHARACTERS = 4000
_NAME_CHARACTERS = 70
_LEAST_REPEAT_CHARACTERS = 12  # marks on single short words would only speckle the text


@dataclass(frozen=True)
class Embedded:
    json: str  # safe inside a script element
    shown: int
    total: int
    stages: list[str]
    has_supertokens: bool


def embed(surveys: list[Survey], config: Config) -> Embedded:
    rows: list[bytes] = []
    groups: dict[Any, int] = {}
    for survey in surveys:
        room, most = config.analysis.shown_megabytes * 1e6 / len(surveys), config.analysis.shown_traces // len(surveys)
        measures, kept = survey.measures, []
        rivals = measures.policy_problems
        advantages, group_sizes = batch_advantages(measures.scores, rivals, config), Counter(rivals)
        picks = survey.picks()[:most]
        preamble = _shared_preamble({pick.trace.prompt for pick in picks if pick.trace.prompt})
        for pick in picks:
            row = _row(pick, survey)
            row["problem"] = _problem_name(pick.trace, preamble)
            row["group"] = groups.setdefault(measures.problems[pick.index], len(groups))
            row["score"], row["why"] = _explained(pick, survey, advantages[pick.index], group_sizes[rivals[pick.index]])
            if len(encoded := _script_safe(row)) <= room:
                room -= len(encoded)
                kept.append((pick.draw or (), encoded))
        rows += [encoded for _, encoded in sorted(kept)]
    return Embedded(
        (b'{"categories":%b,"traces":[%b]}' % (orjson.dumps(CATEGORIES), b",".join(rows))).decode(),
        len(rows),
        sum(len(survey.measures) for survey in surveys),
        [survey.name for survey in surveys],
        any(survey.measures.table is not None for survey in surveys),
    )


def _shared_preamble(prompts: set[str]) -> str:
    """A chat template's system turn, say, which would give every problem the same name."""
    return commonprefix(list(prompts)).rpartition(" ")[0] if len(prompts) > 1 else ""  # noqa: RUF071 - text, not paths


def _problem_name(trace: Trace, preamble: str) -> str:
    name = trace.problem_id or (trace.prompt or "no prompt").removeprefix(preamble)
    return _whole(" ".join(name[:_NAME_CHARACTERS].split())) + "…" * (len(name) > _NAME_CHARACTERS)


def _script_safe(row: dict[str, Any]) -> bytes:
    """Without a `<`, nothing in a trace can end the element that holds it."""
    return orjson.dumps(row).replace(b"<", b"\\u003c")


def _whole(text: str) -> str:
    """Half a surrogate pair has no UTF-8; a `?` takes its place and keeps the offsets."""
    return text.encode(errors="replace").decode()


def _row(pick: Pick, survey: Survey) -> dict[str, Any]:
    trace, measures, config = pick.trace, survey.measures, survey.measurer.config
    annotation = annotation_of(trace.response, survey.measurer.read_text(trace))
    shown = min(len(trace.response), MOST_CHARACTERS)
    stop = survey.profiles[pick.index].stop_at(config.stopping.threshold)

    def spans(found: Iterable[Any]) -> list[tuple[int, ...]]:
        return [(start, min(end, shown), *rest) for start, end, *rest in found if start < shown]

    about = [trace.benchmark, trace.model, PurePath(trace.origin).name]
    if shown < len(trace.response):
        about.append(f"only the first {shown:,} of its {len(trace.response):,} characters are shown")
    repeats = [span for span in annotation.repeats if span.end - span.start >= _LEAST_REPEAT_CHARACTERS]
    return {
        "stage": survey.name,
        "about": _whole(" · ".join(part[:200] for part in about if part)),
        "correct": trace.correct,
        "random": pick.draw is not None,
        "length": int(measures[measures.unit][pick.index]),
        "unit": measures.unit,
        "repeated": int(measures["repeated"][pick.index]),
        "prompt": _whole((trace.prompt or "")[:_PROMPT_CHARACTERS]),
        "text": _whole(trace.response[:shown]),
        "shown": shown,
        "answer": min(annotation.thinking.end, shown),
        "moves": spans((move.start, move.end, CATEGORIES.index(move.category)) for move in annotation.moves),
        "cues": spans((move.start, move.cue_end, CATEGORIES.index(move.category)) for move in annotation.moves),
        "cycles": spans((span.start, span.end) for span in annotation.cycles),
        "recoveries": spans((span.start, span.end) for span in annotation.recoveries),
        "repeats": spans((span.start, span.end) for span in repeats),
        "supertokens": spans(supertoken_spans(trace, survey.measurer)),
        "stop": stop if stop is not None and stop <= shown else None,
        "reason": survey.profiles[pick.index].reason(config.stopping.threshold),
    }


def supertoken_spans(trace: Trace, measurer: Measurer) -> list[list[int]]:
    """In characters: those that an extended policy emitted, or else those that its thinking would merge into."""
    table, tokenizer = measurer.table, measurer.tokenizer
    if table is None or tokenizer is None:
        return []
    reading = measurer.read(trace)
    tokens, text = reading.tokens, _whole(trace.response).encode()
    if tokenizer.supertokens is not None:
        starts = np.arange(len(tokens.ids))
        is_supertoken = (tokens.ids >= table.first_id) & (tokens.ids < len(tokenizer))
    else:
        starts, entries = table.parse(np.where(reading.token_zones == THINKING, tokens.ids, -1))
        is_supertoken = entries >= 0
    # The ids may hold special tokens or a leading space that the text lacks, and the text an end-of-text token.
    lead = tokens.raw.find(text[: len(tokens.raw)])
    if lead < 0:
        return []
    edges = reading.characters(tokens.bounds[np.append(starts, len(tokens.ids))]) - reading.characters([lead])
    return np.column_stack([edges[:-1], edges[1:]])[is_supertoken].clip(0).tolist()


def _explained(pick: Pick, survey: Survey, advantage: float, group_size: int) -> tuple[list[tuple[str, ...]], str]:
    """The lines of the trace's score, and a remark on them."""
    measures, index = survey.measures, pick.index
    score: Score = measures.scores[index]
    estimated = survey.measurer.tokenizer is None and pick.trace.token_ids is None
    confusion = (
        f"Confusion: {counted(int(measures['charged_words'][index]), 'word')} said before, "
        f"{counted(int(score.transitions), 'doubt')} upon doubt{', stopped early' if pick.trace.stopped else ''}"
    )
    if_right = correct_score((score.length, score.confusion, score.recovery), survey.measurer.config.reward)
    lines = [
        ("A right answer", "1.0000", ""),
        (f"Length: {'about ' if estimated else ''}{counted(int(score.steps), 'step')}", f"−{score.length:.4f}", ""),
        (confusion, f"−{score.confusion:.4f}", ""),
        (f"Recovery: {counted(int(score.recoveries), 'doubt')} resolved", f"+{score.recovery:.4f}", ""),
    ]
    remarks = []
    if pick.trace.correct is None:
        remarks.append("It has no grade.")
    elif not pick.trace.correct:
        remarks.append("A wrong answer scores 0, however it reasoned.")
    if score.truncated and pick.trace.correct is not False:
        remarks.append("It never finished, so reward.unfinished decides its score.")
    if remarks:
        lines.append(("If right and finished", f"{if_right:.4f}", ""))
    if pick.trace.correct is not None:
        lines.append(("Score", f"{score.score:.4f}", "total"))
        if group_size > 1:
            lines.append((f"Advantage among {group_size:,} rollouts", f"{advantage:+z.3f}".replace("-", "−"), ""))
    if estimated:
        remarks.append(f"Steps are estimated at {CHARACTERS_PER_STEP} characters each. A tokenizer makes this exact.")
    return list(lines), " ".join(remarks)
