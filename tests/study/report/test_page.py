"""The report of a real study, and pages of made-up traces, in a real browser."""

import base64
import gzip
import io
import json
import re
from pathlib import Path

import pandas as pd
import pytest
from PIL import Image

from commands import run
from large_traces import write_layered_trace
from mkscale.study.jobs.page import write_report
from mkscale.study.report.figures.task_graphs import pipeline_graph, pymks_graph
from studies import Project, needs_pymks, needs_two_cores, small_study

NAME = """</script><img src=x onerror="document.title='run'">&amp; 'a'"""


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    project = Project.new(tmp_path_factory.mktemp("study"))
    policy = {"workers": 2, "worker_saturation": "inf", "work_stealing": False}
    sweeps = [
        {"chunks": 4, "workers": [1, 99]},
        {"chunks": 4, **policy},
        {"chunks": 4, "workers": 2},
    ]
    project.configure(small_study(*sweeps, name=NAME))
    project.snakemake("results/traces.csv")
    spec = {"results": str(project.results), "figures": []}
    write_report(spec, project.results / "report.html")
    return project


def time_range(page, side):
    return page.evaluate(f"document.querySelector('#{side} .plot').layout.xaxis.range")


def middle(element):
    box = element.bounding_box()
    return box["x"] + box["width"] / 2, box["y"] + box["height"] / 2


@needs_two_cores
def test_the_page_keeps_names_as_text_sorts_its_table_and_opens_real_traces(study, visit):
    page = visit(study.results / "report.html")
    assert page.title() == page.inner_text("h1") == f"Scaling study of {NAME}"
    assert NAME in page.inner_text("#work")
    assert "#SBATCH --cpus-per-task=" in page.inner_text(".lines pre")
    assert f"Strong scaling: {NAME}" in page.text_content("#scaling")
    assert f"The best model of {NAME} predicts" in page.inner_text("#conclusions")
    assert "needs 99 cores" in page.inner_text("[data-status=skipped]")

    page.locator("[data-open]").first.click()
    page.select_option("#second select", "1")
    page.wait_for_selector("#second .plot .bars")
    assert "The timed median is" in page.inner_text("#second .about")
    assert " s on 1 worker and " not in page.inner_text("#first .about")
    diagnosis = page.locator("[data-status=ok] .diagnosis").last.inner_text()
    assert re.search(" s on 1 worker and |of the time", diagnosis)  # So short a fit has either.
    for words in (
        "area bound",
        "critical path",
        "% idle",
        "PCA pass",
        "GFLOP/s",
        "MB/s",
        "GB held",
    ):
        assert words in page.text_content("#first .plot")
    assert time_range(page, "first") == time_range(page, "second")

    # A measured task can be narrower than a pixel, so no pointer is aimed at it.
    page.locator("#first .plot").evaluate("""(plot) => {
        const [customdata] = plot.data.find((part) => part.name === "verify").customdata;
        plot.emit("plotly_click", { points: [{ customdata }] });
    }""")
    assert "combine" in page.wait_for_selector("#first .detail:has-text('It waited')").inner_text()

    column = page.locator("#cells th").all_inner_texts().index("seconds") + 1
    expected = sorted(float(f"{s:.3g}") for s in study.summary()["median_seconds"].dropna())
    for order in (expected, expected[::-1]):
        page.click(f"#cells th:nth-child({column}) button")
        shown = page.locator(f"#cells .values td:nth-child({column})").all_inner_texts()
        assert list(map(float, filter(None, shown))) == order


