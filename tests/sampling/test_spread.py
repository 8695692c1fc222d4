"""On a real Ray, with workers on the CPU."""

import os
import signal

import pytest
from support.tiny import build_tiny_model

from supertok_rl.config import as_config
from supertok_rl.errors import ConfigError, InputError
from supertok_rl.sampling.local_ray import local_ray
from supertok_rl.sampling.spread import _plan_workers, spread
from supertok_rl.sampling.worker import Job, sample_here

pytestmark = pytest.mark.slow

JOBS = [Job(seed, [5 + seed % 3, 9]) for seed in range(24)]
CONFIG = as_config({"generate": {"max_tokens": 12, "batch_size": 2, "gpus": 2, "engine": "transformers"}})


@pytest.fixture(scope="module")
def cluster():
    with local_ray(num_cpus=1, num_gpus=0, object_store_memory=100 << 20):
        yield


def running_samplers():
    import psutil

    return [child.pid for child in psutil.Process().children(recursive=True) if "_Sampler" in child.name()]


def test_every_job_comes_back_once_and_as_one_process_samples_it_though_a_worker_dies(cluster, tmp_path, capsys):
    model = str(build_tiny_model(tmp_path))
    expected = {}
    sample_here(model, JOBS, CONFIG, lambda job, rollout: expected.update({job.seed: list(rollout.ids)}))

    results = []
    for job, rollout in spread(model, JOBS, CONFIG):
        if not results:
            victim, _survivor = running_samplers()
            os.kill(victim, signal.SIGKILL)
        results.append((job.seed, list(rollout.ids)))
    assert sorted(results) == sorted(expected.items())
    assert "A worker died, and 1 remain" in capsys.readouterr().err


def test_a_workers_complaint_reaches_the_user_as_it_is(cluster, tmp_path):
    with pytest.raises(InputError) as error:
        list(spread(str(tmp_path), JOBS[:1], CONFIG))
    assert str(tmp_path) in str(error.value)
    assert "Traceback" not in str(error.value)


def test_gpus_that_the_cluster_lacks_are_refused_instead_of_awaited(cluster):
    with pytest.raises(ConfigError, match=r"have \[0\] GPUs"):
        _plan_workers(as_config({"generate": {"engine": "vllm", "gpus": 2}}).generate)
