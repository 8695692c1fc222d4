"""The disk that each stage of a run takes, from the model's size and the settings."""

from supertok_rl.hosts.verl.schedule import Schedule
from supertok_rl.hosts.verl.settings import TRAIN_KEY, VAL_KEY, get, model_config
from supertok_rl.pipeline.job import Job

_BYTES_PER_TOKEN = 30  # of a stored trace: the text, the id and the log-probability


def disk_by_stage(job: Job, parameters: int, response_tokens: float | None = None) -> dict[str, float]:
    """Bytes that stay once a stage has run. Without the responses' usual length, all are taken to be the longest."""
    config, shape = job.config, model_config(job.recipe)
    if shape.get("tie_word_embeddings"):  # `extend` gives the head weights of its own
        parameters += shape["vocab_size"] * shape["hidden_size"]
    is_half = "16" in str(shape.get("dtype") or shape.get("torch_dtype"))
    trains_in_half = config.sft.bf16 or (config.sft.bf16 is None and get(job.recipe, "trainer.device") != "cpu")
    fine_tuned = parameters * (2 if trains_in_half else 4)
    response = (response_tokens or config.generate.max_tokens) * _BYTES_PER_TOKEN
    responses = responses_by_stage(job)
    return {stage: count * response for stage, count in responses.items()} | {
        "extend": parameters * (2 if is_half else 4),
        "sft": fine_tuned,
        "control": fine_tuned,
        "train": Schedule.of(job.recipe, len(job.problems(TRAIN_KEY))).checkpoint_bytes(parameters),
    }


def responses_by_stage(job: Job) -> dict[str, int]:
    """How many responses each stage has `generate` sample."""
    config = job.config
    traced = len(job.problems(TRAIN_KEY, config.run.trace_problems))
    evaluated = len(job.problems(VAL_KEY, config.run.eval_problems)) * config.run.eval_samples
    gated = min(config.gate.problems, len(job.held_out_problems()) or config.gate.problems)
    return {
        "traces": 0 if config.run.traces else traced * config.generate.samples,
        "gate": gated * (2 * config.gate.samples + bool(config.gate.samples)),  # policy, control and reference
        **dict.fromkeys(("eval-before", "eval-sft", "eval-after"), evaluated),
    }
