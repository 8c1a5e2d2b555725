"""The report as a reader uses it in Chromium: on a desk, on a phone, by keyboard and on paper."""

import json
import re
import shlex
import shutil
import subprocess
from contextlib import chdir
from itertools import combinations
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd
import pytest

from commands import run
from in_process import Study
from large_traces import write_layered_trace
from mkscale.cli.main import main
from mkscale.study.jobs.page import write_report
from mkscale.study.snakemake_api.execution import closing_summary
from simulated import true_memory, true_seconds
from studies import small_study
from tables import build_tables, made_up_record

DESK = {"width": 1400, "height": 1000}
PHONE = {"width": 390, "height": 800}
KINDS = 33
# The largest trace must be thinned to fit, and must then still have too many tasks for bars.
MANY_TASKS, MOST_BARS, TRACE_BYTES = 5_000, 3_000, 75_000


@pytest.fixture(scope="module")
def layout(tmp_path_factory):
    """Make up a study whose first two traces have partly the same kinds. The third is large."""
    folder, rng = tmp_path_factory.mktemp("study"), np.random.default_rng(0)
    sweep = {"samples": [500, 2000], "chunks": [2, 8], "workers": [1, 2], "repeats": 7}
    sweeps = sweep, sweep | {"stage": "predict", "samples": 500}
    dataset = {
        "synthesize": {"samples": 2500, "shape": [9, 9]},
        "target": {"property": "stiffness"},
    }
    with chdir(folder), patch("mkscale.study.jobs.page._TRACE_BYTES", TRACE_BYTES):
        study = Study(small_study(*sweeps, dataset=dataset, results_dir=str(folder / "results")))
        for job in study.cells.values():
            sizes = job.cell.samples, job.cell.chunks, job.cell.workers
            times = true_seconds(*sizes) * rng.lognormal(0, 0.02, 7)
            made_up_record(job, times, peak_memory_bytes=round(true_memory(*sizes)))
        for skipped, cell in enumerate(list(study.cells)[:2]):
            write_layered_trace(trace := study.layout.trace(cell), 2 * KINDS, workers=2)
            tasks = pd.read_csv(trace / "tasks.csv")
            tasks["kind"] = [f"kind{max(row // 2, 5 * skipped):02}" for row in tasks.index]
            tasks.to_csv(trace / "tasks.csv", index=False)
        kinds = ["kind00", "kind01", "kind02"]
        write_layered_trace(study.layout.trace(list(study.cells)[2]), MANY_TASKS, kinds=kinds)
        build_tables(study)
        write_report(study.report.spec, study.layout.report)
    return study.layout


@pytest.fixture(scope="module")
def page(layout, browser):
    """Open the report once, since that takes seconds. Each test undoes what it changes."""
    page, faults = browser.new_page(offline=True, viewport=DESK), []
    own = "data:", "blob:", layout.report.as_uri()
    page.on("pageerror", faults.append)
    page.on("request", lambda sent: sent.url.startswith(own) or faults.append(sent))
    page.goto(layout.report.as_uri())
    page.wait_for_selector("#first .plot .bars", state="attached")
    yield page
    page.close()
    assert faults == []


def box(page, selector):
    return page.locator(selector).first.bounding_box()


def plot_value(page, expression, side="first"):
    return page.locator(f"#{side} .plot").evaluate(f"(plot) => plot.{expression}")


def test_the_first_screen_agrees_with_the_terminal_and_with_advise(page, layout):
    page.evaluate("scrollTo(0, 0)")
    cards = page.locator(".conclusion")
    assert all(
        card.bounding_box()["y"] + card.bounding_box()["height"] < 700 for card in cards.all()
    )
    terminal = " ".join(closing_summary(layout, []).split())
    for card in cards.all():
        assert card.locator("figure .bar").count() in (2, 3)
        assert all(text in terminal for text in card.locator("h3, p").all_inner_texts())
    advice = json.loads(run("advise", str(layout.runs), "--samples", "2000", "--json"))
    assert (advice["workers"], advice["chunks"], advice["was_run"]) == (2, 8, True)
    assert "use 2 workers and 8 chunks" in cards.first.inner_text()
    assert "as fast as 1 worker and 8 chunks" in cards.first.inner_text()
    assert "2 workers and 8 chunks" in shown_advice(page).inner_text()
    speedup = re.search(r"([\d.]+)× as fast", cards.first.inner_text())[1]
    assert f"{2 * advice['efficiency']:.2f}" == speedup
    assert speedup in page.locator("#scaling td").all_text_contents()


