from dataclasses import dataclass


@dataclass
class AnalysisConfig:
    pass
