"""The job that draws one figure."""

from pathlib import Path
from pkgutil import resolve_name

import matplotlib
from matplotlib.figure import Figure

from mkscale.plotting.style import RC_PARAMS, save
from mkscale.study.figures import KINDS
from mkscale.study.jobs.runner import run_job
from mkscale.study.layout import Spec
from mkscale.study.report.panels import NothingToDraw, Results


def draw(spec: Spec) -> Figure:
    """Return the figure that its kind's drawer makes, or one that says why there is none."""
    results, name = Results(spec), KINDS[spec["kind"]].drawer
    drawer = resolve_name(f"mkscale.study.report.figures.{name.replace('.', ':')}")
    try:
        return drawer(results)
    except NothingToDraw:
        figure = Figure((6, 2), layout="constrained")
        figure.text(0.5, 0.45, "Too few comparable cells have a result.", ha="center")
        return results.captioned(figure, spec["kind"], [results.untimed_note()])


def plot(spec: Spec, png: Path, pdf: Path) -> None:
    """Draw one figure, as PNG and as PDF."""
    with matplotlib.rc_context(RC_PARAMS):
        save(draw(spec), png, pdf)


if __name__ == "__main__":
    run_job(plot, ["summary", "structures"], ["png", "pdf"])
