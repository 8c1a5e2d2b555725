import io
from contextlib import chdir
from pathlib import Path

import matplotlib
import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

from in_process import Study
from mkscale.plotting.style import RC_PARAMS, count_axis
from mkscale.study.jobs.plot import draw, plot
from studies import small_study
from tables import build_tables, made_up_record

pytestmark = pytest.mark.usefixtures("folder")

SWEEP = {"engine": ["spectral", "pymks"], "samples": [30, 60], "chunks": [2, 8], "workers": [1, 4]}
HOLDOUT = {"sample": [3, 1, 2], "category": [0, 1, 2], "target": [1, 2, 3], "prediction": [1, 2, 4]}
HOLDOUT |= {f"score_{number}": np.arange(3) * number for number in (1, 2, 3)}


def made_up_study(sweep=SWEEP, name="small", status_of=lambda cell: "ok", repeats=3, **settings):
    """Make a study whose workers share perfectly, and where pymks takes 10× as long."""
    study = Study(small_study(sweep, name=name, **settings))
    for cell_name, job in study.cells.items():
        cell = study.plan.requests[cell_name].cell
        status = status_of(cell)
        if status == "failed":
            continue
        slow = cell.engine == "pymks"
        seconds = cell.samples / min(cell.workers, cell.chunks) * (10 if slow else 1)
        seconds *= 1.5 if cell.layout == "stored" else 1
        times = seconds * np.array([0.9, 1, 1.2][:repeats]) if status == "ok" else []
        memory = 10**9 * 8 // cell.chunks
        made_up_record(job, times, status=status, r2=-50 if slow else 0.9, peak_memory_bytes=memory)
        pd.DataFrame(HOLDOUT).to_csv(study.layout.holdout(cell_name), index=False)
    build_tables(study)
    study.structures(next(iter(study.datasets))).run()
    return study


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    with chdir(folder := tmp_path_factory.mktemp("study")):
        return made_up_study(results_dir=str(folder / "results"))


def figure(study, kind):
    (job,) = [job for name, job in study.figures.items() if name.startswith(kind)]
    with matplotlib.rc_context(RC_PARAMS):
        return draw(job.spec)


def panels(drawn):
    return {axes.get_title(): axes for axes in drawn.axes}


def lines(axes):
    return {bars.get_label(): list(bars.lines[0].get_ydata()) for bars in axes.containers}


def ideal(axes):
    (line,) = [line for line in axes.lines if line.get_label() == "ideal"]
    return dict(zip(*line.get_data(), strict=True))


def test_speedup_against_workers_names_its_baseline_and_shows_the_ideal(study):
    drawn = panels(figure(study, "speedup-workers"))
    assert len(drawn) == 4
    assert lines(drawn["spectral, 2 chunks"]) == {
        "30 samples (baseline 1 worker: 30 s)": [1, 2],
        "60 samples (baseline 1 worker: 60 s)": [1, 2],
    }
    assert lines(drawn["pymks, 8 chunks"])["60 samples (baseline 1 worker: 600 s)"] == [1, 4]
    assert ideal(drawn["pymks, 8 chunks"])[4] == 4


def test_more_chunks_ideally_help_until_every_worker_has_one(study):
    axes = panels(figure(study, "speedup-chunks"))["spectral, 4 workers"]
    assert lines(axes)["60 samples (baseline 2 chunks: 30 s)"] == [1, 2]
    assert ideal(axes) == {2: 1, 3: 1.5, 4: 2, 5: 2, 6: 2, 7: 2, 8: 2}


def test_the_other_figures_show_the_recorded_values(study):
    memory = panels(figure(study, "memory"))["1 worker"]
    assert lines(memory)["spectral, 60 samples"] == [4, 1]
    assert "GB" in memory.get_ylabel()
    assert lines(figure(study, "accuracy").axes[1])["pymks, 30 samples"] == [-50, -50]
    grid = panels(figure(study, "time-grid"))["spectral, 60 samples"]
    assert grid.images[0].get_array().tolist() == [[60, 60], [30, 15]]
    engines = figure(study, "engines")
    assert {text.get_text() for text in engines.axes[0].texts} == {"pymks 10×"}
    assert {text.get_text() for text in engines.axes[1].texts} == {"spectral 1×"}
    assert "no better than" in " ".join(engines.get_supxlabel().split())


