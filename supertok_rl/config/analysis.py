"""Settings of `report` and `compare`."""

from dataclasses import dataclass

from supertok_rl.config.setting import Result, Section, setting


@dataclass
class AnalysisConfig(Section):
    confidence: float = setting(0.95, Result.REPORT, "The level of every interval.", 0.6, 0.999)
    resamples: int = setting(2000, Result.REPORT, "Bootstrap draws, which `seed` fixes.", 200, 100_000)
    margin: float = setting(0.02, Result.REPORT, "Accuracies this close are equivalent; 0.02 is two points.", 0, 0.5)
    shown_traces: int = setting(400, Result.REPORT, "The most traces shown in the page. Statistics use all.", 0)
    shown_megabytes: float = setting(12.0, Result.REPORT, "The most that those traces add to the page.", 0, 200)
