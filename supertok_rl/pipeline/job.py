"""What every stage of a run is given: the recipe, and where each input and output lies."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from omegaconf import DictConfig

from supertok_rl.config import Config
from supertok_rl.hosts.verl.settings import data_files, get, our_settings
from supertok_rl.traces.problems import read_problems
from supertok_rl.traces.record import Problem
from supertok_rl.traces.split import draw_lot

MODEL_KEY, TRAIN_KEY, VAL_KEY = "actor_rollout_ref.model.path", "data.train_files", "data.val_files"


@dataclass(frozen=True)
class Job:
    recipe: DictConfig
    folder: Path

    @cached_property
    def config(self) -> Config:
        return our_settings(self.recipe)

    @property
    def base_model(self) -> str:
        return str(get(self.recipe, MODEL_KEY))

    @property
    def traces(self) -> list[str]:
        return self.config.run.traces or [str(self.folder / "traces.jsonl")]

    def problems(self, key: str, most: int | None = None) -> list[Problem]:
        """Those of `data.train_files` or `data.val_files`. Files are often sorted, so `most` takes a sample."""
        problems = read_problems(data_files(self.recipe, key), config=self.config)
        if most is None or most >= len(problems):
            return problems
        # Under another seed than the held-out split's, or the sample would be the held-out problems.
        return sorted(problems, key=lambda problem: draw_lot(problem.problem_id, self.config.seed + 1))[:most]
