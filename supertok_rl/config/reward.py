from dataclasses import dataclass


@dataclass
class MovesConfig:
    pass


@dataclass
class RewardConfig:
    pass
