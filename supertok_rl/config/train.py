from dataclasses import dataclass


@dataclass
class TrainConfig:
    pass
