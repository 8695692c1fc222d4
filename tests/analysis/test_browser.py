"""The page in real Chromium."""

import json
import os
import re
import shlex
import shutil
from dataclasses import replace

import pytest
from playwright.sync_api import sync_playwright
from support.evaluations import evaluation, save, stating
from support.prose import prose_traces

from supertok_rl import Detector, Supertokens, annotate, mine, read_traces
from supertok_rl.analysis.report import write_report, write_run_report
from supertok_rl.traces.record import Trace

OFFLINE = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
MARKUP = '</script><script>window.ran=1</script><!--<img src=x onerror="window.ran=1"><b id=mine>{{ 7*7 }}&amp;\u2028'
CHANT = " The jars hold the coins and the boats hold the jars, so all of them are on the water."

(FIXED,) = stating(5, 7, 7, 7, problems=1)
KNOWN = {
    "fixed": replace(FIXED, response=FIXED.response.replace("<think>", "<think>😀😀 数学.\n\n")),
    "looping": evaluation(1, 1, loops=(80, 80), right=0, ground_truth="8")[0],
    "cut": Trace("<think>First, add the", "Add. " + "x" * 9000, correct=False, truncated=True, ground_truth="12"),
    "echo": replace(FIXED, response=FIXED.response + CHANT * 6),
}

IN_VIEW = "e => { const box = e.getBoundingClientRect(); return box.top >= 30 && box.bottom <= innerHeight }"
TEXT_BEFORE = "e => { const r = new Range(); r.setStart(e.parentNode, 0); r.setEndBefore(e); return `${r}` }"
# The least contrast of any text with what lies behind it, and the lightness of the page, by WCAG's formulas.
CONTRAST = """() => {
  const pen = new OffscreenCanvas(1, 1).getContext("2d", {willReadFrequently: true});
  const lightness = (colours) => {
    for (pen.fillStyle of colours) pen.fillRect(0, 0, 1, 1);
    const [r, g, b] = [...pen.getImageData(0, 0, 1, 1).data].map(value => ((value / 255 + 0.055) / 1.055) ** 2.4);
    return 0.2126 * r + 0.7152 * g + 0.0722 * b + 0.05;
  };
  const behind = (e) => e ? [...behind(e.parentElement), getComputedStyle(e).backgroundColor] : [];
  const texts = [...document.body.querySelectorAll("*")].filter(e => e.checkVisibility() && e.tagName !== "title"
    && [...e.childNodes].some(node => node.nodeType === Node.TEXT_NODE && node.data.trim()));
  const ink = (e) => getComputedStyle(e)[e.tagName === "text" ? "fill" : "color"];
  const ratios = texts.map(e => lightness([ink(e)]) / lightness(behind(e)));
  return [Math.min(...ratios.map(ratio => Math.max(ratio, 1 / ratio))), lightness(behind(document.body))];
}"""


@pytest.fixture(scope="module")
def tab():
    path = shutil.which("chromium") or shutil.which("chromium-browser")
    if path is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("chromium is not on PATH")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=path, args=[*OFFLINE, "--disable-gpu", "--no-first-run"])
        page, trouble = browser.new_page(), []
        page.on("pageerror", trouble.append)
        page.on("console", lambda message: trouble.append(message.text))
        page.on("request", lambda request: re.match(r"file:.*/page\.html", request.url) or trouble.append(request.url))
        yield page, trouble


@pytest.fixture
def show(tab):
    """Opens a page afresh. Any error or request in the browser fails the test."""
    page, trouble = tab

    def open_(file, fragment="", width=1280, scheme="light"):
        page.goto("about:blank")
        page.set_viewport_size({"width": width, "height": 800})
        page.emulate_media(color_scheme=scheme)
        page.goto(file.as_uri() + fragment)
        return page

    trouble.clear()
    yield open_
    assert not trouble


@pytest.fixture(scope="module")
def traces_page(tmp_path_factory, run):
    """The traces of KNOWN come first, each a problem of its own."""
    folder = tmp_path_factory.mktemp("traces")
    known = [replace(trace, problem_id=name) for name, trace in KNOWN.items()]
    file = save(folder / "my  traces.jsonl", known + stating(7, 7, 7, 7, problems=14) + evaluation(14, 3, loops=(0, 6)))
    mine(prose_traces(80), run / "base", size=40, out=folder / "vocab")
    write_report(read_traces(file), folder / "page.html", tokenizer=run / "base", vocab=folder / "vocab")
    return folder / "page.html"


@pytest.fixture(scope="module")
def run_page(tmp_path_factory, run):
    """Its last evaluation lacks a problem, and it trained at another temperature than it evaluated."""
    folder = shutil.copytree(run, tmp_path_factory.mktemp("copy") / "run")
    after = folder / "eval/after.jsonl"
    save(after, [trace for trace in read_traces(after) if trace.problem_id != "p0"])
    recipe = {"actor_rollout_ref": {"rollout": {"temperature": 1.0}}, "supertok": {"generate": {"temperature": 0.6}}}
    (folder / "config.yaml").write_text(json.dumps(recipe))
    write_run_report(folder, folder / "page.html")
    return folder / "page.html"