@pytest.mark.parametrize(
    ("status", "repeats"), [("ok", 3), ("ok", 1), ("timeout", 0), ("failed", 0)]
)
def test_every_figure_is_drawn_whatever_the_name_and_outcome(status, repeats):
    study = made_up_study(SWEEP | {"samples": 60}, r"=<b>$\x$", lambda cell: status, repeats)
    jobs = {name: job for name, job in study.figures.items() if name != "task-graphs"}
    assert len(jobs) == 14
    for name, job in jobs.items():
        with matplotlib.rc_context(RC_PARAMS):
            drawn = draw(job.spec)
            drawn.set_layout_engine(None)  # which would take most of the time
            drawn.savefig(picture := io.BytesIO(), format="png", dpi=30)
        assert picture.getvalue().startswith(b"\x89PNG")
        if name.startswith("strong"):
            plot(job.spec, job.output, pdf := study.layout.figure(name, "pdf"))
            assert job.output.read_bytes().startswith(b"\x89PNG")
            assert pdf.read_bytes().startswith(b"%PDF")
        if name.startswith("memory"):
            assert (f"8 {status}" in drawn.get_supxlabel()) == (status != "ok")


def test_a_real_study_has_each_figure_as_png_and_pdf(finished):
    pictures = list(finished.results.glob("figures/*.png"))
    assert len(pictures) > 5
    for path in pictures:
        assert path.read_bytes().startswith(b"\x89PNG")
        assert path.with_suffix(".pdf").read_bytes().startswith(b"%PDF")


def test_strong_and_weak_scaling_take_each_count_at_its_best_chunks():
    study = made_up_study({"samples": [15, 60], "chunks": [1, 3], "workers": [1, 4]})
    time, efficiency = figure(study, "strong").axes
    assert lines(time) == {"15 samples": [15, 5], "60 samples": [60, 20]}
    assert lines(efficiency)["60 samples"] == [1, 0.75]
    time, efficiency = figure(study, "weak").axes
    assert lines(time) == {"15 samples per worker": [15, 20]}
    assert lines(efficiency) == {"15 samples per worker": [1, 0.75]}
    ratios = lines(figure(study, "chunks-per-worker").axes[0])
    assert ratios["60 samples, 4 workers: best at 0.75"] == [3, 1]
    model = figure(study, "model")
    assert "GPU" not in str(model.axes[1].get_legend_handles_labels()[1])
    measured, modelled = model.axes[0].collections[0].get_offsets().T
    assert sorted(set(measured)) == [5, 15, 20, 60]
    assert modelled.tolist() == pytest.approx(measured.tolist(), rel=0.02)


@pytest.mark.parametrize(
    ("values", "labels"),
    [
        ([250, 1000, 4000, 6000, 8000], ["250", "1000", "4000", "8000"]),
        ([1, 2, 4, 8, 10, 20, 40], ["1", "2", "4", "8", "20", "40"]),
        ([1, 2, 3, 4, 6, 8], ["1", "2", "3", "4", "6", "8"]),
    ],
)
def test_long_tick_labels_get_more_room(values, labels):
    axes = Figure().subplots()
    count_axis(axes, "Samples", values, log=True)
    assert [label.get_text() for label in axes.get_xticklabels()] == labels


def test_layouts_and_shapes_are_set_side_by_side():
    grids = {"flat": [10, 10], "cube": [10, 10, 10]}
    datasets = {name: {"synthesize": {"samples": 75, "shape": grids[name]}} for name in grids}
    sweep = {"dataset": list(grids), "stage": "pca", "layout": ["rechunked", "stored"]}
    study = made_up_study(sweep, datasets=datasets)
    assert {text.get_text() for text in figure(study, "layouts_flat").axes[0].texts} == {
        "stored 1.5×, a tie"
    }
    axes = figure(study, "shapes_pca").axes[0]
    assert list(axes.containers[0].lines[0].get_xdata()) == pytest.approx([1e6, 1e7])
    assert axes.get_yticklabels()[1].get_text() == "cube\n10×10×10"


def unlucky(cell):
    if cell.engine == "pymks" and cell.samples == 60:
        return "out_of_memory" if cell.chunks == 2 else "timeout" if cell.workers == 1 else "ok"
    return "failed" if (cell.engine, cell.chunks, cell.workers) == ("spectral", 8, 4) else "ok"


def marks(axes):
    legend = {text.get_text() for text in axes.get_legend().get_texts()}
    found = [(line.get_gid(), *line.get_xdata()) for line in axes.lines if line.get_gid()]
    assert {f"{status.replace('_', ' ')} (no value)" for status, *_ in found} <= legend
    return found


