from dataclasses import dataclass


@dataclass
class GenerateConfig:
    pass


@dataclass
class StoppingConfig:
    pass