@pytest.fixture
def read(show, traces_page):
    return lambda name, **options: show(traces_page, f"#trace-0-{list(KNOWN).index(name)}", **options)


def marked(page, kind):
    return "".join(page.locator(f"#text .{kind}").all_text_contents())


def test_markup_stays_text_wherever_it_comes_from(show, run, tmp_path):
    Supertokens.from_phrases(["<b id=mine>"], run / "base").save(tmp_path)
    names = dict.fromkeys(("problem_id", "benchmark", "model", "ground_truth"), "</title><b id=mine>")
    response = f"<think>The answer is \\boxed{{<b id=mine>}}. Wait, {MARKUP}</think>{MARKUP}"
    trace = Trace(response, MARKUP, correct=True, origin="<b id=mine>, row 1", **names)
    write_report([trace, replace(trace, correct=False)], tmp_path / "page.html", tokenizer=run / "base", vocab=tmp_path)
    page = show(tmp_path / "page.html")
    assert page.text_content("#text") == trace.response
    assert page.text_content("#prompt") == MARKUP
    assert page.text_content("h1") == page.title() == "<b id=mine>"
    assert "<b id=mine>" in page.text_content("#supertokens code")
    assert " '<b id=mine>' " in page.text_content("#advice")
    assert page.locator("#mine, img").count() == 0
    assert page.evaluate("window.ran") is None


def test_the_first_screen_has_the_figure_and_every_command(show, traces_page):
    page = show(traces_page)
    assert re.fullmatch(r"\d+\.\d% of the thinking is waste", page.locator("h2").first.inner_text())
    commands = page.locator("#advice pre").all()
    # These are too few problems to calibrate on.
    assert [command.inner_text().split()[1] for command in commands] == ["generate", "generate", "train", "extend"]
    assert all(command.evaluate(IN_VIEW) for command in commands)
    commands[-1].click()
    assert shlex.split(page.evaluate("getSelection().toString()"))[2] == str(traces_page.with_name("my  traces.jsonl"))


def test_marks_sit_on_their_text_past_emoji_and_chinese(read):
    page, text, annotation = read("fixed"), KNOWN["fixed"].response, annotate(KNOWN["fixed"])
    assert marked(page, "cue") == "".join(text[move.start : move.cue_end] for move in annotation.moves)
    assert re.findall(r"\d", marked(page, "answer")) == list("5777")
    for kind, spans in (("cycle", annotation.cycles), ("recovery", annotation.recoveries)):
        assert marked(page, kind).strip() == "".join(text[span.start : span.end] for span in spans).strip() != ""
    assert page.locator("#at-settled").evaluate(TEXT_BEFORE) == text[: annotation.settled_at]
    assert marked(page, "surcharged") == marked(page, "cycle")


def test_repeats_that_are_billed_in_the_answer_are_marked(read):
    page = read("echo")
    assert marked(page, "outside.surcharged").count("The jars hold") >= 3
    assert re.search(r"Confusion: .* [1-9][\d,]* in loops", page.inner_text("#score"))


def test_a_cut_off_trace_is_not_explained_as_wrong_and_what_is_clipped_is_said(read):
    page = read("cut")
    assert page.inner_text("#trace-title").startswith("Cut off: Add.")
    assert "cut off before it finished" in page.inner_text("#why")
    assert "wrong answer" not in page.inner_text("#reader")
    assert page.inner_text("#gold") == "Gold answer: 12"
    assert "Only the first 8,000 of the prompt's 9,005 characters" in page.inner_text("#clipped")
    assert page.is_visible("#scrolls")
    page = read("looping")
    assert page.is_hidden("#scrolls")
    assert "A wrong answer scores 0" in page.inner_text("#why")
    assert page.is_hidden("#clipped")


@pytest.mark.parametrize("width", [1280, 390])
def test_go_to_stop_shows_where_the_detector_stops(read, run, width):
    page = read("looping", width=width)
    stop = page.locator("#at-stop")
    assert len(stop.evaluate(TEXT_BEFORE)) == pytest.approx(
        Detector(run / "base").replay(KNOWN["looping"]).stop_at, abs=12
    )
    page.locator("#text").evaluate("text => { text.scrollTop = 1e6 }")
    assert not stop.evaluate(IN_VIEW)
    page.click("#to-stop")
    assert stop.evaluate(IN_VIEW)
    assert read("cut").is_disabled("#to-stop")


def test_previous_and_next_follow_the_list_and_a_link_comes_back(show, traces_page):
    page = show(traces_page)
    page.select_option("#view", "longest")
    ribbons = page.locator(".ribbon")
    ribbons.first.click()
    first = page.text_content("#text")
    assert page.is_disabled("#previous")
    page.click("#next")
    second, link = page.text_content("#text"), page.get_attribute("#link", "href")
    assert ribbons.nth(1).get_attribute("aria-pressed") == "true"
    page.click("#previous")
    assert page.text_content("#text") == first != second
    page.click("#more")
    assert ribbons.count() == len(KNOWN) + 14 * 4
    page = show(traces_page, link[link.index("#") :])
    assert page.text_content("#text") == second
    assert page.locator("#trace-title").evaluate(IN_VIEW)


