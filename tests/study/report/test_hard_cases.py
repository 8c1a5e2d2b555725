"""The report of a study with a swept param, a leak, an idle trace and cells that did not finish."""

import re
import shutil
import subprocess
from contextlib import chdir
from pathlib import Path

import numpy as np
import pytest

from in_process import Study
from large_traces import write_layered_trace
from mkscale.files import read_json, write_json
from mkscale.study.analysis.traces import read_trace
from mkscale.study.jobs.page import write_report
from mkscale.study.jobs.plot import plot
from studies import small_study
from tables import build_tables, made_up_record

NOISE = np.array([0.99, 1, 1.01, 0.995, 1.005, 1.0])
SETTINGS = {(1, 2): 1.07, (2, 2): 1.04, (2, 8): 1.0}  # seconds, by workers and chunks
FORESTS = {10: (0.2, 0.872), 100: (1, 0.884), 400: (4, 0.887)}  # seconds and R², by trees


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    with chdir(folder := tmp_path_factory.mktemp("hard")):
        Path("mine.py").write_text("def build(trees): ...")
        sweeps = [{"workers": workers, "chunks": chunks} for workers, chunks in SETTINGS]
        sweeps += [{"samples": 30, "workers": [1, 2]}, {"samples": 30, "chunks": [1, 3]}]
        sweeps.append({"engine": "forest", "params": {"trees": list(FORESTS)}})
        engines = {"forest": {"factory": "mine.py:build"}}
        study = Study(small_study(*sweeps, engines=engines, results_dir=str(folder / "results")))
        for job in study.cells.values():
            make_up(job, study.layout.trace(job.cell.name))
        build_tables(study)
        figure = study.figures["params_small_fit"]
        figure.prepare()
        plot(figure.spec, figure.output, figure.output.with_suffix(".pdf"))
        write_report(study.report.spec, study.layout.report)
    return study.layout.report


def make_up(job, trace):
    cell = job.cell
    if cell.params:
        seconds, r2 = FORESTS[trees := cell.params["trees"]]
        made_up_record(job, seconds * NOISE, r2=r2)
        write_layered_trace(trace, 12, workers=1)
        write_json(trace / "trace.json", "trace", {"seconds": 50 * read_trace(trace).makespan})
        record = read_json(job.output, "record")
        for index, repeat in enumerate(record["repeats"]):
            repeat["peak_memory_bytes"] += index * 10**8 * (trees == 10)
        write_json(job.output, "record", record)
    elif status := {1: "out_of_memory", 3: "timeout"}.get(cell.chunks):
        made_up_record(job, [], status=status, more={"reason": "It passed its limit."})
    else:
        made_up_record(job, SETTINGS[cell.workers, cell.chunks] * cell.samples / 60 * NOISE, r2=0.8)


@pytest.fixture(scope="module")
def phone(report, browser):
    options = {"viewport": {"width": 390, "height": 800}, "has_touch": True, "is_mobile": True}
    page = browser.new_page(offline=True, **options)
    page.goto(report.as_uri())
    page.wait_for_selector("#first .plot .bars", state="attached")
    yield page
    page.close()


def shown_rows(page):
    return page.locator("#cells tbody:visible").evaluate_all("(all) => all.map((one) => one.title)")


def test_it_prefers_the_fastest_value_that_is_as_accurate(phone):
    cards = phone.locator(".conclusion").all_inner_texts()
    (params,) = [card for card in cards if card.startswith("For forest")]
    assert "prefer trees 100" in params
    assert re.search("Against trees 400, .* about as accurate, and is 4× as fast", params)
    assert "forest (trees 100) has a held-out R² of 0.884" in cards[-1]


def test_the_first_card_tells_one_story_of_a_tie(phone):
    card = phone.locator(".conclusion").first
    for words in ("use 1 worker and 2 chunks", "The fastest, 2 workers and 8 chunks", "under 10%"):
        assert words in card.inner_text()
    advised, fastest = (whisker.bounding_box() for whisker in card.locator(".interval").all())
    assert fastest["x"] < advised["x"] < fastest["x"] + fastest["width"]
    assert "Fastest" not in phone.inner_text(".rung:visible")
    assert "speed-up" not in phone.locator("#cells th").all_inner_texts()


