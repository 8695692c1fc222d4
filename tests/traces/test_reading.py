"""Formats, paths, columns and bad input."""

import gzip
import json
import os
import subprocess
import sys
import threading
import tracemalloc

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from supertok_rl.errors import InputError
from supertok_rl.runs.atomic import write_jsonl
from supertok_rl.traces import loading, rows
from supertok_rl.traces.loading import read_traces
from supertok_rl.traces.problems import read_problems
from supertok_rl.traces.record import Trace

ROWS = [
    {"problem_id": "a", "prompt": "2×3?", "response": "<think>Hm.\u2028</think>6 🙂", "correct": True},
    {"problem_id": "b", "prompt": "1+1?", "response": 'Say "3",\r\n[or {2}]', "correct": False},
]
LINES = "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in ROWS).encode()


def read(path, **settings):
    return [trace.to_row() for trace in read_traces(path, config={"traces": settings})]


@pytest.fixture
def saved(tmp_path):
    def save(content, name="t.jsonl"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, list):
            content = "".join(json.dumps(row) + "\n" for row in content).encode()
        path.write_bytes(content)
        return path

    return save


SAME_ROWS = {
    "lines": LINES,
    "gzip": gzip.compress(LINES),
    "two gzip members": b"".join(gzip.compress(line + b"\n") for line in LINES.split(b"\n")),
    "byte order marks": b"".join(b"\xef\xbb\xbf" + line + b"\n" for line in LINES.split(b"\n")[:2]),
    "crlf": LINES.replace(b"\n", b"\r\n"),
    "cr": LINES.replace(b"\n", b"\r"),
    "blank lines": b"\n \n" + LINES.replace(b"\n", b"\n\n"),
    "no last newline": LINES.rstrip(),
    "array": json.dumps(ROWS).encode(),
    "indented array": b"\xef\xbb\xbf" + json.dumps(ROWS, indent=2).encode(),
    "indented objects": "\n".join(json.dumps(row, indent=2) for row in ROWS).encode(),
    "wrapped": json.dumps({"version": 1, "data": ROWS}).encode(),
    "keyed": json.dumps(dict(enumerate(ROWS)), indent=1).encode(),
    "nan for missing": "\n".join(json.dumps(row | {"ground_truth": float("nan")}) for row in ROWS).encode(),
    "other spelling": LINES.replace(b'"problem_id"', b'"Problem ID"').replace(b'"response"', b'"Response"'),
    "flags as text": LINES.replace(b"true", b'"True"').replace(b"false", b'"no"'),
    "flags as numbers": LINES.replace(b"true", b"1.0").replace(b"false", b"-1"),
}


@pytest.mark.parametrize("form", SAME_ROWS)
def test_every_way_of_saving_gives_the_same_traces(saved, form):
    assert read(saved(SAME_ROWS[form])) == ROWS


def test_parquet_with_gaps(tmp_path):
    pq.write_table(pa.Table.from_pylist([row | {"seed": float("nan")} for row in ROWS]), tmp_path / "t.parquet")
    assert read(tmp_path / "t.parquet") == ROWS


