"""One HTML file about a fitted model, which needs neither a network nor JavaScript."""

from __future__ import annotations

import base64
import io
import math
from collections.abc import Callable
from dataclasses import dataclass
from itertools import combinations
from pathlib import Path
from typing import NamedTuple

import jinja2
import matplotlib
import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import Colormap, ListedColormap, to_hex
from matplotlib.figure import Figure
from matplotlib.image import imsave

from mkscale.files import replacing
from mkscale.model.validation import Evaluation
from mkscale.plotting.parity import draw_parity, r2_in_words, thinning_note
from mkscale.plotting.style import RC_PARAMS, count_axis, log_scale, look

_FIRST_DRAWN, _WORST_DRAWN = 3, 3  # targets
_DOTS_PER_INCH, _MOST_PIXELS, _MOST_STRETCH = 200, 320, 5
_WIDTH = 3.8  # inches. Each chart is small, so that it stays legible on a phone.
_WIDEST_LINEAR_RANGE = 8
_DIVERGING = colormaps["RdBu_r"]
_MOST_CORRELATIONS, _LEAST_REACH = 3, 12  # in the pictures of a component
_MOST_WORST_SAMPLES, _MOST_SHADES = 6, 5


@dataclass(frozen=True)
class FitContent:
    """The facts that the page shows, as plain data. `targets` need intervals and a baseline."""

    title: str  # the model file's name
    summary: list[tuple[str, str]]  # (label, text) as printed; the label "" continues a line
    warnings: list[str]
    candidates: list[tuple[str, str]]  # (model, cross-validated score), the chosen one first
    level: float  # such as 0.9
    names: list[str]  # of the held-out samples
    structure: Callable[[int], np.ndarray]  # reads a held-out sample's phase indices from its file
    phases: list[str]  # a label for each phase index
    spacing: tuple[float, ...] | None  # the voxel's sides
    targets: list[Evaluation]
    curve_sizes: list[int]  # numbers of training samples
    curves: list[np.ndarray]  # each target's held-out MAE, shaped (curve_sizes, repeats)
    scores: np.ndarray  # (samples, 0 to 3): PCA scores of the two-point statistics
    measured: np.ndarray  # (samples, targets): the targets of the samples in `scores`
    explained: np.ndarray  # each component's share of the variance
    components: np.ndarray  # (components, *window, correlations), zero shift at index size // 2
    correlations: list[tuple[int, int]]