def test_cells_without_a_timing_show_where_they_belong():
    study = made_up_study(status_of=unlucky)
    speedup = panels(figure(study, "speedup-workers"))
    assert marks(speedup["spectral, 2 chunks"]) == []
    assert marks(speedup["spectral, 8 chunks"]) == [("failed", 4), ("failed", 4)]
    assert marks(speedup["pymks, 2 chunks"]) == [("out_of_memory", 1, 4)]
    assert marks(speedup["pymks, 8 chunks"]) == [("timeout", 1)]
    memory = panels(figure(study, "memory"))["1 worker"]
    assert marks(memory) == [("timeout", 8), ("out_of_memory", 2)]
    grid = panels(figure(study, "time-grid"))["pymks, 60 samples"]
    tiles = {text.get_position(): text.get_text() for text in grid.texts}
    assert (tiles[0, 1], tiles[1, 0]) == ("out of\nmemory", "timeout")
    said = {text.get_text() for text in figure(study, "engines").axes[0].texts}
    assert said == {"pymks 10×", "pymks: out of memory", "pymks: timeout", "spectral: failed"}


def test_parity_sets_engines_side_by_side_on_equal_settings_with_the_tables_values():
    sweeps = [{"samples": 60}, {"engine": ["spectral", "pymks"], "samples": 30}]
    drawn = figure(made_up_study(sweeps=small_study(*sweeps)["sweeps"]), "parity")
    assert [title.split("\n")[:2] for title in panels(drawn)] == [
        ["spectral, trained on 30 samples", "R² 0.900, MAE 1"],
        ["pymks, trained on 30 samples", "R² -50, MAE 1"],
    ]
    assert "penalised solver" in " ".join(drawn.get_supxlabel().split())


def study_of_params():
    """Make a study where more trees take longer. Of 40 and 80, neither is more accurate."""
    Path("mine.py").write_text("")
    sweep = {"engine": "mine", "params": {"trees": [80, 5, 10, 40]}, "workers": [1, 2]}
    study = Study(small_study(sweep, engines={"mine": {"factory": "mine.py:build"}}))
    for job in study.cells.values():
        trees = job.cell.params["trees"]
        times = trees * np.array([0.99, 1, 1.01]) / (1.01 * job.cell.workers - 0.01) ** 0.05
        made_up_record(
            job, times, mae={5: 3, 10: 4, 40: 1, 80: 1}[trees], singular_value_error=None
        )
    build_tables(study)
    study.structures(next(iter(study.datasets))).run()
    return study


def test_a_param_is_an_axis_and_the_cheaper_of_tied_trade_offs_is_ringed():
    study = study_of_params()
    time, _, error = figure(study, "params").axes
    assert [label.get_text() for label in time.get_xticklabels()] == ["5", "10", "40", "80"]
    assert lines(time)["1 worker"] == [5, 10, 40, 80]
    assert lines(error)["2 workers"] == [3, 4, 1, 1]
    assert list(panels(figure(study, "speedup-workers"))) == [
        f"mine, 2 chunks, trees {trees}" for trees in (5, 10, 40, 80)
    ]
    (axes,) = figure(study, "trade-offs").axes
    (best,) = [line for line in axes.lines if line.get_gid() == "best"]
    assert best.get_xydata().tolist() == [[40, 1], [5, 3]]
    assert "1. 1 worker, trees 40" in axes.get_legend_handles_labels()[1]


def test_many_sample_counts_get_a_colour_scale_and_a_bounded_figure():
    """Nine sizes pass each limit: 7 named lines, 16 panels (of 18) and 30 rows (of 36)."""
    study = made_up_study(SWEEP | {"samples": list(range(51, 60))})
    for kind in ("speedup-workers", "speedup-chunks", "chunks-per", "memory", "accuracy", "strong"):
        *plots, scale = figure(study, kind).axes
        assert scale.get_ylabel() == "Samples"
        assert max(len(axes.get_legend_handles_labels()[1]) for axes in plots) <= 3
    line_colours = {bars.lines[0].get_color() for bars in plots[0].containers}
    assert len(line_colours) == 9
    grid = figure(study, "time-grid")
    assert sum(bool(axes.images) for axes in grid.axes) == 16
    assert "room, 8 smaller trials" in grid.get_supylabel()
    assert {"pymks, 51 samples", "pymks, 52 samples"} & set(panels(grid)) == {"pymks, 52 samples"}
    engines = figure(study, "engines")
    assert len(engines.axes[0].get_yticks()) == 30
    assert "room, 12 smaller trials" in " ".join(engines.get_supxlabel().split())
