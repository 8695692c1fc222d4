import shutil

import pytest

from supertok_rl.errors import ConfigError
from supertok_rl.runs.identity import file_identity, function_identity, model_identity, weights_identity


@pytest.mark.parametrize("spec", ["judges/check.py:check", "judges.check:check"])
def test_a_function_counts_by_its_code_and_that_of_the_files_beside_it(spec, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (folder := tmp_path / "judges").mkdir()

    def identity_with(**files):
        for name, text in files.items():
            (folder / f"{name}.py").write_text(text)
        return function_identity(spec)

    code = "from .helper import same\ndef check(a, b): return same(a, b)"
    first = identity_with(check=code, helper="import check, inner", inner="x = 1", unused="x = 1")
    assert identity_with(check=f"# A remark.\n{code}\n\n", unused="x = 2") == first
    assert function_identity(spec.replace(":check", ":other")) != first
    assert len({first, identity_with(inner="x = 2"), identity_with(check=code.replace("a, b)", "b, a)"))}) == 3
    with pytest.raises(ConfigError, match=r"inner\.py is not valid Python"):
        identity_with(inner="def (")


def test_an_installed_function_counts_by_its_code_and_an_absent_one_by_its_name():
    assert function_identity("shlex:split") != "shlex:split"
    assert function_identity("only.on.the_cluster:check") == "only.on.the_cluster:check"


def test_a_model_counts_by_its_weights_and_settings_wherever_it_lies(tmp_path):
    (model := tmp_path / "model").mkdir()
    (model / "model.safetensors").write_bytes(bytes(3 << 20))
    (model / "config.json").write_text("{}")
    copy = shutil.copytree(model, tmp_path / "copy", copy_function=shutil.copyfile)
    (copy / "README.md").write_text("Mine.")
    assert model_identity(str(copy)) == model_identity(str(model))
    (copy / "chat_template.jinja").write_text("{{ messages }}")
    assert model_identity(str(copy)) != model_identity(str(model))
    assert weights_identity(str(copy)) == weights_identity(str(model))
    (copy / "model.safetensors").write_bytes(bytes(2 << 20) + b"\1" * (1 << 14) + bytes((1 << 20) - (1 << 14)))
    assert weights_identity(str(copy)) != weights_identity(str(model))
    assert model_identity("an/hub-name") != model_identity("another/hub-name")


def test_a_file_that_is_rewritten_at_once_is_read_again(tmp_path):
    seen = set()
    for text in "abcdefgh":
        (tmp_path / "file").write_text(text)
        seen.add(file_identity(tmp_path / "file"))
    assert len(seen) == 8
