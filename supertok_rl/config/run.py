from dataclasses import dataclass


@dataclass
class RunConfig:
    pass
