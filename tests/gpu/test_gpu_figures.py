from contextlib import chdir

import matplotlib
import pytest

from in_process import Study
from mkscale.plotting.style import RC_PARAMS
from mkscale.study.jobs.plot import draw
from studies import small_study
from tables import build_tables, made_up_record


def made_up_study(results):
    """Let a GPU be 12 times a core, a second worker on it add half, and a quarter be copying."""
    on_gpus = {"device": "gpu", "gpus": [1, 2, 4], "workers": [1, 2, 4, 8], "chunks": 8}
    study = Study(
        small_study({"chunks": 8, "workers": [1, 2]}, on_gpus, results_dir=results), gpus=4
    )
    for job in study.cells.values():
        cell = job.cell
        speed = 12 * cell.gpus * min(1.5, cell.workers / cell.gpus) if cell.gpus else cell.workers
        shares = {"read": 0, "host_to_device": 0.2, "device_to_host": 0.05}
        shares |= {"fft": 0.3, "matmul": 0.1, "reduce": 0.1}
        profile = [
            {"section": name, "seconds": 2 * share * 36 / speed} for name, share in shares.items()
        ]
        more = {"workers": [{"node": "a", "gpu": None, "profile": profile}] * cell.workers}
        more["gpu_model"] = "Made up" if cell.gpus else None
        made_up_record(
            job, [36 / speed] * 2, cpu="GPU node" if cell.gpus else "CPU node", more=more
        )
    build_tables(study)
    study.figures["structures_small"].prepare()
    return study


@pytest.fixture(scope="module")
def figure(tmp_path_factory):
    with chdir(folder := tmp_path_factory.mktemp("study")):
        jobs = made_up_study(str(folder / "results")).figures

    def drawn(name):
        with matplotlib.rc_context(RC_PARAMS):
            figure = draw(jobs[name].spec)
            figure.savefig(folder / f"{name}.png", dpi=30)
        return {axes.get_title(): axes for axes in figure.axes}, figure.axes[0]

    return drawn


def points(axes):
    (line,) = axes.containers
    return dict(zip(*line.lines[0].get_data(), strict=True))


def test_speedup_over_gpus_and_over_workers_per_gpu(figure):
    panels, _ = figure("speedup-gpus_small_fit")
    assert points(panels["spectral, 8 chunks, 2 workers per GPU, gpu"]) == {1: 1, 2: 2, 4: 4}
    panels, _ = figure("speedup-sharing_small_fit")
    assert points(panels["spectral, 8 chunks, gpu, 2 GPUs"]) == {1: 1, 2: 1.5, 4: 1.5}


def test_cpu_against_gpu(figure):
    _, time = figure("devices_small")
    assert [text.get_text() for text in time.texts] == ["CPU 12×", "CPU 12×"]
    assert time.get_legend_handles_labels()[1] == ["CPU", "1 GPU", "2 GPUs"]


def test_copying_against_computing(figure):
    _, axes = figure("copying_small_fit")
    assert {text.get_text().strip() for text in axes.texts} == {"copying ÷ computing: 0.5"}
    widths = {bars.get_label(): bars[0].get_width() for bars in axes.containers}
    assert (widths["host to device"], widths["FFT"]) == pytest.approx((0.6, 0.9))
