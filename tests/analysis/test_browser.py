"""The page in real Chromium."""

import os
import shutil
from dataclasses import replace

import pytest
from playwright.sync_api import sync_playwright
from support.evaluations import evaluation

from supertok_rl import Detector, Supertokens, annotate
from supertok_rl.analysis.report import write_report, write_run_report
from supertok_rl.traces.record import Trace

OFFLINE = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
MARKUP = '</script><script>window.ran=1</script><!--<img src=x onerror="window.ran=1"><b id=mine>{{ 7*7 }}&amp;\u2028'


@pytest.fixture(scope="module")
def browser():
    path = shutil.which("chromium") or shutil.which("chromium-browser")
    if path is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("chromium is not on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=[*OFFLINE, "--disable-gpu", "--no-first-run"])


@pytest.fixture
def show(browser, tmp_path):
    """Opens the page for some traces or a run folder. Any error or request in the browser fails the test."""
    page, out, trouble = browser.new_page(viewport={"width": 1280, "height": 900}), tmp_path / "page.html", []
    page.on("pageerror", trouble.append)
    page.on("console", lambda message: trouble.append(message.text))
    page.on("request", lambda request: request.url == out.as_uri() or trouble.append(request.url))

    def open_(source, **options):
        (write_report if isinstance(source, list) else write_run_report)(source, out, **options)
        page.goto(out.as_uri())
        return page

    yield open_
    page.close()
    assert not trouble


def test_markup_stays_text_wherever_it_comes_from(show, run, tmp_path):
    Supertokens.from_phrases(["<b id=mine>"], run / "base").save(tmp_path)
    names = dict.fromkeys(("problem_id", "benchmark", "model"), "</title><b id=mine>")
    trace = Trace(f"<think>Wait, {MARKUP}</think>{MARKUP}", MARKUP, correct=True, origin="<b id=mine>, row 1", **names)
    page = show([trace, replace(trace, correct=False)], tokenizer=run / "base", vocab=tmp_path)
    assert page.text_content("#text") == trace.response
    assert page.text_content("#prompt") == MARKUP
    assert page.text_content("h1") == page.title() == "<b id=mine>"
    assert "<b id=mine>" in page.text_content("#supertokens code")
    assert page.locator("#mine, img").count() == 0
    assert page.evaluate("window.ran") is None


def test_marks_sit_on_their_text_past_emoji_and_chinese(show, run):
    (trace,) = evaluation(1, 1, loops=(80, 80))
    trace = replace(trace, response=trace.response.replace("<think>", "<think>😀😀 数学.\n\n"))
    page, annotation = show([trace]), annotate(trace)

    def marked(kind):
        return page.evaluate(f"[...document.querySelectorAll('#text .{kind}')].map(s => s.textContent).join('')")

    assert marked("cue") == "".join(trace.response[move.start : move.cue_end] for move in annotation.moves)
    assert marked("cycle") == "".join(trace.response[span.start : span.end] for span in annotation.cycles) != ""
    assert marked("recovery").startswith(trace.response[annotation.recoveries[0].start :][:20])
    up_to = "stop => { const r = new Range(); r.setStart(stop.parentNode, 0); r.setEndBefore(stop); return `${r}` }"
    before_stop = page.locator("#text .stop").evaluate(up_to)
    assert len(before_stop) == pytest.approx(Detector(run / "base").replay(trace).stop_at, abs=12)


def test_ribbons_are_painted_and_open_their_trace(show):
    traces = evaluation(20, loops=(0, 20))
    page = show(traces)
    wrong = page.locator("#lanes > div", has_text="Wrong").locator(".ribbon")
    colours = "c => new Set(new Uint32Array(c.getContext('2d').getImageData(0, 5, c.width, 1).data.buffer)).size"
    assert wrong.first.locator("canvas").evaluate(colours) > 4
    page.select_option("#view", "longest")
    wrong.first.click()
    assert len(page.text_content("#text")) == max(len(trace.response) for trace in traces)
    assert "A wrong answer scores 0" in page.text_content("#score-note")
    page.click("#more")
    assert page.locator(".ribbon").count() == len(traces)
    page.select_option("#problem", label="p3")
    assert page.locator(".ribbon").count() == 4


def test_a_runs_page_switches_stage_and_fits_a_phone(show, run):
    page = show(run)
    page.select_option("#stage", "After GRPO")
    page.locator(".ribbon").first.click()
    assert "after.jsonl" in page.text_content("#trace-origin")
    assert page.locator("#text .supertoken").count() > 0
    page.set_viewport_size({"width": 400, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth") <= 400


def test_an_empty_ungraded_trace_still_opens(show):
    assert show([Trace("")]).text_content("#trace-title").startswith("Not graded")