@pytest.mark.parametrize("width", [1280, 390])
def test_the_keyboards_focus_stays_on_screen(show, traces_page, width):
    page = show(traces_page, width=width)
    focused = page.locator(":focus")
    page.locator(".ribbon").first.focus()
    page.keyboard.press("Enter")
    assert focused.get_attribute("id") == "trace-title"
    assert focused.evaluate(IN_VIEW)
    page.keyboard.press("Escape")
    assert focused.get_attribute("aria-pressed") == "true"
    assert focused.evaluate(IN_VIEW)


def test_problems_are_questions_with_counts_of_the_chosen_stage(show, run_page):
    page = show(run_page)
    for stage, file in (("Before", "before"), ("After GRPO", "after")):
        page.select_option("#stage", stage)
        traces = list(read_traces(run_page.parent / f"eval/{file}.jsonl"))
        options = page.locator("#problem option").all_inner_texts()[1:]
        assert {option.partition(": ")[2] for option in options} == {trace.prompt for trace in traces}
        (option,) = [option for option in options if option.endswith("Question 3?")]
        right = sum(trace.correct for trace in traces if trace.problem_id == "p3")
        counts = {outcome: int(count) for count, outcome in re.findall(r"(\d) (\w+)", option)}
        assert (counts.get("right", 0), counts.get("wrong", 0)) == (right, 4 - right)
        page.select_option("#problem", label=option)
        assert page.locator(".ribbon").count() == 4
        assert f"{file}.jsonl" in page.inner_text("#about")
    assert marked(page, "supertoken")


def test_steps_mean_one_thing_and_the_curves_say_why_their_lengths_differ(show, run_page):
    page = show(run_page)
    assert "20 training iterations" in page.inner_text("header")
    assert "training step" not in page.text_content("body")
    assert "The temperature is 1.0 in training and 0.6 in evaluation" in page.inner_text("#curves-note")
    assert "start from the model after SFT" in page.inner_text("#curves-note")


def test_every_phrase_is_listed_as_text_and_each_table_says_what_it_counts_on(show, traces_page):
    page, vocab = show(traces_page), traces_page.parent / "vocab"
    data, phrases = json.loads((vocab / "summary.json").read_text())["data"], Supertokens.load(vocab)
    listed = page.locator("#phrases code").all_text_contents()
    assert sorted(listed) == sorted(entry.text.replace("\n", "↵") for entry in phrases)
    assert len(listed) > 12
    mined, held_out = page.locator("#supertokens .card:has(table)").all_inner_texts()
    assert "{traces} traces of {problems} problems".format(**data["mined"]) in mined
    assert "{traces} traces of {problems} held-out problem".format(**data["held_out"]) in held_out


def test_one_held_out_problem_is_said_to_be_too_few(show, run, tmp_path):
    traces = [replace(trace, problem_id=f"p{index % 6}") for index, trace in enumerate(prose_traces(60))]
    mine(traces, run / "base", {"mining": {"held_out": 0.2}}, size=5, out=tmp_path / "vocab")
    write_report(traces[:1], tmp_path / "page.html", tokenizer=run / "base", vocab=tmp_path / "vocab")
    assert "held out only 1 problem" in show(tmp_path / "page.html").inner_text("#supertokens .warning")


def test_both_themes_are_legible(show, read, run_page):
    for scheme in ("light", "dark"):
        for page in (lambda: read("echo", scheme=scheme), lambda: show(run_page, scheme=scheme)):  # noqa: B023
            contrast, lightness = page().evaluate(CONTRAST)
            assert contrast >= 4.5
            assert (lightness > 0.5) == (scheme == "light")


def test_no_interval_needs_hovering_and_no_figure_is_hidden_on_a_phone(show, traces_page, run_page):
    for file in (traces_page, run_page):
        page = show(file, width=390)
        tips = page.evaluate("[...document.querySelectorAll('[title], svg title')].map(e => e.title ?? e.textContent)")
        assert not [tip for tip in tips if re.search(r"\[.*\d, .*\d%?\]", tip)]
        assert re.search(r"→ \w+\s+[\d.]+ \[[\d.]+, [\d.]+\]", page.inner_text("#transitions"))
        page.evaluate("document.querySelectorAll('details').forEach(details => { details.open = true })")
        spills = (
            "cells => cells.filter(e => e.getBoundingClientRect().right > 378 || e.scrollWidth > e.clientWidth + 1)"
        )
        assert page.locator("td, pre").evaluate_all(spills + ".map(e => e.textContent)") == []
        assert page.evaluate("document.documentElement.scrollWidth") <= 390


def test_an_empty_ungraded_trace_still_opens(show, tmp_path):
    write_report([Trace("")], tmp_path / "page.html")
    assert show(tmp_path / "page.html").text_content("#trace-title").startswith("Not graded")
