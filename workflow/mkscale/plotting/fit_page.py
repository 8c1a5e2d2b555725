"""One HTML file about a fitted model, which needs neither a network nor JavaScript."""

from __future__ import annotations

import base64
import io
import math
import os
from collections.abc import Callable
from itertools import combinations
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import jinja2
import matplotlib
import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap, to_hex
from matplotlib.figure import Figure
from matplotlib.image import imsave

from mkscale.compute.arrays import Array, as_samples, computed
from mkscale.errors import InputError
from mkscale.files import replacing
from mkscale.model import verdict
from mkscale.model.regression import USUAL_LEVEL
from mkscale.model.scores import Evaluation, LearningCurve
from mkscale.model.validation import errors_of
from mkscale.plotting.parity import draw_parity, scales_of, thinning_note
from mkscale.plotting.style import RC_PARAMS, count_axis, log_scale, look
from mkscale.progress import with_progress

if TYPE_CHECKING:
    from mkscale.model.estimator import PropertyModel

_FIRST_DRAWN, _WORST_DRAWN = 3, 3  # targets
_DOTS_PER_INCH, _MOST_PIXELS, _MOST_STRETCH = 200, 320, 5
_WIDTH = 3.8  # inches. Each chart is small, so that it stays legible on a phone.
_WIDEST_LINEAR_RANGE = 8
_MOST_WORST_SAMPLES, _MOST_SHADES = 6, 5


def write_page(
    model: PropertyModel, path: str | os.PathLike[str], x: Array = None, *, title: str | None = None
) -> None:
    """Write one HTML page that says how good a fitted model is, and what it depends on.

    Parameters
    ----------
    model : PropertyModel
        Fitted, or loaded from a file.
    path : str or path
        The file to write or replace.
    x : array of phase indices, optional
        The structures that it was fitted on, for pictures of those that it gets most wrong.
    title : str, optional
        The model's name. By default, it is the page's.

    Returns
    -------
    None

    Examples
    --------
    >>> from tempfile import TemporaryDirectory
    >>> import mkscale
    >>> x = mkscale.synthesize(30, shape=(12, 12))
    >>> model = mkscale.PropertyModel(1, 1).fit(x, x.mean(axis=(1, 2)))
    >>> with TemporaryDirectory() as folder:
    ...     mkscale.write_page(model, f"{folder}/fit.html", x)
    """
    evidence, training, path = model._evidence, model.training_, Path(path).expanduser()
    if x is not None and (x := as_samples(x)).shape[0] != training["samples"]:
        raise InputError(
            f"x holds {x.shape[0]} samples, but the model was fitted on {training['samples']}. "
            "Give those, or none."
        )
    targets, phases = evidence.evaluations, list(map(str, model.phases_))
    drawn, further = _worth_drawing(targets), len(training["inputs"])
    curves = {
        index: evidence.learning_curve(model._fitted_spec, further, index)
        for index in with_progress(drawn, "Learning curves")
    }
    names = [training["names"][n] if "names" in training else f"sample {n}" for n in evidence.rows]

    def slices_of(row: int) -> list[Picture]:
        if x is None:
            return []
        structure = computed(x[int(evidence.rows[row]), ...])
        return central_slices(structure, model.spacing_, len(phases), names[row])

    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
    )
    with matplotlib.rc_context(RC_PARAMS):
        page = environment.get_template("page.html").render(
            title=title or path.stem,
            model=model,
            training=training,
            words=verdict,
            level=f"{100 * USUAL_LEVEL:g}\N{NO-BREAK SPACE}%",
            targets=targets,
            drawn=drawn,
            importances=model._importances(),
            parities=[_parity(targets[n], log) for n in drawn for log in scales_of(targets[n])],
            thinning=thinning_note(len(names)),
            curves=curves,
            curve_charts=[_learning_curve(targets[n], one) for n, one in curves.items() if one],
            worst=worst_samples(targets, names, slices_of),
            phases=list(zip(phases, phase_colours(len(phases)), strict=True)),
        )
    with replacing(path) as partial:
        partial.write_text(page, encoding="utf-8", errors="backslashreplace")


def _worth_drawing(targets: list[Evaluation]) -> list[int]:
    """Pick the first few targets, and the worst of the rest. All would be slow to make and read."""

    def r2(index: int) -> float:
        value = targets[index].accuracy["r2"]
        return math.inf if value is None else value

    indices = range(len(targets))
    return [*indices[:_FIRST_DRAWN], *sorted(sorted(indices[_FIRST_DRAWN:], key=r2)[:_WORST_DRAWN])]


class Picture(NamedTuple):
    """An image that lives inside the page."""

    uri: str
    caption: str  # Users' text goes here and not into the image, as a browser has more fonts.
    alt: str
    aspect: float  # width over height


def _picture(figure: Figure, caption: str, alt: str) -> Picture:
    figure.savefig(png := io.BytesIO(), format="png", dpi=_DOTS_PER_INCH)
    return Picture(_uri(png), caption, alt, figure.get_figwidth() / figure.get_figheight())


