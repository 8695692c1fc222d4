import pytest
from hypothesis import given
from hypothesis import strategies as st
from omegaconf import OmegaConf

from supertok_rl.config import as_config, load_config
from supertok_rl.config.loading import literal
from supertok_rl.errors import ConfigError

ALIAS_BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n}: &a{n} [*a{n - 1}, *a{n - 1}]\n" for n in range(1, 60))


@pytest.fixture
def load(tmp_path):
    def load_text(text, *overrides):
        (tmp_path / "c.yaml").write_bytes(text.encode() if isinstance(text, str) else text)
        return load_config([tmp_path / "c.yaml"], overrides)

    return load_text


@pytest.mark.parametrize(
    "text",
    [
        "seed: 7",
        "\ufeffseed: 7\r\n",
        "seed: 7".encode("utf-16"),
        "---\nseed: '7'  # lucky\n...\n",
        "seed: 7\ntraces:\n  # skip_bad_rows: true\n",
        "data: {seed: 7}\nsupertok:\n  seed: ${data.seed}\n",
    ],
)
def test_ordinary_files(load, text):
    assert load(text).seed == 7


def test_an_empty_file_is_the_defaults_and_overrides_win(load):
    assert load("# nothing yet\n") == as_config(None)
    assert load("seed: 1", "seed=2").seed == 2


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("traces: {skip_bad_row: true}", "unknown key `traces.skip_bad_row`. Did you mean `traces.skip_bad_rows`"),
        ("seed: 1\nseed: 2", r"duplicate key seed \(line 2"),
        ("seed: soon", "seed: Value 'soon'"),
        ("traces: 3", "c.yaml"),
        ("- seed", "holds a list"),
        ("traces:\n\tskip_bad_rows: true", "spaces, not tabs"),
        ("seed: 1 # é\n".encode("latin-1"), "UTF-8"),
        ("traces: {columns: {prompt: 'cost ${x}$'}}", r"write `\\\$\{` for the text"),
        ("traces: {columns: {prompt: 'cost ${'}}", r"write `\\\$\{` for the text"),
        (ALIAS_BOMB, "over 20,000 values"),
        ("a: &a [*a]", "over 20,000 values"),
        ("a: " + "[" * 5000, "over 32 levels"),
        ("#" * (2 << 20), "over 1 MiB"),
    ],
    ids=lambda value: str(value)[:24],
)
def test_bad_files_name_the_cause(load, text, message):
    with pytest.raises(ConfigError, match=message):
        load(text)


@pytest.mark.parametrize("override", ["seed", "=1", "seed=[", "sed=1", "seed=" + "[" * 5000], ids=lambda text: text[:9])
def test_bad_overrides_are_named(override):
    with pytest.raises(ConfigError, match="--set"):
        load_config([], [override])


def test_text_from_python_and_from_flags_stays_text():
    text = r"${oc.env:HOME} \${x} ${"
    settings = {"traces": {"columns": {"prompt": text}}}
    config = as_config(settings)
    assert config.traces.columns.prompt == text
    assert load_config([config]) == load_config(flags=settings) == config


@given(st.text("\\${}a:' ", max_size=12))
def test_literal_text_comes_back_from_omegaconf(text):
    assert OmegaConf.create({"text": literal(text)}).text == text


def test_a_block_of_a_hosts_config_may_refer_to_the_rest():
    assert as_config(OmegaConf.create({"data": {"seed": 7}, "supertok": {"seed": "${data.seed}"}}).supertok).seed == 7
