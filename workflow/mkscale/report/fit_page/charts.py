"""The charts. Each is small, so that it stays legible on a phone."""

from itertools import combinations

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from mkscale.report.fit_page.accuracy import mean_size, percent
from mkscale.report.fit_page.content import FitContent, TargetResult
from mkscale.report.fit_page.pictures import Picture, of_figure
from mkscale.report.parity import draw_parity
from mkscale.report.style import count_axis, log_scale, look

MOST_ON_MAP = 2000
_WIDTH = 3.8  # inches
_WIDEST_LINEAR_RANGE = 8


def parity(target: TargetResult, level: float) -> Picture:
    figure, axes = _chart(width=2.8, height=2.8, below=1.2)
    draw_parity(axes, target, level)
    return of_figure(figure, target.name, f"Predicted against measured {target.name}")


def learning_curves(sizes: list[int], targets: list[TargetResult]) -> list[Picture]:
    return [_learning_curve(sizes, t) for t in targets if np.isfinite(t.curve).any()]


def score_maps(content: FitContent, targets: list[TargetResult]) -> list[Picture]:
    """A lone target gets every pair of components, and several get the first pair each."""
    count = content.scores.shape[1]
    views = list(combinations(range(count), min(2, count))) if count else []
    views = views if len(targets) == 1 else views[:1]
    return [_score_map(content, target, view) for target in targets for view in views]


def _learning_curve(sizes: list[int], target: TargetResult) -> Picture:
    figure, axes = _chart(width=2.3, height=2.45, below=1.05)
    errors = np.ma.masked_invalid(target.curve)
    means, baseline = errors.mean(axis=1), target.mae(target.baseline)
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
    if mean := mean_size(target):
        shares = axes.twinx()
        shares.spines.right.set_visible(True)
        shares.set_ylabel("Share of the mean (%)")
        low, high = axes.get_ylim()
        _error_axis(shares, (100 * low / mean, 100 * high / mean))
    steps = ", ".join(
        f"{e:.3g} with {n:,}" for n, e in zip(sizes, means.filled(np.nan), strict=True)
    )
    return of_figure(figure, target.name, f"The error in {target.name} is {steps} samples")


def _error_axis(axes: Axes, limits: tuple[float, float]) -> None:
    """It is logarithmic unless it starts at zero."""
    axes.set_ylim(limits)
    if limits[0]:
        log_scale(axes, "y", most_ticks=7)
    else:
        axes.locator_params(axis="y", nbins=5)
        axes.ticklabel_format(axis="y", scilimits=(-3, 4))


def _score_map(content: FitContent, target: TargetResult, view: tuple[int, ...]) -> Picture:
    figure, axes = _chart(width=2.8, height=2.5, below=1.05)
    shown = np.random.default_rng(0).permutation(len(content.scores))[:MOST_ON_MAP]
    values = target.everywhere[shown]
    places = [content.scores[shown, index] for index in view]
    labels = [f"Component {i + 1} ({percent(content.explained[i])} of variance)" for i in view]
    if len(view) == 1:
        places, labels = [*places, values], [*labels, "Measured"]
    dots = axes.scatter(places[0], places[1], s=20 if len(shown) < 400 else 7, c=values, lw=0)
    axes.set(xlabel=labels[0], ylabel=labels[1])
    axes.locator_params(nbins=5)
    axes.ticklabel_format(scilimits=(-2, 4))
    bar = axes.inset_axes((0, -0.24, 1, 0.04))
    figure.colorbar(dots, bar, orientation="horizontal", label="Measured")
    bar.locator_params(nbins=5)
    alt = f"The samples coloured by {target.name}: {labels[1]} against {labels[0]}"
    return of_figure(figure, target.name, alt)


def _chart(width: float, height: float, below: float) -> tuple[Figure, Axes]:
    """The sizes are the axes', in inches. Fixed margins take half the time of a computed layout."""
    total = below + height + 0.2
    figure = Figure((_WIDTH, total))
    return figure, figure.add_axes((0.82 / _WIDTH, below / total, width / _WIDTH, height / total))