def write_fit_page(content: FitContent, path: Path) -> None:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
    )
    environment.filters |= {"percent": _percent, "r2": r2_in_words}
    drawn = _worth_drawing(content.targets)
    with matplotlib.rc_context(RC_PARAMS):
        page = environment.get_template("page.html").render(
            content=content,
            level=f"{100 * content.level:g}\N{NO-BREAK SPACE}%",
            parities=[_parity(content.targets[index], content.level) for index in drawn],
            thinning=thinning_note(len(content.names)),
            curves=[_learning_curve(content, index) for index in drawn],
            maps=_score_maps(content, drawn),
            components=[component(content, index) for index in range(len(content.components))],
            colour_stops=[to_hex(_DIVERGING(place)) for place in np.linspace(0, 1, 11)],
            worst=worst_samples(content),
            phases=list(zip(content.phases, phase_colours(len(content.phases)), strict=True)),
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


def _percent(share: float) -> str:
    return f"{100 * share:{'.2g' if share < 0.1 else ',.0f'}}\N{NO-BREAK SPACE}%"


class Picture(NamedTuple):
    """An image that lives inside the page."""

    uri: str
    caption: str  # Users' text goes here and not into the image, as a browser has more fonts.
    alt: str
    aspect: float  # width over height


def _picture(figure: Figure, caption: str, alt: str) -> Picture:
    figure.savefig(png := io.BytesIO(), format="png", dpi=_DOTS_PER_INCH)
    return Picture(_uri(png), caption, alt, figure.get_figwidth() / figure.get_figheight())


def _central_slices(
    grid: np.ndarray,
    spacing: tuple[float, ...] | None,
    colours: Colormap,
    limits: tuple[float, float],
    subject: str,
) -> list[Picture]:
    """Draw an image itself, or a volume's three planes through index size // 2."""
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
        alt = f"{subject}, with axis {down} down and axis {across} across"
        pictures.append(Picture(_uri(png), caption, alt, aspect))
    return pictures


def _uri(png: io.BytesIO) -> str:
    return f"data:image/png;base64,{base64.b64encode(png.getvalue()).decode()}"


def _parity(target: Evaluation, level: float) -> Picture:
    figure, axes = _chart(width=2.8, height=2.8, below=1.2)
    draw_parity(axes, target, level)
    return _picture(figure, target.name, f"Predicted against measured {target.name}")


def _learning_curve(content: FitContent, index: int) -> Picture:
    target, sizes, errors = content.targets[index], content.curve_sizes, content.curves[index]
    figure, axes = _chart(width=2.3, height=2.45, below=1.05)
    means, baseline = errors.mean(axis=1), target.baseline_accuracy["mae"]
    axes.plot(sizes, means, label="model, mean of the repeats", zorder=3, **look(0))
    repeats = np.repeat(sizes, errors.shape[1]), errors.ravel()
    axes.plot(*repeats, ls="", ms=3.5, mew=0, alpha=0.35, label="each repeat", **look(0))
    axes.axhline(baseline, ls="--", color="0.45", label="volume fractions alone")
    count_axis(axes, "Training samples", sizes, log=True)
    axes.set_ylabel("Held-out mean absolute error")
    axes.legend(loc="upper left", bbox_to_anchor=(-0.2, -0.19), borderaxespad=0)

    # A fit to very few samples can be so far off that it would flatten the rest of the curve.
    least, most = min(errors.min(), baseline), max(errors.max(), baseline)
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


def _score_maps(content: FitContent, targets: list[int]) -> list[Picture]:
    """Draw every pair of components for a lone target, or the first pair for each of several."""
    count = content.scores.shape[1]
    views = list(combinations(range(count), min(2, count))) if count else []
    views = views if len(targets) == 1 else views[:1]
    return [_score_map(content, target, view) for target in targets for view in views]


def _score_map(content: FitContent, target: int, view: tuple[int, ...]) -> Picture:
    figure, axes = _chart(width=2.8, height=2.5, below=1.05)
    shown = np.random.default_rng(0).permutation(len(content.scores))  # Later dots hide others.
    name, values = content.targets[target].name, content.measured[shown, target]
    places = [content.scores[shown, index] for index in view]
    labels = [f"Component {i + 1} ({_percent(content.explained[i])} of variance)" for i in view]
    if len(view) == 1:
        places, labels = [*places, values], [*labels, "Measured"]
    dots = axes.scatter(places[0], places[1], s=20 if len(shown) < 400 else 7, c=values, lw=0)
    axes.set(xlabel=labels[0], ylabel=labels[1])
    axes.locator_params(nbins=5)
    axes.ticklabel_format(scilimits=(-2, 4))
    bar = axes.inset_axes((0, -0.24, 1, 0.04))
    figure.colorbar(dots, bar, orientation="horizontal", label="Measured")
    bar.locator_params(nbins=5)
    alt = f"The samples coloured by {name}: {labels[1]} against {labels[0]}"
    return _picture(figure, name, alt)


def _chart(width: float, height: float, below: float) -> tuple[Figure, Axes]:
    """Return a figure whose axes have these sizes in inches, and this much room below."""
    total = below + height + 0.2  # Fixed margins take half the time of a computed layout.
    figure = Figure((_WIDTH, total))
    return figure, figure.add_axes((0.82 / _WIDTH, below / total, width / _WIDTH, height / total))


class Component(NamedTuple):
    """The pictures of one principal component."""

    explained: str
    reach: str  # the largest shift shown along each axis
    correlations: list[tuple[str, list[Picture]]]


def component(content: FitContent, index: int) -> Component:
    """Draw a component's strongest correlations."""
    weights = np.moveaxis(content.components[index], -1, 0)
    norms = np.array([np.linalg.norm(correlation) for correlation in weights])
    strongest = np.sort(np.argsort(-norms)[:_MOST_CORRELATIONS])
    weights = _near_zero_shift(weights[strongest])
    limit = float(abs(weights).max()) or 1
    correlations = []
    for which, grid in zip(strongest, weights, strict=True):
        a, b = (content.phases[phase] for phase in content.correlations[which])
        label = f"{a} with {'itself' if a == b else b}"
        subject = f"Component {index + 1}, {label}"
        slices = _central_slices(grid, content.spacing, _DIVERGING, (-limit, limit), subject)
        correlations.append((label, slices))
    reaches = [f"±{size // 2}" for size in weights.shape[1:]]
    reach = ", ".join(reaches) if len(set(reaches)) > 1 else reaches[0]
    return Component(_percent(content.explained[index]), reach, correlations)


def _near_zero_shift(weights: np.ndarray) -> np.ndarray:
    """Crop the flat far field, in which a large window's pattern would be a speck."""
    contrast = np.max([abs(grid - np.median(grid)) for grid in weights], axis=0)
    centre = np.array(contrast.shape) // 2
    shifts = np.argwhere(contrast > contrast.max() / 3) - centre
    reach = max(_LEAST_REACH, 2 * abs(shifts).max(initial=0))
    return weights[:, *(slice(max(0, middle - reach), middle + reach + 1) for middle in centre)]


class WorstSample(NamedTuple):
    """A held-out sample that the model predicts badly."""

    name: str
    target: str
    measured: str
    predicted: str
    interval: str
    is_inside: bool
    slices: list[Picture]


def worst_samples(content: FitContent) -> list[WorstSample]:
    """Return the worst samples first, each judged by the target in which it stands out most."""
    # Over their mean, the errors of targets in different units can be compared.
    errors = np.array(
        [abs(one.predicted - one.measured) / (one.accuracy["mae"] or 1) for one in content.targets]
    )
    worst = np.argsort(-errors.max(axis=0), kind="stable")[:_MOST_WORST_SAMPLES].tolist()
    return [_worst_sample(content, content.targets[errors[:, row].argmax()], row) for row in worst]


def _worst_sample(content: FitContent, target: Evaluation, row: int) -> WorstSample:
    name, count = content.names[row], len(content.phases)
    colours, limits = ListedColormap(phase_colours(count)), (-0.5, count - 0.5)
    digits = _digits(target.measured[row], target.predicted[row])
    measured, predicted, low, high = (
        f"{values[row]:.{digits}g}"
        for values in (target.measured, target.predicted, *(target.interval or ()))
    )
    subject = f"The structure of {name}"
    slices = _central_slices(content.structure(row), content.spacing, colours, limits, subject)
    interval, is_inside = f"{low} to {high}", bool(target.inside[row])
    return WorstSample(name, target.name, measured, predicted, interval, is_inside, slices)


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
