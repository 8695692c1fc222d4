import json
import subprocess
import sys

import pytest

from supertok_rl import Supertokens, mine
from supertok_rl.config import Config, load_config
from supertok_rl.errors import InputError
from supertok_rl.runs.atomic import write_jsonl
from supertok_rl.traces.record import Trace


@pytest.fixture
def arguments(tmp_path, prose, prose_tokenizer):
    for half in (0, 1):
        write_jsonl(tmp_path / f"{half}.jsonl", [trace.to_row() for trace in prose[half::2]])
    return (
        "mine",
        tmp_path / "0.jsonl",
        tmp_path / "1.jsonl",
        "--tokenizer",
        prose_tokenizer.name,
        "--out",
        tmp_path / "v",
    )


@pytest.mark.parametrize("preset", ["default", "paper", "max"])
def test_each_preset_writes_what_python_gives(supertok, arguments, repo, prose, prose_tokenizer, preset):
    config = repo / "mining" / "presets" / f"{preset}.yaml"
    result = supertok(*arguments, "--config", config)
    assert (result.code, result.out) == (0, "")
    assert "Surprisal: corpus statistics" in result.err
    table = Supertokens.load(arguments[-1], prose_tokenizer)
    assert table.entries == mine(prose, prose_tokenizer, config).entries
    summary = json.loads((arguments[-1] / "summary.json").read_text())
    assert summary["size"] == len(table) == summary["held_out"]["savings"][summary["rule"]]["size"]


def test_the_default_preset_is_the_default(repo):
    assert load_config([repo / "mining" / "presets" / "default.yaml"]) == Config()


def test_a_result_is_replaced_only_on_request(supertok, arguments):
    assert supertok(*arguments, "--size", 5).code == 0
    assert "--overwrite" in supertok(*arguments, "--size", 7).err
    assert len(Supertokens.load(arguments[-1])) == 5
    assert supertok(*arguments, "--size", 7, "--overwrite").code == 0
    assert len(Supertokens.load(arguments[-1])) == 7


@pytest.mark.parametrize("name", ["model.safetensors", ".notes"])
def test_a_folder_with_other_work_is_never_replaced(supertok, arguments, name):
    assert supertok(*arguments).code == 0
    (arguments[-1] / name).write_text("weights")
    result = supertok(*arguments, "--overwrite")
    assert result.code == 1
    assert name in result.err
    assert (arguments[-1] / name).exists()


def test_a_bad_row_leaves_nothing_behind(supertok, arguments, tmp_path):
    with arguments[2].open("a") as file:
        file.write(json.dumps({"response": "Hello", "token_ids": [1, 2]}) + "\n")
    result = supertok(*arguments)
    assert result.code == 1
    assert "1.jsonl" in result.err
    assert "do not decode" in result.err
    assert sorted(path.name for path in tmp_path.iterdir()) == ["0.jsonl", "1.jsonl"]


@pytest.mark.parametrize(("option", "value"), [("--size", 0), ("--rule", "best")])
def test_a_bad_option_is_named(supertok, arguments, option, value):
    result = supertok(*arguments, option, value)
    assert result.code == 1
    assert f"mining.{option[2:]} is" in result.err


@pytest.mark.parametrize(
    ("traces", "message"),
    [
        ([], "Nothing to mine"),
        ([Trace("<think></think>Four.")], "none holds thinking"),
        ([Trace("Four.", "2 + 2?<think>\n\n</think>\n\n")], "none holds thinking"),
        ([Trace("Just one short thought.")], "No phrase recurs"),
        ([{"response": "a row"}], "takes paths, or traces"),
    ],
)
def test_too_little_to_mine_is_explained(prose_tokenizer, traces, message):
    with pytest.raises(InputError, match=message):
        mine(traces, prose_tokenizer)


def test_mining_without_a_scorer_imports_no_torch(arguments):
    code = "import sys, supertok_rl; supertok_rl.mine(*sys.argv[1:]); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code, arguments[1], arguments[4]], text=True).split()
    assert not {"torch", "transformers"} & set(loaded)