def test_every_link_leads_somewhere_and_the_terms_are_explained(page):
    links = page.locator("a[href^='#']").evaluate_all("(all) => all.map((a) => a.hash)")
    assert len(links) > 8
    assert all(page.locator(link).count() == 1 for link in links)
    assert {"Trial", "Task", "Main process", "PCA error", "Makespan"} < set(
        page.locator("#terms dt").all_inner_texts()
    )


def shown_advice(page):
    (rung,) = page.locator(".rung:visible").all()
    return rung


def test_every_rung_is_what_its_command_prints(page, monkeypatch, capsys):
    rungs = page.locator(".rung").evaluate_all("""(all) => all.map((rung) => [
        rung.querySelector("code").textContent,
        [...rung.querySelectorAll("dt, dd, pre, .notes")].map((part) => part.textContent),
    ])""")
    sizes, statuses = [], []
    for command, parts in rungs:
        monkeypatch.setattr("sys.argv", words := shlex.split(command))
        sizes.append(int(words[-1]))
        statuses.append(main())
        assert "".join(capsys.readouterr()).split() == " ".join(parts).split()
    fits = [2000, 5000, 10_000, 20_000, 50_000, 100_000, 200_000, 500_000, 1_000_000, 2_000_000]
    assert sizes == [*fits, 500, 1000]  # Only one size of predict was run.
    assert statuses == [0] * 11 + [1]


def test_the_chosen_rung_is_shown_and_copied_even_after_back(layout, visit, tmp_path):
    plain = tmp_path / "plain.html"  # without the traces' scripts, which are slow to load
    body, own_script, *_ = layout.report.read_text().split("\n<script>")
    plain.write_text(f"{body}<script>{own_script}")
    page = visit(plain)
    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    page.select_option(".sizes:visible select", "50,000")
    assert "50,000 samples" in shown_advice(page).inner_text()
    page.click("button:visible:text('Copy for Slurm')")
    page.wait_for_selector("button:has-text('Copied')")
    lines = shown_advice(page).locator("pre").first.inner_text()
    assert page.evaluate("navigator.clipboard.readText()") == f"{lines}\n"
    page.select_option("#work", index=1)
    page.select_option(".sizes:visible select", "1,000")
    page.goto("about:blank")
    page.go_back()
    page.wait_for_selector(".rung:visible:has-text('say nothing of samples 1000')")
    assert page.input_value(".sizes:visible select") == "1,000"
    assert shown_advice(page).locator(".lines").count() == 0


def test_the_table_filters_shows_intervals_and_diagnoses_and_downloads(page, layout):
    summary = pd.read_csv(layout.summary)
    low, high = summary.loc[0, ["seconds_low", "seconds_high"]]
    assert (
        page.locator("[data-name=interval]").first.inner_text() == f"{low:.3g} to {high:.3g} (95%)"
    )
    diagnosis = box(page, ".diagnosis")
    assert 0 < diagnosis["x"] < diagnosis["x"] + diagnosis["width"] <= 1400
    for words, count in {"predict": 4, "FIT 2 workers chunks = 8": 2, "nothing": 0, "": 12}.items():
        page.fill("#filter", words)
        assert page.locator("#cells tbody:visible").count() == count
    with page.expect_download() as download:
        page.click("text=Download summary.csv")
    assert Path(download.value.path()).read_bytes() == layout.summary.read_bytes()


def colours(page):
    return dict(
        plot_value(
            page, "data.filter((d) => d.type === 'bar').map((d) => [d.name, d.marker.color])"
        )
    )


def open_trace(page, number):
    page.locator("[data-open]").nth(number).click()
    page.wait_for_function(f"sides[0].run.kinds.length === {KINDS - 5 * number}")
    page.wait_for_function("document.activeElement.matches('#first select')")


def drag(page):
    before, area = plot_value(page, "layout.xaxis.range"), box(page, "#first .nsewdrag")
    page.mouse.move(area["x"] + 200, area["y"] + 20)
    page.mouse.down()
    page.mouse.move(area["x"] + 400, area["y"] + 20, steps=4)
    page.mouse.up()
    page.wait_for_function(f"state.zoomed && state.zoomed[0] !== {before[0]}")
    page.wait_for_timeout(400)  # Or the next would count as a double click.
    return np.ptp(plot_value(page, "layout.xaxis.range")) / np.ptp(before)