def test_a_leak_a_trace_of_little_and_a_smaller_failure_are_named(phone):
    assert re.search("1 of the forest trials .*leak", phone.inner_text("#cautions"))
    diagnoses = set(filter(None, phone.locator(".diagnosis").all_inner_texts()))
    assert [bool(re.match("9[89]% of the time is outside", text)) for text in diagnoses] == [True]
    ladder = phone.locator(".ladder").first.locator(".rung:has(dl) .notes").all_text_contents()
    assert len(ladder) > 2
    assert all("ran out of memory" in notes for notes in ladder)


def test_unfinished_cells_are_linked_from_the_top_and_the_filter_takes_the_pages_words(phone):
    assert phone.locator("#unfinished").bounding_box()["y"] + phone.evaluate("scrollY") < 600
    phone.click("text=1 timed out")
    assert shown_rows(phone) == ["local_small_fit_spectral_n30_c3_w1"]
    assert "timed out" in phone.inner_text("#cells tbody:visible")
    setting, params = phone.locator(".conclusion h3").all_inner_texts()[:2]
    for words, ending in {
        "timeout": "n30_c3_w1",
        "out of memory": "n30_c1_w1",
        setting: "spectral_n60_c2_w1",
        params: "trees-100",
    }.items():
        phone.fill("#filter", words)
        assert [name.endswith(ending) for name in shown_rows(phone)] == [True], words
    phone.fill("#filter", "")


def test_on_a_phone_words_stay_whole_notes_and_legends_show_and_a_swipe_scrolls(phone):
    assert phone.evaluate("document.documentElement.scrollWidth") <= 390
    broken = phone.evaluate("""() => {
        const walker = document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT), found = [];
        for (let node; (node = walker.nextNode()); ) {
            for (const word of node.data.matchAll(/\\b[a-z]{2,20}\\b/g)) {
                if (node.parentElement.closest("script, pre, code")) break;
                const range = new Range();
                range.setStart(node, word.index);
                range.setEnd(node, word.index + word[0].length);
                const lines = new Set([...range.getClientRects()].map((box) => box.top));
                if (lines.size > 1) found.push(word[0]);
            }
        }
        return found;
    }""")
    assert broken == []
    notes, legend = phone.locator("figcaption").first, phone.locator(".legend img").bounding_box()
    assert "Medians of repeats" in notes.inner_text()
    assert notes.evaluate("(part) => parseFloat(getComputedStyle(part).fontSize)") > 12
    assert 0 < legend["x"] < legend["x"] + legend["width"] <= 390

    phone.locator("#first .plot").evaluate("(plot) => plot.scrollIntoView()")
    before, touch = phone.evaluate("scrollY"), phone.context.new_cdp_session(phone)
    for kind, y in [("Start", 300), *(("Move", y) for y in range(280, 80, -20)), ("End", None)]:
        points = [{"x": 200 + y // 4, "y": y}] if y else []
        touch.send("Input.dispatchTouchEvent", {"type": f"touch{kind}", "touchPoints": points})
    phone.wait_for_function(f"scrollY > {before + 50}")
    assert phone.evaluate("state.zoomed") is None


def test_its_words_are_plain(phone):
    text = phone.evaluate("""() => [...document.querySelectorAll("#scope, section")]
        .filter((part) => !["terms", "provenance"].includes(part.id))
        .map((part) => part.innerText).join(" ")""")
    assert not re.findall(r"\b(?:cells?|client|scheduler|scaling model|Its R²)\b", text)


@pytest.mark.skipif(not shutil.which("pdftotext"), reason="it needs poppler-utils")
def test_after_back_all_matches_its_menu_and_a_printout_names_a_filter(report, visit, tmp_path):
    page = visit(report)
    page.fill("#filter", "forest")
    page.select_option("#first select", "0")
    page.select_option("#second select", "2")
    page.goto("about:blank")
    page.go_back()
    page.wait_for_selector("#first .about:has-text('median is 0.2 s')")
    page.wait_for_selector("#second .about:has-text('median is 4 s')")
    assert len(shown_rows(page)) == {"": 10, "forest": 3}[page.input_value("#filter")]
    page.fill("#filter", "forest")
    page.pdf(path=tmp_path / "a.pdf", format="A4")
    text = subprocess.check_output(["pdftotext", tmp_path / "a.pdf", "-"], text=True)
    assert "Only 3 of 10 trials are shown, by the filter “forest”" in text
