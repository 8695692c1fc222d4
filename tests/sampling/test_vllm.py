"""The logits processor on vLLM's batch and sampler, stepped by hand so that preemptions fall where they hurt."""

# ruff: noqa: E402

from random import Random
from types import SimpleNamespace

import pytest
import torch
from support.looping import CHANT, DOUBT, Script, fresh_text, looping_text
from support.tiny import build_tiny_model

pytest.importorskip("vllm")

import vllm.utils.torch_utils

vllm.utils.torch_utils.PIN_MEMORY = False  # read by the imports below; pinning needs a GPU

from vllm import SamplingParams
from vllm.sampling_params import StructuredOutputsParams
from vllm.v1.sample.logits_processor import build_logitsprocs, validate_logits_processors_parameters
from vllm.v1.sample.sampler import Sampler
from vllm.v1.worker.gpu_input_batch import CachedRequestState, InputBatch

from supertok_rl.sampling.request import Request
from supertok_rl.sampling.vllm_engine import sampling_params
from supertok_rl.sampling.vllm_processor import EarlyStop
from supertok_rl.stopping.detector import Detector
from supertok_rl.vocab.tokenizer import load_tokenizer

NAME = "supertok_rl.sampling.vllm_processor:EarlyStop"
CPU, SLOTS, BUDGET = torch.device("cpu"), 4, 2000


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return str(build_tiny_model(tmp_path_factory.mktemp("model"), opens_thinking=True))


@pytest.fixture(scope="module")
def tokenizer(folder):
    return load_tokenizer(folder)


@pytest.fixture(autouse=True)
def without_compiling():
    with torch.compiler.set_stance("force_eager"):
        yield


def engine_config(folder, names=(NAME,), speculative=None, **settings):
    return SimpleNamespace(
        model_config=SimpleNamespace(tokenizer=folder, logits_processors=list(names)),
        scheduler_config=SimpleNamespace(max_num_seqs=SLOTS),
        speculative_config=speculative,
        additional_config={"supertok": {"stopping": {"window": 8, **settings}}},
    )


class Runner:
    """Steps vLLM's batch and sampler in the order that its model runner does."""

    def __init__(self, folder, **settings):
        self.tokenizer, self.sampler = load_tokenizer(folder), Sampler(logprobs_mode="processed_logprobs")
        self.batch = InputBatch(
            max_num_reqs=SLOTS,
            max_model_len=BUDGET + 100,
            max_num_batched_tokens=64,
            device=CPU,
            vocab_size=len(self.tokenizer),
            block_sizes=[16],
            kernel_block_sizes=[16],
            max_num_blocks_per_req=[4],
            logitsprocs=build_logitsprocs(engine_config(folder, **settings), CPU, False, False, [NAME]),
            logitsprocs_need_output_token_ids=True,
        )
        self.states, self.scripts, self.written = {}, {}, {}

    def add(self, name, script=None, **params):
        """Also resumes a preempted request, with a new list of ids as vLLM gives it."""
        if script:
            self.scripts[name], self.written[name] = script, []
            self.states[name] = CachedRequestState(
                req_id=name,
                prompt_token_ids=self.tokenizer.chat_prompt_ids([{"role": "user", "content": name}]),
                mm_features=[],
                sampling_params=SamplingParams(**{"max_tokens": BUDGET, **params}),
                generator=None,
                block_ids=([0],),
                num_computed_tokens=0,
                output_token_ids=[],
            )
        self.states[name].output_token_ids = list(self.written[name])
        self.batch.add_request(self.states[name])

    def step(self, placeholders=False, repair=True):
        batch = self.batch
        batch.condense()
        batch.refresh_metadata()
        if repair:
            batch.update_async_output_token_ids()
        names, logits = list(batch.req_ids), torch.zeros(batch.num_reqs, len(self.tokenizer))
        for row, name in enumerate(names):
            logits[row, self.scripts[name].next_id(self.written[name])] = 100
        sampled = self.sampler(logits, batch.sampling_metadata).sampled_token_ids
        if placeholders:
            batch.set_async_sampled_token_ids(sampled, SimpleNamespace(synchronize=lambda: None))
            batch.prev_req_id_to_index = {name: row for row, name in enumerate(names)}
        for name, token in zip(names, sampled[:, 0].tolist(), strict=True):
            ids = self.states[name].output_token_ids
            ids[:] = [*self.written[name], -1 if placeholders else token]
            self.written[name].append(token)
            if token == self.tokenizer.eos_id:
                batch.remove_request(name)

    def finish(self, **options):
        while self.batch.num_reqs:
            self.step(**options)
        return self.written


def replayed(tokenizer, script, budget=BUDGET):
    stream = Detector(tokenizer, {"stopping": {"window": 8}}).stream(max_tokens=budget)
    return stream.stop_at if stream.push(script.unstopped) else None