def test_each_kind_keeps_its_own_colour_and_stays_hidden_through_panning(page):
    open_trace(page, 1)
    second = colours(page)
    open_trace(page, 0)
    first = colours(page)
    assert second.items() < first.items()
    rgb = [np.array(list(bytes.fromhex(colour[1:]))) for colour in first.values()]
    assert len(rgb) == KINDS
    assert min(np.linalg.norm(one - other) for one, other in combinations(rgb, 2)) > 45

    page.click("#kinds button[title=kind08]")
    assert drag(page) < 0.5
    page.click("#first [data-val=pan]")
    assert [drag(page), drag(page)] == pytest.approx([1, 1])
    page.click("text=Whole run")
    counts = dict(plot_value(page, "data.map((d) => [d.name, d.x.length])"))
    assert (counts["kind07"], counts["kind08"]) == (2, 0)
    page.click("#kinds button[title=kind08]")


def test_a_large_trace_is_thinned_to_fit_the_page_and_drawn_as_lines(page):
    sizes = [len(text) for text in page.locator("script.trace").all_text_contents()]
    assert 0.75 * TRACE_BYTES < sum(sizes) <= TRACE_BYTES
    page.select_option("#first select", "2")
    about = page.wait_for_selector(f"#first .about:has-text('of its {MANY_TASKS} tasks fit in')")
    kept = int(re.search(r"Only (\d+) of", about.inner_text())[1])
    assert MOST_BARS < kept < MANY_TASKS
    page.wait_for_selector("#first .bars .point", state="detached")
    assert page.locator("#first .scatterlayer path").count()
    # Each task is a line's two ends, and a gap.
    assert sum(plot_value(page, "data.slice(0, 3).map((line) => line.x.length)")) == 3 * kept
    open_trace(page, 0)


def test_a_keyboard_reaches_a_task_keeps_its_focus_and_sees_the_details(page):
    page.set_viewport_size({"width": 1000, "height": 500})
    for control in ("#cells th button", "#kinds button", "[data-scale]", "#next-task"):
        page.locator(control).first.press("Enter")
        assert page.evaluate("(control) => document.activeElement.matches(control)", control)
    page.locator("#trace-controls").evaluate("(controls) => controls.scrollIntoView()")
    assert " ran on " in page.inner_text("#first .detail")
    detail = box(page, "#first .detail")
    assert 0 < detail["y"] < detail["y"] + detail["height"] <= 501
    page.locator("#kinds button").first.press("Enter")
    page.click("text=Whole run")
    page.set_viewport_size(DESK)


def test_on_a_phone_nothing_sticks_out_and_two_charts_stay_wide(page):
    page.set_viewport_size(PHONE)
    page.select_option("#second select", "0")
    page.wait_for_selector("#second .plot .bars", state="attached")
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
    assert min(box(page, f"#{side} .nsewdrag")["width"] for side in ("first", "second")) > 270
    edges = page.locator("#cells td").evaluate_all(
        "(all) => all.map((td) => td.getBoundingClientRect().right)"
    )
    assert max(edges) <= 390
    page.select_option("#second select", "")
    page.set_viewport_size(DESK)


def test_the_dark_theme_is_dark_but_prints_on_white(page):
    def brightness(selector, name):
        colour = page.locator(selector).first.evaluate(f"(part) => getComputedStyle(part).{name}")
        return np.mean(list(map(float, re.findall(r"\d+", colour)[:3])))

    page.emulate_media(color_scheme="dark")
    assert brightness("body", "backgroundColor") < 50
    assert min(brightness("body", "color"), brightness(".xtick text", "fill")) > 200
    page.emulate_media(media="print")
    assert (brightness("body", "backgroundColor"), brightness(".xtick text", "fill")) == (255, 28)
    page.emulate_media(media="null", color_scheme="null")


@pytest.mark.skipif(not shutil.which("pdftotext"), reason="it needs poppler-utils")
def test_a_printout_has_every_column_of_every_cell(page, tmp_path):
    headers = page.locator("#cells th").all_inner_texts()
    page.pdf(path=tmp_path / "a.pdf", format="A4")
    text = " ".join(
        subprocess.check_output(["pdftotext", tmp_path / "a.pdf", "-"], text=True).split()
    )
    table = text.partition("What did each trial measure?")[2]
    assert all(table.count(header) >= 12 for header in headers)
    assert re.search(r"makespan [\d.]+ s", text)
    assert "Strong scaling: small" in text
