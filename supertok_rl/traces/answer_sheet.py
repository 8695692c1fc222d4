"""Gives traces the gold answers of a problems file, for dumps that kept none."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import replace
from functools import lru_cache
from itertools import chain
from unicodedata import normalize

from supertok_rl.errors import InputError
from supertok_rl.traces.options import INSTRUCTION
from supertok_rl.traces.record import Problem, Trace, file_of
from supertok_rl.traces.rows import BadRow

_TOKEN = re.compile(r"\w+|\S")
_OPTION_LABEL = re.compile(r"(?<!\w)\(?([A-Z])[.):](?!\w)")  # tools write "A.", "A)" or "(A)"
# What may follow a question on its line, where it has no mark of its own to end it: a template's tag, or a sentence.
_AFTER_A_QUESTION = re.compile(r"(?: \.)?(?:\n| < (?:\W|\w+ >)| \[ /| [A-Z][a-z])")
_BY_ID = "To match by id alone, name the id's column with --set traces.columns.problem_id=NAME."


class AnswerSheet:
    """Finds a trace's problem: by its id if its prompt agrees, else by the question that its prompt holds.

    A wrong match would grade against another problem's answer and say nothing, so every doubt is an error. An id may
    be a counter that another file shares, so it is trusted alone only if the trace has no prompt, or `trusts_ids`. A
    prompt may wrap its question in a chat template, an instruction and worked examples, so the question that ends
    last in it is taken. Each question is indexed under its rarest word, which keeps the search short.
    """

    def __init__(self, problems: Iterable[Problem], trusts_ids: bool) -> None:
        self._problems, self._trusts_ids = list(problems), trusts_ids
        if all(problem.ground_truth is None for problem in self._problems):
            raise InputError(
                f"{file_of(self._problems[0])} holds no gold answers. "
                "Name their column with --set traces.problem_columns.ground_truth=NAME."
            )
        self._questions = [_paragraphs(problem.prompt) for problem in self._problems]
        counts = Counter(chain.from_iterable(set(" ".join(question).split()) for question in self._questions))
        self._by_id: dict[str, list[int]] = defaultdict(list)
        self._by_word: dict[str, list[int]] = defaultdict(list)
        for index, (problem, question) in enumerate(zip(self._problems, self._questions, strict=True)):
            self._by_id[problem.problem_id].append(index)
            self._by_word[min(" ".join(question).split(), key=counts.__getitem__, default="")].append(index)
        self._endings: dict[tuple[str, int], int] = {}
        self._asked_in = lru_cache(maxsize=1024)(self._search)  # a problem's samples share a prompt

    def answered(self, trace: Trace) -> Trace:
        """With its problem's gold answer, in place of any answer or grade of its own."""
        problem = self._problem_of(trace)
        if problem.ground_truth is not None:
            trace = replace(trace, ground_truth=problem.ground_truth, correct=None)
        details = {
            "problem_id": trace.problem_id or problem.problem_id,
            "benchmark": trace.benchmark or problem.benchmark,
            "extra_info": problem.extra_info,
        }
        return replace(trace, prompt=trace.prompt or problem.prompt, **details)  # type: ignore[arg-type]

    def _problem_of(self, trace: Trace) -> Problem:
        found = namesakes = self._by_id.get(trace.problem_id or "", [])
        if trace.prompt and not (namesakes and self._trusts_ids):
            asked, ending = self._asked_in(trace.prompt)
            found = [index for index in asked if index in namesakes]
            if asked and not found:
                found = asked
                # If its own problem is missing, the last question that was found is one of its worked examples.
                if self._endings.setdefault((file_of(trace), found[0]), ending) != ending:
                    raise BadRow(
                        f"its prompt holds the question of {self._problems[found[0]].origin}, but goes on otherwise "
                        f"than an earlier row's did, so that may be a worked example. {_BY_ID}"
                    )
        if not found:
            raise BadRow(self._why_not(trace, namesakes))
        problems = [self._problems[index] for index in found]
        first, *others = [problem for problem in problems if problem.benchmark == trace.benchmark] or problems
        if rival := next((other for other in others if other.ground_truth != first.ground_truth), None):
            raise BadRow(
                f"it fits both {first.origin} and {rival.origin}, whose answers differ. "
                "Remove one, or give both files a `problem_id` and a `benchmark` that tell them apart."
            )
        return first

    def _search(self, prompt: str) -> tuple[list[int], int]:
        """The problems whose question ends last in the prompt, and of those the longest; and a hash of what follows."""
        lines = _spaced(prompt)
        text = lines.replace("\n", " ")
        places: dict[tuple[int, int], list[int]] = defaultdict(list)
        for word in dict.fromkeys(text.split()):
            for index in self._by_word.get(word, ()):
                question = self._questions[index]
                end = _end_of(question, text)
                if end and (text[end - 1] in ".?!。？" or _AFTER_A_QUESTION.match(lines, end)):
                    places[end, sum(map(len, question))].append(index)
        best = max(places, default=(0, 0))
        return places[best], hash(text[best[0] :])

    def _why_not(self, trace: Trace, namesakes: list[int]) -> str:
        if namesakes:
            problem = self._problems[namesakes[0]]
            return f"it has the id of {problem.origin}, but its prompt does not hold that question. {_BY_ID}"
        if not (trace.problem_id or trace.prompt):
            return "it has no id and no prompt to find its problem by. Name one under traces.columns."
        clues = [f"the id {trace.problem_id!r}"] * bool(trace.problem_id) + ["its question"] * bool(trace.prompt)
        return (
            f"no problem in {file_of(self._problems[0])} has {' or '.join(clues)}. Check --problems, name their "
            "ids with --set traces.problem_columns.problem_id=NAME, or leave such rows out with "
            "--set traces.skip_bad_rows=true."
        )


def _spaced(text: str) -> str:
    """Words and symbols, one space or line break apart, so that spacing does not count and no match splits a word."""
    text = _OPTION_LABEL.sub(r"\1", normalize("NFC", text))
    lines = (" ".join(_TOKEN.findall(line)) for line in text.splitlines())
    return " " + "\n".join(filter(None, lines)) + "\n"


def _paragraphs(question: str) -> list[str]:
    """A tool may put its own words between a passage, the question and the options."""
    parts = question.removesuffix(INSTRUCTION).split("\n\n")
    return [_spaced(part).replace("\n", " ") for part in parts if part.strip()]


def _end_of(question: list[str], text: str) -> int:
    """Where the last place ends at which the text holds all the paragraphs, in order; 0 if there is none."""
    end, limit = 0, len(text)
    for paragraph in reversed(question):
        if (start := text.rfind(paragraph, 0, limit)) < 0:
            return 0
        end, limit = end or start + len(paragraph) - 1, start + 1
    return end