@pytest.mark.parametrize("placeholders", [False, True])
def test_stops_match_replay_under_preemption_and_reordering(folder, tokenizer, placeholders):
    texts = [fresh_text(seed, seed) + (CHANT, DOUBT)[seed % 2] * 7 for seed in range(6)] + [fresh_text(25)]
    scripts = {str(index): Script(tokenizer, text) for index, text in enumerate(texts)}
    stops = {name: replayed(tokenizer, script) for name, script in scripts.items()}
    runner, random, waiting = Runner(folder), Random(0), list(scripts)
    while waiting or runner.batch.num_reqs:
        running = list(runner.batch.req_id_to_index)
        # Besides at random, each request is preempted at its stop, within its closing text, and in its answer.
        at_a_stop = [name for name in running if len(runner.written[name]) - (stops[name] or BUDGET) in (0, 2, 6)]
        for name in at_a_stop or random.sample(running, bool(running) and random.random() < 0.05):
            runner.batch.remove_request(name)
            waiting.append(name)
        while waiting and runner.batch.num_reqs < random.randint(1, SLOTS):
            name = waiting.pop(0)
            runner.add(name, None if name in runner.scripts else scripts[name], temperature=int(name) % 2)
        runner.batch.condense()
        if runner.batch.num_reqs > 1 and random.random() < 0.3:
            runner.batch.swap_states(*random.sample(range(runner.batch.num_reqs), 2))
        runner.step(placeholders)
    assert [stop is None for stop in stops.values()] == [False] * 6 + [True]
    for name, script in scripts.items():
        assert runner.written[name] == (script.stopped_at(stops[name]) if stops[name] else script.unstopped)


def test_ids_that_come_a_step_late_close_the_thinking_once(folder, tokenizer):
    script, runner = Script(tokenizer, CHANT * 7), Runner(folder)
    stop = replayed(tokenizer, script)
    runner.add("late", script)
    while len(runner.written["late"]) < stop + 9:
        runner.step(placeholders=True, repair=False)
    runner.batch.remove_request("late")
    runner.add("late")
    assert runner.finish()["late"] == script.stopped_at(stop + 1)


def test_tokens_that_the_engine_takes_back_are_forgotten(folder, tokenizer):
    script, runner = Script(tokenizer, CHANT * 7), Runner(folder)
    runner.add("a", script)
    for _ in range(replayed(tokenizer, script) + 2):
        runner.step()
    del runner.written["a"][40:], runner.states["a"].output_token_ids[40:]
    assert runner.finish()["a"] == script.stopped_at(replayed(tokenizer, script))


def test_a_request_can_opt_out_and_each_has_its_own_budget(folder, tokenizer):
    script, rambling, runner = Script(tokenizer, CHANT * 5), Script(tokenizer, CHANT * 5, DOUBT * 9), Runner(folder)
    runner.add("left alone", script, extra_args={"supertok_stop": 0})
    runner.add("short", rambling, max_tokens=40)
    written = runner.finish()
    assert written["left alone"] == script.unstopped
    assert written["short"] == [*rambling.stopped_at(replayed(tokenizer, script, 40))[:40], tokenizer.eos_id]


def test_shadow_mode_only_logs(folder, tokenizer, caplog):
    script, runner = Script(tokenizer, looping_text(rounds=5)), Runner(folder, mode="shadow")
    runner.add("a", script)
    assert runner.finish()["a"] == script.unstopped
    assert caplog.text.count(f"after {replayed(tokenizer, script)} tokens (confusion)") == 1


def test_modes_that_cannot_honour_a_stop_are_errors(folder):
    with pytest.raises(ValueError, match="speculative decoding"):
        EarlyStop(engine_config(folder, speculative=object()), CPU, False)
    with pytest.raises(ValueError, match=NAME):
        EarlyStop(engine_config(folder, names=()), CPU, False)
    grammar = StructuredOutputsParams(regex="a+")
    with pytest.raises(ValueError, match="structured output"):
        validate_logits_processors_parameters([NAME], SamplingParams(structured_outputs=grammar))
    with pytest.raises(ValueError, match="must be 0 or 1"):
        validate_logits_processors_parameters([NAME], SamplingParams(extra_args={"supertok_stop": "no"}))
    validate_logits_processors_parameters(
        [NAME], SamplingParams(structured_outputs=grammar, extra_args={"supertok_stop": 0})
    )


@pytest.mark.parametrize(("params", "end"), [({"ignore_eos": True}, None), ({"min_tokens": 300}, 300)])
def test_an_answer_is_not_ended_where_the_request_forbids_it(folder, tokenizer, params, end):
    script, runner = Script(tokenizer, CHANT * 5, DOUBT * 30), Runner(folder, answer_room=4, answer_limit=8)
    runner.add("a", script, **params)
    while runner.batch.num_reqs and len(runner.written["a"]) < 320:
        runner.step()
    unended = script.stopped_at(replayed(tokenizer, script))
    assert runner.written["a"] == (unended[:320] if end is None else [*unended[:end], tokenizer.eos_id])


def test_an_answer_gets_another_seed_than_its_thinking():
    first, again, later = (sampling_params(Request([1] * size, 8, seed=2**62, top_k=-1), {5, 3}) for size in (4, 4, 12))
    assert first.seed == again.seed != later.seed and first.stop_token_ids == [3, 5] and first.top_k == 0
    assert sampling_params(Request([1], 8), ()).seed is None
