"""The reading of a response in plain Python. supertok_rl/moves/words.py is an optimisation of this.

It leaves out what only bounds the kernel's memory: there a newer context can overwrite an older one, and an endless
word or run of symbols is cut into pieces. Its tags are <think> and </think>.
"""

import re
from collections import Counter
from dataclasses import dataclass
from itertools import combinations

from supertok_rl.moves import DOUBT
from supertok_rl.moves.tables import read_cues

TAG_OR_WORD = re.compile(r"</?think>|[一-鿿]|[^\W_一-鿿]+")


@dataclass
class Word:
    start: int
    text: str
    thinking: bool
    gap: str  # what comes before it: "space", "sentence" or "paragraph"
    after_tag: bool
    times: int = 0  # how often it was said before in its context, up to 3
    template: bool = False
    loop_known: bool = False  # its run of repeats is long enough by now
    in_loop: bool = False  # by now or later
    move: str | None = None


def split_words(text):
    words, thinking, after_tag, end = [], True, False, 0
    for found in TAG_OR_WORD.finditer(text):
        if found[0].startswith("<"):
            thinking, after_tag = found[0] == "<think>", True
            continue
        between, gap = text[end : found.start()], "space"
        if after_tag or not words or re.search(r"\n[ \t\r]*\n", between):
            gap = "paragraph"
        elif re.search(r"[.?!:;—…。？！：；\n]", between):
            gap = "sentence"
        words.append(Word(found.start(), found[0].lower(), thinking, gap, after_tag))
        after_tag, end = False, found.end()
    return words


def mark_repeats(words):
    """Returns how many different contexts and templates there are."""
    contexts, templates, before = Counter(), Counter(), [""] * 7
    for index, word in enumerate(words):
        own = {(*three, word.text) for three in combinations(before[-4:], 3)}
        word.times = min(3, max(contexts[context] for context in own)) if index > 3 else 0
        contexts.update(own)
        template = tuple("0" if text[:1].isdigit() else text for text in [*before[-7:], word.text])
        word.template = templates[template] >= 3
        templates[template] += 1
        before.append(word.text)
    return len(contexts), len(templates)


def mark_loops(words, loop_words):
    run = []
    for word in words:
        if word.after_tag or not (word.times or word.template):
            run = []
        if word.times or word.template:
            run.append(word)
        word.loop_known = sum(2 if one.times >= 2 else 1 for one in run) >= 2 * loop_words
        for one in run:
            one.in_loop = word.loop_known


CUES = {}  # its words -> each (row, category, whether it must open a sentence)
for row, (_, category, phrases) in enumerate(read_cues()):
    for phrase in phrases:
        CUES.setdefault(tuple(w.text for w in split_words(phrase)), []).append((row, category, phrase[0] == "^"))


def mark_moves(words):
    """A move runs from the last word of its cue to the next cue or paragraph. Of overlapping cues the higher wins."""
    opens, sentence, move, last_row, last_end, last_opened = [], 0, None, 0, 0, False
    for index, word in enumerate(words):
        sentence = sentence if word.gap == "space" else index
        move = None if word.gap == "paragraph" else move
        opens.append(word.gap != "space" or (last_end == index and last_opened))
        matches = [
            (row, first, category)
            for first in range(max(sentence, index - 7), index + 1)
            for row, category, must_open in CUES.get(tuple(w.text for w in words[first : index + 1]), ())
            if opens[first] or not must_open
        ]
        if matches:
            row, first, category = min(matches)
            if first >= last_end or row <= last_row:
                move, last_row, last_end, last_opened = category, row, index + 1, opens[first]
        word.move = move


def stopping_word(words, settings):
    """The word of thinking at which the detector fires, or None."""
    staleness, since_loop = 0.0, float("inf")
    for word in (word for word in words if word.thinking):
        stale = settings.template_share * word.template + (1 - settings.template_share) * (word.times == 3)
        stale *= 1 + settings.doubt_weight * (word.move in DOUBT)
        staleness += (stale - staleness) / settings.window
        since_loop = 0 if word.loop_known else since_loop + 1
        if staleness >= settings.threshold and since_loop <= settings.window:
            return word
    return None