def central_slices(
    grid: np.ndarray, spacing: tuple[float, ...] | None, phases: int, name: str
) -> list[Picture]:
    """Draw an image itself, or a volume's three planes through index size // 2."""
    colours, limits = ListedColormap(phase_colours(phases)), (-0.5, phases - 0.5)
    sides = np.multiply(grid.shape, spacing or 1)
    pictures = []
    for down, across in combinations(range(grid.ndim), 2):
        cut = tuple(
            slice(None, None, math.ceil(size / _MOST_PIXELS))
            if axis in (down, across)
            else size // 2
            for axis, size in enumerate(grid.shape)
        )
        imsave(png := io.BytesIO(), grid[cut], *limits, cmap=colours, format="png", origin="upper")
        true_aspect = float(sides[across] / sides[down])
        aspect = min(max(true_aspect, 1 / _MOST_STRETCH), _MOST_STRETCH)
        caption = f"axes {down}↓ {across}→"
        if aspect != true_aspect:
            caption += ", not to scale"
        alt = f"The structure of {name}, with axis {down} down and axis {across} across"
        pictures.append(Picture(_uri(png), caption, alt, aspect))
    return pictures


def _uri(png: io.BytesIO) -> str:
    return f"data:image/png;base64,{base64.b64encode(png.getvalue()).decode()}"


def _parity(target: Evaluation, log: bool) -> Picture:
    figure, axes = _chart(width=2.8, height=2.8, below=1.2)
    draw_parity(axes, target, USUAL_LEVEL, log=log)
    name = target.name + (", on logarithmic axes" if log else "")
    return _picture(figure, name, f"Predicted against measured {name}")


def _learning_curve(target: Evaluation, curve: LearningCurve) -> Picture:
    figure, axes = _chart(width=2.3, height=2.45, below=0.9)
    sizes, means, baseline = curve.sizes, curve.errors.mean(axis=1), target.baseline_accuracy["mae"]
    spreads = curve.errors.std(axis=1) / math.sqrt(curve.errors.shape[1])
    axes.errorbar(sizes, means, spreads, label="model, ± one standard error", **look(0))
    axes.axhline(baseline, ls="--", color="0.45", label="baseline")
    count_axis(axes, "Training samples", sizes, log=True)
    axes.set_ylabel("Held-out mean absolute error")
    axes.legend(loc="upper left", bbox_to_anchor=(-0.2, -0.19), borderaxespad=0)

    # A fit to very few samples can be so far off that it would flatten the rest of the curve.
    least, most = min(*means, baseline), max(*(means + spreads), baseline)
    is_log = 0 < _WIDEST_LINEAR_RANGE * least < most
    _error_axis(axes, (least / 1.3, most * 1.3) if is_log else (0, 1.08 * most or 1))
    if target.accuracy["relative_mae"] is not None:  # With both signs, a share would mislead.
        mean, shares = abs(target.measured.mean()), axes.twinx()
        shares.spines.right.set_visible(True)
        shares.set_ylabel("Share of the mean (%)")
        low, high = axes.get_ylim()
        _error_axis(shares, (100 * low / mean, 100 * high / mean))
    steps = ", ".join(f"{mean:.3g} with {size:,}" for size, mean in zip(sizes, means, strict=True))
    return _picture(figure, target.name, f"The error in {target.name} is {steps} samples")


def _error_axis(axes: Axes, limits: tuple[float, float]) -> None:
    """Set the y axis, which is logarithmic unless it starts at zero."""
    axes.set_ylim(limits)
    if limits[0]:
        log_scale(axes, "y", most_ticks=7)
    else:
        axes.locator_params(axis="y", nbins=5)
        axes.ticklabel_format(axis="y", scilimits=(-3, 4))


def _chart(width: float, height: float, below: float) -> tuple[Figure, Axes]:
    """Return a figure whose axes have these sizes in inches, and this much room below."""
    total = below + height + 0.2  # Fixed margins take half the time of a computed layout.
    figure = Figure((_WIDTH, total))
    return figure, figure.add_axes((0.82 / _WIDTH, below / total, width / _WIDTH, height / total))


class WorstSample(NamedTuple):
    """A held-out sample that the model predicts badly."""

    name: str
    target: str
    measured: str
    predicted: str
    interval: str
    is_inside: bool
    slices: list[Picture]


def worst_samples(
    targets: list[Evaluation], names: list[str], slices_of: Callable[[int], list[Picture]]
) -> list[WorstSample]:
    """Return the worst samples first, each judged by the target in which it stands out most."""
    # Over their mean, the errors of targets in different units can be compared.
    errors = np.array([errors_of(one.measured, one.predicted) for one in targets])
    errors /= errors.mean(axis=1, keepdims=True).clip(1e-300)
    worst = []
    for row in np.argsort(-errors.max(axis=0), kind="stable")[:_MOST_WORST_SAMPLES].tolist():
        target = targets[errors[:, row].argmax()]
        digits = _digits(target.measured[row], target.predicted[row])
        measured, predicted, *ends = (
            f"{values[row]:.{digits}g}"
            for values in (target.measured, target.predicted, *(target.interval or ()))
        )
        values = measured, predicted, " to ".join(ends), bool(target.inside[row])
        worst.append(WorstSample(names[row], target.name, *values, slices_of(row)))
    return worst


def _digits(measured: float, predicted: float) -> int:
    """Return four digits, or as many more as it takes to show the error."""
    error = abs(predicted - measured)
    if not 0 < error < abs(measured):
        return 4
    return min(10, max(4, 2 + math.ceil(math.log10(abs(measured) / error))))


def phase_colours(phases: int) -> list[str]:
    # Shades of one scale stay apart in grey print, but only a few of them.
    if phases <= _MOST_SHADES:
        return [to_hex(colormaps["cividis"](place)) for place in np.linspace(0, 1, phases)]
    strong_then_pale = [*range(0, 20, 2), *range(1, 20, 2)]
    return [to_hex(colormaps["tab20"](strong_then_pale[index % 20])) for index in range(phases)]
