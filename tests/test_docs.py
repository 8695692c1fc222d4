"""Every snippet in the docs.

A page's `bash` and `python` blocks run in order, in a folder that holds traces.jsonl, problems.jsonl and model/.
A `bash gpu` block needs a GPU, a cluster or hours, and a `bash setup` block installs things, so those are only checked.
"""

import json
import os
import pkgutil
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
import tomllib
import typer
from support.tiny import build_tiny_model

from supertok_rl import read_traces
from supertok_rl.cli.app import app
from supertok_rl.config import Config, load_config
from supertok_rl.config.removed import REMOVED
from supertok_rl.hosts.verl.recipe import load_recipe

REPO = Path(__file__).parent.parent
PAGES = sorted([*REPO.glob("*.md"), *REPO.glob("docs/*.md"), *REPO.glob("[a-z]*/README.md")])
KINDS = {"bash", "python", "bash gpu", "bash setup", "yaml", "yaml verl", "text", "json"}

RUN_BLOCKS = """
import json, subprocess, sys
scope = {"__name__": "__main__"}
for kind, code in json.load(sys.stdin):
    exec(code, scope) if kind == "python" else subprocess.run(["bash", "-euc", code], check=True)
"""


def blocks(page, *kinds):
    found = re.findall(r"^```([^\n]*)\n(.*?)^```$", page.read_text(), re.DOTALL | re.MULTILINE)
    return [(kind, code) for kind, code in found if not kinds or kind in kinds]


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def each_page(*kinds):
    pages = [page for page in PAGES if not kinds or blocks(page, *kinds)]
    return pytest.mark.parametrize("page", pages, ids=lambda page: str(page.relative_to(REPO)))


def commands(page, kind):
    lines = [line for _, code in blocks(page, kind) for line in code.replace("\\\n", " ").splitlines()]
    return [words for line in lines if (words := shlex.split(line, comments=True))]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    texts = [trace.response for trace in read_traces(REPO / "examples" / "synthetic_traces.jsonl")]
    return build_tiny_model(tmp_path_factory.mktemp("docs") / "model", texts=texts)


@each_page("bash", "python")
def test_snippets_run(page, model, tmp_path):
    links = {name: REPO / name for name in ("reward", "mining", "recipes", "examples")} | {"model": model}
    links |= {f"{name}.jsonl": REPO / "examples" / f"synthetic_{name}.jsonl" for name in ("traces", "problems")}
    for name, target in links.items():
        (tmp_path / name).symlink_to(target)
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    snippets = json.dumps(blocks(page, "bash", "python"))
    done = subprocess.run(
        [sys.executable, "-c", RUN_BLOCKS],
        input=snippets,
        cwd=tmp_path,
        env=environment,
        text=True,
        capture_output=True,
    )
    assert done.returncode == 0, done.stderr[-3000:]


@each_page("yaml", "yaml verl")
def test_config_snippets_load(page, tmp_path):
    file = tmp_path / "snippet.yaml"
    for kind, code in blocks(page, "yaml", "yaml verl"):
        file.write_text(code)
        assert load_config([file]) != Config() if kind == "yaml" else load_recipe(file).supertok


@each_page("bash gpu")
def test_commands_that_cannot_run_here_name_real_things(page, monkeypatch):
    monkeypatch.chdir(REPO)
    for words in commands(page, "bash gpu"):
        modules = [word for word in words if word.startswith("supertok_rl.")]
        files = [
            match[1] for word in words if (match := re.fullmatch(r"(?:\$PWD/)?((?:reward|recipes|examples)/.*)", word))
        ]
        assert all(map(pkgutil.resolve_name, modules)) and all((REPO / file).exists() for file in files)
        if starts := [index for index, word in enumerate(words) if word in ("supertok", "supertok_rl")]:
            verb, *arguments = words[starts[0] + 1 :]
            given = typer.main.get_command(app).commands[verb].make_context(verb, arguments).params
            if verb in ("run", "train"):
                load_recipe(given["recipe"], [word for word in arguments if re.match(r"\+?[\w.]+=", word)], check=False)
        elif "verl.trainer.main_ppo" in words:
            load_recipe("reward_only", [word for word in words if "=" in word], check=False)
        else:
            assert modules or files, f"nothing in {words} can be checked"


@each_page("bash setup")
def test_setup_commands_name_real_targets_and_extras(page):
    extras = tomllib.loads((REPO / "pyproject.toml").read_text())["project"]["optional-dependencies"]
    for program, *arguments in commands(page, "bash setup"):
        if program == "make":
            subprocess.run(["make", "--dry-run", *arguments], cwd=REPO, check=True, capture_output=True)
        else:
            assert program == "pip" and set(re.findall(r"\w+", arguments[-1])) <= set(extras)


@each_page()
def test_links_lead_somewhere_and_no_snippet_escapes(page):
    assert {kind for kind, _ in blocks(page)} <= KINDS
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / (file or page.name)
        assert target.exists() and (not anchor or anchor in anchors(target)), f"{file}#{anchor}"


def test_the_source_points_to_pages_that_exist():
    files = [*REPO.glob("supertok_rl/**/*.py"), *REPO.glob("*/presets/*.yaml"), *REPO.glob("recipes/*.yaml")]
    named = {name for file in files for name in re.findall(r"docs/\w+\.md", file.read_text())}
    assert named and not [name for name in named if not (REPO / name).exists()]


def test_the_manual_names_no_removed_setting():
    keys = {key for key, _, _ in Config().walk()}
    sections = "|".join(name for name in vars(Config()) if name != "seed")
    manual = " ".join(page.read_text() for page in PAGES if page.name != "CHANGELOG.md")
    named = set(re.findall(rf"`(?:supertok\.)?((?:{sections})\.[a-z_0-9]+)[`=]", manual))
    assert {key for key in named if key in REMOVED} == set() and len(named & keys) > 20
