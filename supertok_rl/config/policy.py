from dataclasses import dataclass


@dataclass
class ExtendConfig:
    pass


@dataclass
class GateConfig:
    pass


@dataclass
class SftConfig:
    pass
