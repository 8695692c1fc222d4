"""The few lines that a finished run prints."""

from statistics import fmean

from supertok_rl.analysis.compare import compare
from supertok_rl.analysis.run_folder import read_metrics
from supertok_rl.analysis.wording import comparison_sentence
from supertok_rl.pipeline.job import Job
from supertok_rl.reward.metrics import METRIC_PREFIX
from supertok_rl.traces.loading import read_traces


def describe_outcome(job: Job) -> str:
    model = job.folder / "train" / "model"
    before, after = (read_traces(job.folder / "eval" / name) for name in ("before.jsonl", "after.jsonl"))
    comparison = compare(before, after, model, job.config)
    task = "the synthetic task" if job.config.run.synthetic else "the validation problems"
    lines = [f"Before and after, on {task}:", f"  {comparison_sentence(comparison)}"]
    if adoption := comparison.adoption:
        lines.append(
            f"  {adoption.share.new:.0%} of its steps are supertokens ({adoption.used} of {adoption.size} used)."
        )
    key = f"{METRIC_PREFIX}stopped"
    if stopped := [step[key] for step in read_metrics(job.folder).values() if key in step]:
        lines.append(f"  In training, early stopping closed the thinking of {fmean(stopped):.1%} of rollouts.")
    return "\n".join([*lines, f"Model: {model}", f"Page:  {job.folder / 'report.html'}"])