def test_a_pipe_is_read(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    threading.Thread(target=pipe.write_bytes, args=[gzip.compress(LINES)], daemon=True).start()
    assert read(pipe) == ROWS


def test_a_trace_reads_back_as_it_was_written(tmp_path):
    messages = ({"role": "system", "content": "Be brief."}, {"role": "user", "content": "Q"})
    trace = Trace("R", "Q", messages, "p", "7", False, True, [1, 2], [-0.5, 0.0], "math", "m", 3, True)
    write_jsonl(tmp_path / "t.jsonl", [trace.to_row() | {"early_stop": {"stop_at": 1}}])
    assert read(tmp_path / "t.jsonl") == [trace.to_row()]


def test_folders_and_globs_sort_numbers_as_numbers(saved, tmp_path):
    for name in ("run/10.jsonl", "run/2.jsonl", "run/1.jsonl", "run/more/1.json", "run/.hidden.jsonl", "run/a.txt"):
        saved([{"response": name}], name)
    expected = ["run/1.jsonl", "run/2.jsonl", "run/10.jsonl", "run/more/1.json"]
    for paths in (tmp_path / "run", f"{tmp_path}/**/*.json*", f"{tmp_path}/**"):
        assert [trace.response for trace in read_traces(paths)] == expected
    assert [t.response for t in read_traces([tmp_path / expected[2]], tmp_path / expected[0])] == expected[2::-2]


def test_a_summary_beside_the_samples_is_skipped_aloud(saved, tmp_path, capsys):
    summary = saved(b'{"results": {"gsm8k": 0.5}, "config": {}}', "results.json")
    with pytest.raises(InputError, match="no `response` column"):
        read(tmp_path)
    saved(LINES)
    assert read(tmp_path) == ROWS
    assert f"Skipped {summary}" in capsys.readouterr().err


def test_a_missing_path_fails_before_anything_is_read(saved):
    with pytest.raises(InputError, match=r"nowhere/\*.jsonl matches no file"):
        read_traces(saved(LINES), "nowhere/*.jsonl")


def test_columns_can_be_named_nested_or_ignored(saved):
    path = saved([{"out": [{"text": "R"}], "response": "other", "a.b": "Q", "ok": 1, "answer": "mine"}])
    columns = {"response": "out.0.text", "prompt": "a.b", "correct": "ok", "ground_truth": "ignore"}
    assert read(path, columns=columns) == [{"response": "R", "prompt": "Q", "correct": True}]


def test_a_named_column_that_no_row_has_is_an_error(saved):
    with pytest.raises(InputError, match=r"no row has the column `okay`.*traces.columns.correct"):
        read(saved(LINES), columns={"correct": "okay"})


@pytest.mark.parametrize("column", ["score", "reward"])
def test_a_shaped_score_is_never_correctness(saved, column):
    path = saved([{"response": "R", column: value} for value in (1.0, 0.0, 0.83)])
    assert read(path) == [{"response": "R"}] * 3
    with pytest.raises(InputError, match=r"row 3: `correct` is 0.83"):
        read(path, columns={"correct": column})


def test_ids_stored_as_whole_floats_are_ids(saved):
    (row,) = read(saved([{"response": "R", "token_ids": [1.0, 2.0]}]))
    assert repr(row["token_ids"]) == "[1, 2]"


def test_half_a_surrogate_pair_keeps_its_place(saved):
    assert read(saved([{"response": "a\ud83db🙂"}] * 2)) == [{"response": "a?b🙂"}] * 2


BAD = {
    "empty": (b"", "is empty"),
    "empty array": (b"[]", "is empty"),
    "cut-off line": (LINES[:-9], "row 2: the file is cut off"),
    "cut-off only line": (LINES[:30], "row 1: the file is cut off"),
    "cut inside a character": (LINES + '{"response": "🙂'.encode()[:-1], "row 3: the file is cut off"),
    "cut-off array": (json.dumps(ROWS).encode()[:-1], "cut off before its closing"),
    "cut-off gzip": (gzip.compress(LINES)[:-12], "cut-off or damaged gzip"),
    "cut-off parquet": (b"PAR1\x15\x04", "cut-off or damaged Parquet"),
    "broken line": (LINES + b"{'response': 'x', 'prompt': 'y'}\n" + LINES, "row 3: it is not valid JSON"),
    "utf-16": (LINES.decode().encode("utf-16"), "not UTF-8"),
    "utf-16 without a mark": ('{"response": "a"}\n'.encode("utf-16-le"), "not UTF-8"),
    "latin-1": (LINES + '{"response": "é "}\n'.encode("latin-1"), "row 3: it is not UTF-8"),
    "csv": (b"prompt,response\nQ,R\n", "If the file is a table, call it .csv"),
    "no object": (LINES + b'"text"\n', "row 3: it is 'text', not an object"),
    "no response": ([{"respons": "R", "id": 1}], r"has: respons, id\).*traces.columns.response=respons"),
    "null response": ([{"response": None}], "`response` is empty"),
    "only a question": ([{"messages": [{"role": "user", "content": "Q"}]}], "problems file"),
    "ids as text": ([{"response": "R", "token_ids": ["a"]}], "list of token ids"),
    "negative id": ([{"response": "R", "token_ids": [-100]}], "list of token ids"),
    "short logprobs": ([{"response": "R", "token_ids": [1, 2], "logprobs": [0]}], "2 token ids and 1 logprobs"),
    "one label, two responses": ([{"responses": ["A", "B"], "correct": True}], "a value for each"),
    "deep line": (LINES + b'{"response":' + b"[" * 10**5 + b"\n", "row 3: it is nested past the limit"),
    "deep array": (b"[" * 10**5, "nested past the limit"),
}


@pytest.mark.parametrize("fault", BAD)
def test_bad_input_names_the_file_and_the_cause(saved, fault):
    content, message = BAD[fault]
    path = saved(content)
    with pytest.raises(InputError, match=message) as error:
        read(path)
    assert str(path) in str(error.value)


def test_bad_rows_can_be_skipped_and_are_counted(saved, capsys):
    assert read(saved(b'{"response": "cut\n' + LINES + b"{}\n" + LINES[:20]), skip_bad_rows=True) == ROWS
    assert "Left out 3 of 5 rows" in capsys.readouterr().err


def test_the_rest_of_an_array_is_never_skipped(saved):
    with pytest.raises(InputError, match="row 2"):
        read(saved(b'[{"response": "a"}, {oops, this is not JSON}, {"response": "b"}]'), skip_bad_rows=True)


@pytest.mark.parametrize("start", [b"", b"[", LINES], ids=["first line", "array", "later line"])
def test_an_endless_row_is_refused_without_reading_it_all(saved, monkeypatch, start):
    monkeypatch.setattr(rows, "MAX_ROW_BYTES", 1 << 20)
    path = saved(gzip.compress(start + b'{"response": "') + gzip.compress(b"a" * (1 << 20)) * 2000)
    tracemalloc.start()
    try:
        with pytest.raises(InputError, match="the limit for one row"):
            read(path)
        assert tracemalloc.get_traced_memory()[1] < 16 << 20
    finally:
        tracemalloc.stop()


def test_a_response_past_the_limit_is_refused(saved):
    with pytest.raises(InputError, match="16,000,000 characters"):
        read(saved([{"response": "a" * (loading.MAX_TRACE_CHARACTERS + 1)}]))


@pytest.mark.parametrize("as_array", [False, True])
def test_memory_does_not_grow_with_the_file(saved, as_array):
    many = [{"response": "word " * 4000}] * 1500
    path = saved(json.dumps(many).encode() if as_array else many)
    tracemalloc.start()
    try:
        assert sum(1 for _ in read_traces(path)) == 1500
        assert tracemalloc.get_traced_memory()[1] < path.stat().st_size / 3
    finally:
        tracemalloc.stop()


def test_json_is_read_without_pyarrow(saved):
    code = "import sys, supertok_rl; list(supertok_rl.read_traces(sys.argv[1])); print('pyarrow' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code, saved(LINES)], text=True) == "False\n"


@given(st.lists(st.text(), min_size=1, max_size=5), st.integers(1, 9), st.booleans())
def test_an_array_reads_the_same_wherever_its_chunks_end(texts, size, escaped):
    expected = [{"response": text, "n": [-1.5e-7, None, True]} for text in texts]
    data = json.dumps(expected, ensure_ascii=escaped).encode()
    assert list(rows._Document(data[at : at + size] for at in range(0, len(data), size)).rows()) == expected


KEYS = st.sampled_from(
    sorted(
        {name for names in loading._USUAL_NAMES.values() for name in names}
        | {"role", "from", "value", "content", "text", "choices", "message", "custom_id", "body", "resps", "doc"}
        | {"predictions", "full_prompt", "gold_index", "metrics", "code", "pred", "score", "data", "extra_info"}
        | {"options", "label", "labels", "A", "B", "mc1_targets", "incorrect_answers", "answer_index", "stem", "type"}
        | {"epoch", "scores", "done", "created_at", "candidates", "parts", "index", "sample_score", "context"}
    )
)
CELLS = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.sampled_from(["", "a", "user", "assistant", "#### 1"]),
    lambda cells: st.lists(cells, max_size=3) | st.dictionaries(KEYS, cells, max_size=4),
    max_leaves=6,
)


def reads_or_refuses(path):
    for reader in (read_traces, read_problems):
        try:
            records = list(reader(path))
        except InputError as error:
            assert str(path) in str(error)
        else:
            assert all(isinstance(record.prompt, str | None) for record in records)


@given(st.dictionaries(KEYS, CELLS, max_size=5))
def test_any_row_is_read_or_refused(tmp_path_factory, row):
    path = tmp_path_factory.getbasetemp() / "any-row.jsonl"
    path.write_text(json.dumps({"response": "R", "prompt": "Q"} | row))
    reads_or_refuses(path)


@given(st.sampled_from(sorted(SAME_ROWS)), st.integers(0, 250), st.integers(0, 9), st.binary(max_size=3))
def test_any_damage_is_read_or_refused(tmp_path_factory, form, at, removed, inserted):
    path = tmp_path_factory.getbasetemp() / "damaged.jsonl"
    path.write_bytes(SAME_ROWS[form][:at] + inserted + SAME_ROWS[form][at + removed :])
    reads_or_refuses(path)
