from dataclasses import dataclass


@dataclass
class TracesConfig:
    pass
