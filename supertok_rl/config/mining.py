from dataclasses import dataclass


@dataclass
class MiningConfig:
    pass
