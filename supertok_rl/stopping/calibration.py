"""Fits the detector's threshold, and the reward's length scale, to one model's graded traces."""

import heapq
import os
import statistics
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from zlib import crc32

import yaml

from supertok_rl.config import Config, ConfigLike
from supertok_rl.config.loading import literal
from supertok_rl.errors import InputError
from supertok_rl.runs.atomic import PathLike
from supertok_rl.runs.kinds import CALIBRATION
from supertok_rl.runs.results import writing
from supertok_rl.stopping.conformal import lowest_safe_level
from supertok_rl.stopping.curve import cap_curve, curve
from supertok_rl.stopping.detector import Detector
from supertok_rl.stopping.staleness import LEVELS
from supertok_rl.traces.record import Trace
from supertok_rl.vocab.tokenizer import TokenizerLike

_LENGTH_SAMPLE = 1000  # correct traces that are encoded for the median length
# A threshold keeps its promise only under the rule that it was fitted with.
_RULE_KEYS = ("window", "template_share", "doubt_weight", "min_words", "false_stop")


@dataclass(frozen=True, slots=True)
class Calibration:
    threshold: float
    length_scale: float
    problems: int  # with a correct trace
    correct_traces: int
    ungrouped: int  # correct traces with neither a problem_id nor a prompt
    cut: float  # this and the next two are measured on the calibration traces themselves
    saved: float
    cap_saved: float  # by a cap on the thinking that cuts no more
    config: Config
    config_file: PathLike | None = None  # an earlier calibration may have been the config of this one

    def settings(self) -> dict[str, Any]:
        """What a config must hold for the promise to apply."""
        rule = {key: getattr(self.config.stopping, key) for key in _RULE_KEYS}
        moves: dict[str, Any] = {"loop_words": self.config.moves.loop_words}
        if cues := self.config.moves.cues:
            moves["cues"] = literal(Path(cues).resolve())
        stopping = {"threshold": self.threshold, **rule}
        return {"stopping": stopping, "moves": moves, "reward": {"length_scale": self.length_scale}}

    def summary(self) -> list[str]:
        lines = [
            f"Threshold {self.threshold:g}, from {self.correct_traces:,} correct traces of {self.problems:,} problems.",
            f"On new problems like these it cuts, on average, at most {self.config.stopping.false_stop:.2%} of correct "
            "traces.",
            f"On these it cuts {self.cut:.2%} and saves {self.saved:.1%} of the text; a length cap that cuts no more "
            f"saves {self.cap_saved:.1%}.",
        ]
        if self.ungrouped:
            lines.append(
                f"{self.ungrouped:,} correct traces have no problem_id or prompt. The promise holds only if each is of "
                "another problem."
            )
        return lines

    def as_yaml(self) -> str:
        comments = "".join(f"# {line}\n" for line in self.summary())
        return comments + yaml.safe_dump(self.settings(), sort_keys=False)

    def save(self, path: PathLike, overwrite: bool = False) -> None:
        with writing(path, CALIBRATION, overwrite, [self.config_file]) as file:
            file.write_text(self.as_yaml(), encoding="utf-8")


def calibrate(traces: Iterable[Trace], tokenizer: TokenizerLike, config: ConfigLike = None) -> Calibration:
    """Only traces whose `correct` is True bind the threshold. It holds their profiles, not their text."""
    detector = Detector(tokenizer, config)
    profiles, correct, ungrouped = [], [], 0
    peaks: dict[str, list[int]] = {}
    sample: list[tuple[int, int, Trace]] = []  # chosen by hash, so that the order of the rows does not matter
    for trace in traces:
        if trace.stopped:
            raise InputError(
                f"{trace.origin or 'A trace'} was stopped early, so it does not show how it would have ended. "
                "Calibrate on traces sampled with stopping off or in shadow mode."
            )
        profiles.append(detector.profile(trace))
        correct.append(trace.correct)
        if trace.correct:
            peaks.setdefault(trace.group, []).append(profiles[-1].peak_level)
            ungrouped += not (trace.problem_id or trace.prompt)
            keep = heapq.heappush if len(sample) < _LENGTH_SAMPLE else heapq.heappushpop
            keep(sample, (crc32(trace.response.encode(errors="replace")), len(profiles), trace))
    if not peaks:
        raise InputError(
            f"None of the {len(profiles):,} traces is known to be correct. Give them `correct` or `ground_truth`."
        )

    threshold = lowest_safe_level(peaks.values(), detector.settings.false_stop) / LEVELS
    ours = curve(profiles, correct, [threshold])
    cap = cap_curve([p.thinking_end for p in profiles], correct, total=sum(p.length for p in profiles))
    steps = statistics.median(len(detector.tokenizer.trace_ids(trace)) for _, _, trace in sample)
    return Calibration(
        threshold=threshold,
        length_scale=float(max(steps, 1)),
        problems=len(peaks),
        correct_traces=sum(map(len, peaks.values())),
        ungrouped=ungrouped,
        cut=float(ours.cut[0]),
        saved=float(ours.saved[0]),
        cap_saved=cap.saved_at(ours.cut[0]),
        config=detector.config,
        config_file=config if isinstance(config, str | os.PathLike) else None,
    )
