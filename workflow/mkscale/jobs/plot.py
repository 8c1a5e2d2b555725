from collections.abc import Callable
from functools import partial
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

from mkscale.jobs.runner import Spec, run_job
from mkscale.report import (
    chunks,
    copying,
    engines,
    forecast,
    lost_time,
    samples,
    scaling,
    shapes,
    speedup,
)
from mkscale.report.facets import NothingToDraw, untimed_note
from mkscale.report.results import Results
from mkscale.report.style import RC_PARAMS, caption, save

_KINDS: dict[str, Callable[[Results], Figure]] = {
    "speedup-workers": partial(speedup.speedup_against, "workers"),
    "speedup-chunks": partial(speedup.speedup_against, "chunks"),
    "speedup-gpus": partial(speedup.speedup_by_gpu, "gpus"),
    "speedup-sharing": partial(speedup.speedup_by_gpu, "workers"),
    "strong-scaling": partial(scaling.scaling, "strong"),
    "weak-scaling": partial(scaling.scaling, "weak"),
    "model": forecast.model_over_measurements,
    "chunks-per-worker": chunks.time_against_ratio,
    "layouts": engines.stored_against_rechunked,
    "shapes": shapes.cost_against_shape,
    "devices": engines.cpu_against_gpu,
    "lost-time": lost_time.lost_time,
    "copying": copying.copying_against_computing,
    "memory-chunks": chunks.memory_against_chunks,
    "accuracy-chunks": chunks.accuracy_against_chunks,
    "time-grid": chunks.time_grid,
    "engines": engines.engine_against_engine,
    "scores": samples.scores,
    "parity": samples.parity,
    "structures": samples.structures,
}


def draw(spec: Spec) -> Figure:
    results = Results(spec)
    try:
        return _KINDS[spec["kind"]](results)
    except NothingToDraw:
        figure = Figure((6, 2), layout="constrained")
        figure.text(0.5, 0.45, "Too few comparable cells have a result.", ha="center")
        caption(figure, results.title(spec["kind"]), [untimed_note(results.cells)])
        return figure


def plot(spec: Spec, png: Path, pdf: Path) -> None:
    """Draw one figure, as PNG and as PDF."""
    with matplotlib.rc_context(RC_PARAMS):
        save(draw(spec), png, pdf)


if __name__ == "__main__":
    run_job(plot, "png", "pdf")
