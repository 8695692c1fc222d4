"""What `run` checks before its first stage, so that a mistake does not surface hours later."""

from supertok_rl.errors import ConfigError, InputError
from supertok_rl.hosts.verl.launch import check as check_training
from supertok_rl.hosts.verl.schedule import check_disk, count_parameters
from supertok_rl.hosts.verl.settings import MODEL_KEY, TRAIN_KEY, VAL_KEY, data_files, get
from supertok_rl.pipeline.disk import disk_by_stage
from supertok_rl.pipeline.folder import RunFolder
from supertok_rl.pipeline.job import Job
from supertok_rl.pipeline.model_support import refusals
from supertok_rl.pipeline.stages import Stage
from supertok_rl.progress import say
from supertok_rl.sampling.engines import choose_engine, has_gpu
from supertok_rl.vocab.tokenizer import load_tokenizer


def check_inputs(job: Job) -> None:
    if get(job.recipe, "actor_rollout_ref.model.tokenizer_path"):
        raise ConfigError("`run` extends the model's own tokenizer. Leave actor_rollout_ref.model.tokenizer_path out.")
    if job.config.run.synthetic:
        return
    for key in (TRAIN_KEY, VAL_KEY):
        if not data_files(job.recipe, key):
            raise ConfigError(f"`run` needs problems to train on and others to evaluate on. Add {key}=FILE.")
    if load_tokenizer(job.base_model).supertokens is not None:
        raise InputError(
            f"{job.base_model} already has supertokens. Set {MODEL_KEY} to its base model, or use `supertok train`."
        )
    choose_engine(job.config.generate, has_gpu())
    check_training(job.recipe)
    training, evaluated = job.problems(TRAIN_KEY), job.problems(VAL_KEY)
    if refused := refusals(job.recipe, [*training, *evaluated]):
        raise InputError("\n".join(refusal.message for refusal in refused))
    trained_on = {problem.prompt for problem in training}
    if seen := sum(problem.prompt in trained_on for problem in evaluated):
        say(f"Warning: {seen:,} of the {len(evaluated):,} problems in {VAL_KEY} are also in {TRAIN_KEY}.")


def check_room(job: Job, stages: list[Stage], folder: RunFolder) -> None:
    """Refuse a disk that the stages to be run would fill. A GRPO run that resumes checks for itself what is left."""
    names = {stage.name for stage in stages}
    if (training := folder.attempts.get("train")) and not training.finished:
        names.discard("train")
    if names and not job.config.run.synthetic:
        sizes = disk_by_stage(job, count_parameters(job.recipe))
        check_disk(job.recipe, job.folder, sum(sizes.get(name, 0) for name in names))