def test_the_pointer_zooms_both_traces_and_shows_what_a_task_waited_for(folder, visit):
    write_layered_trace(folder / "a", 48)
    write_layered_trace(folder / "b", 64, seed=1)
    run("trace", "a", "--beside", "b", "--html", "a.html")
    task = pd.read_csv("a/tasks.csv").query("kind == 'project'").iloc[0]
    # The page keeps six digits of each key's hash.
    name, *parents = (key[:-26] for key in (task["key"], *task["depends_on"].split(";")))
    page = visit(Path("a.html"))
    page.wait_for_function("document.querySelectorAll('.plot:has(.bars)').length === 2")
    whole = time_range(page, "second")

    colour = page.locator("#first .plot").evaluate(
        "(plot) => plot.data.find((part) => part.name === 'project').marker.color"
    )
    fill = "fill: rgb({}, {}, {})".format(*bytes.fromhex(colour[1:]))
    bar = page.locator(f"#first .barlayer path[style*='{fill}']").first
    x, y = middle(bar)
    page.mouse.move(x - 50, y)
    page.mouse.down()
    page.mouse.move(x + 50, y, steps=5)
    page.mouse.up()
    page.wait_for_function(
        f"document.querySelector('#second .plot').layout.xaxis.range[1] < {whole[1]}"
    )
    start, end = time_range(page, "first")
    assert [start, end] == time_range(page, "second")
    assert 0 < start < task["start"] < task["end"] < end

    page.mouse.move(*middle(bar), steps=3)
    page.wait_for_selector(f"#first .hovertext:has-text('{name}')")
    page.wait_for_timeout(500)  # or it would count as a double click
    page.mouse.down()
    page.mouse.up()
    detail = page.wait_for_selector("#first .detail:has-text('It waited')").inner_text()
    assert detail.startswith(name)
    assert all(parent in detail for parent in parents)


@needs_two_cores
def test_every_timed_cell_has_its_time_accounted_for(study):
    traces = pd.read_csv(study.results / "traces.csv")
    assert len(traces) == 3
    assert traces["cell"][1].endswith("w2_worker_saturation-inf_work_stealing-False")
    assert traces.loc[:, "computing":"late_start"].sum(axis=1).tolist() == pytest.approx([1] * 3)
    assert traces["task_slowdown"].notna().tolist() == [True, False, True]
    assert (traces[["area_bound", "critical_path"]].max(axis=1) <= traces["makespan"]).all()
    records = [
        json.loads((study.results / "cells" / c / "record.json").read_text())
        for c in traces["cell"]
    ]
    assert [record["scheduling"] for record in records[1:]] == [
        {"worker_saturation": "inf", "work_stealing": False},
        {"worker_saturation": "1.1", "work_stealing": True},
    ]


def test_the_page_embeds_every_figure_at_a_readable_size(finished):
    page = (finished.results / "report.html").read_text()
    images = re.findall(r'"scroll"><img src="data:image/png;base64,([^"]+)"', page)
    assert len(images) == len(list(finished.results.glob("figures/*.png")))
    assert min(Image.open(io.BytesIO(base64.b64decode(text))).width for text in images) > 500


def test_snakemakes_own_report_has_captions(project):
    project.snakemake("--report", "own.html")
    assert "main cause of any loss" in (project.folder / "own.html").read_text()


def test_the_commands_page_holds_every_task_of_a_large_trace(folder):
    write_layered_trace(folder, 4_000)
    run("trace", ".", "--html", "a.html")
    (packed,) = re.findall(r'class="trace">([^<]+)', Path("a.html").read_text())
    assert len(json.loads(gzip.decompress(base64.b64decode(packed)))["start"]) == 4_000


def test_the_task_graphs_follow_the_engine():
    alone = pipeline_graph(1)
    passes = [node.kind for node in alone if 0 in node.parents]
    assert passes == ["summarize", "combine guess", "extend", "combine better"]
    assert [alone[n].kind for n in alone[-1].parents][:3] == ["join", "look outside", "correct"]
    nodes = pipeline_graph(20)
    extending = [node for node in nodes if node.kind == "extend"]
    assert sorted(p for node in extending for p in node.parents[:-1]) == list(range(20))
    assert {nodes[node.parents[-1]].kind for node in extending} == {"look outside"}


@needs_pymks
def test_the_task_graphs_of_pymks_grow_with_its_chunks():
    alone, two, three = (pymks_graph(chunks) for chunks in (1, 2, 3))
    assert 5 * len(pipeline_graph(1)) < len(alone) < len(two) < len(three)
    assert all(two[parent].layer < node.layer for node in two for parent in node.parents)
