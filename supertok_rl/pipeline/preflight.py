"""What `run` checks before its first stage, so that a mistake does not surface hours later."""

from supertok_rl.errors import ConfigError, InputError
from supertok_rl.hosts.verl.launch import check as check_training
from supertok_rl.hosts.verl.settings import data_files, get
from supertok_rl.pipeline.job import MODEL_KEY, TRAIN_KEY, VAL_KEY, Job
from supertok_rl.progress import say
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
    check_training(job.recipe)
    trained_on = {problem.prompt for problem in job.problems(TRAIN_KEY)}
    evaluated = job.problems(VAL_KEY)
    if seen := sum(problem.prompt in trained_on for problem in evaluated):
        say(f"Warning: {seen:,} of the {len(evaluated):,} problems in {VAL_KEY} are also in {TRAIN_KEY}.")
