"""The job that draws one figure."""

import json
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import matplotlib
from matplotlib.artist import Artist
from matplotlib.figure import Figure
from PIL import Image
from PIL.PngImagePlugin import PngInfo

from mkscale.files import replacing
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
        figure.text(0.5, 0.45, "Too few comparable trials have a result.", ha="center")
        return results.captioned(figure, spec["kind"], [results.untimed_note()])


def plot(spec: Spec, png: Path, pdf: Path) -> None:
    """Draw one figure, as PNG and as PDF."""
    with matplotlib.rc_context(RC_PARAMS):
        figure = draw(spec)
        figure.suptitle(figure.get_suptitle(), x=0.01, ha="left")  # where a phone shows it
        save(figure, png, pdf)
        texts = PngInfo()
        texts.add_text("Software", "mkscale")
        texts.add_text("Comment", json.dumps(_parts_of(figure)))
    with Image.open(png) as image, replacing(png) as partial:
        image.save(partial, pnginfo=texts, dpi=image.info["dpi"])


def _parts_of(figure: Figure) -> dict[str, Any]:
    """Return a laid-out figure's notes, the top of their box, and the box of a lone legend.

    With these, the page sets the notes as text, and shows the legend where a phone can see it.
    """

    def box_of(artist: Artist) -> list[float]:
        box = artist.get_window_extent().transformed(figure.transFigure.inverted())
        return [min(max(edge, 0), 1) for edge in box.extents]

    notes = figure.get_supxlabel()
    legends = [*figure.legends, *filter(None, (axes.get_legend() for axes in figure.axes))]
    return {
        "notes": " ".join(notes.split()),
        "foot": next((box_of(text)[3] for text in figure.texts if text.get_text() == notes), 0),
        "legend": box_of(legends[0]) if len(legends) == 1 else None,
    }


if __name__ == "__main__":
    run_job(plot, ["summary", "structures"], ["png", "pdf"])
