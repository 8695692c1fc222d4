"""Settings of `report` and `compare`."""

from dataclasses import dataclass

from supertok_rl.config.checks import check_range


@dataclass
class AnalysisConfig:
    confidence: float = 0.95  # of every interval
    resamples: int = 2000  # bootstrap draws
    margin: float = 0.02  # accuracies this close count as equivalent; 0.02 is two points
    shown_traces: int = 400  # most traces whose text goes into the page; statistics always use all
    shown_megabytes: float = 12.0  # most that those traces may add to the page

    def __post_init__(self) -> None:
        check_range("analysis.confidence", self.confidence, 0.6, 0.999)
        check_range("analysis.resamples", self.resamples, 200, 100_000)
        check_range("analysis.margin", self.margin, 0.0, 0.5)
        check_range("analysis.shown_traces", self.shown_traces, 0)
        check_range("analysis.shown_megabytes", self.shown_megabytes, 0.0, 200.0)
