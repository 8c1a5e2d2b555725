"""The parity plot: predicted against measured values."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from mkscale.model.regression import USUAL_LEVEL
from mkscale.model.scores import Accuracy, Evaluation
from mkscale.model.verdict import r2_in_words
from mkscale.plotting.style import RC_PARAMS, caption, log_scale, look, save, set_title

if TYPE_CHECKING:
    from mkscale.model.estimator import PropertyModel

_MOST_POINTS, _WORST_KEPT, _MOST_BARS = 1000, 20, 150
_PANEL_INCHES = 4.2, 4.9


def plot_parity(model: PropertyModel) -> Figure:
    """Draw a fitted model's predictions against the targets, for samples that had no say in them.

    Parameters
    ----------
    model : PropertyModel
        Fitted, or loaded from a file.

    Returns
    -------
    matplotlib.figure.Figure
        It has a panel for each target, and a logarithmic one too if that spans decades.

    Examples
    --------
    >>> import mkscale
    >>> x = mkscale.synthesize(30, shape=(12, 12))
    >>> model = mkscale.PropertyModel(1, 1).fit(x, x.mean(axis=(1, 2)))
    >>> mkscale.plot_parity(model).axes[0].get_xlabel()
    'Measured'
    """
    from matplotlib import pyplot  # Only its figures show in a window or a notebook.

    targets = model._evidence.evaluations
    with matplotlib.rc_context(RC_PARAMS):
        return _parities(pyplot.figure, targets, USUAL_LEVEL, note_on(model))


def note_on(model: PropertyModel) -> str:
    """Say which samples a fitted model's plots show."""
    return (
        f"{len(model._evidence.rows):,} held-out samples; "
        f"{model._fitted_spec.in_words()}. The model was then fitted again on all "
        f"{model.training_['samples']:,}."
    )


def save_parities(path: Path, targets: Sequence[Evaluation], level: float, note: str) -> None:
    """Save a figure with a panel for each target. `level` is the intervals', such as 0.9."""
    with matplotlib.rc_context(RC_PARAMS):
        save(_parities(Figure, targets, level, note), path)


def _parities(
    new: Callable[..., Figure], targets: Sequence[Evaluation], level: float, note: str
) -> Figure:
    panels = [(n, one, log) for n, one in enumerate(targets, 1) for log in scales_of(one)]
    columns = len(panels) if len(panels) <= 3 else math.ceil(math.sqrt(len(panels)))
    (width, height), rows = _PANEL_INCHES, math.ceil(len(panels) / columns)
    figure = new(figsize=(max(5, width * columns), height * rows + 0.7), layout="constrained")
    for index, (number, target, log) in enumerate(panels, 1):
        draw_parity(axes := figure.add_subplot(rows, columns, index), target, level, log=log)
        set_title(axes, target.name, f"Target {number}")
    caption(figure, "Predicted against measured", [note, thinning_note(len(targets[0].measured))])
    return figure


def scales_of(target: Evaluation) -> list[bool]:
    """Return for each of a target's panels whether its axes are logarithmic."""
    return [False, True] if "factor" in target.accuracy else [False]


def draw_parity(axes: Axes, target: Evaluation, level: float, *, log: bool = False) -> None:
    """Draw one target's panel. Its legend lies below the axes, and needs room for four lines."""
    shown, ends = _shown(target), _ends(target, log)
    measured, predicted = target.measured[shown], target.predicted[shown]
    inside = target.inside[shown]
    size = 4.5 if len(shown) < 300 else 2.8

    def dots(x: np.ndarray, y: np.ndarray, label: str, **style: Any) -> Line2D:
        return axes.plot(x, y, ls="", mew=0, ms=size, label=label, **style)[0]

    label = f"model: {_in_words(target.accuracy, log)}"
    keys = [dots(measured[inside], predicted[inside], label, alpha=0.85, zorder=3, **look(0))]
    if target.baseline is not None:
        label = f"baseline: {_in_words(target.baseline_accuracy, log)}"
        faint = {"color": "0.55", "marker": "^", "alpha": 0.45, "zorder": 1}
        keys.append(dots(measured, target.baseline[shown], label, **faint))
    if target.interval:
        bars = shown[:: math.ceil(len(shown) / _MOST_BARS)]
        low, high = (np.clip(end[bars], *ends) for end in target.interval)
        colours = [look(0 if held else 1)["color"] for held in target.inside[bars]]
        axes.vlines(target.measured[bars], low, high, colours, lw=0.8, alpha=0.4, zorder=2)
        keys.append(_interval_key(target, level))
    if not inside.all():
        label = "measured outside its interval"
        keys.append(dots(measured[~inside], predicted[~inside], label, zorder=4, **look(1)))
    axes.plot(ends, ends, "--", color="0.4", lw=0.9, zorder=0)
    axes.set(xlim=ends, ylim=ends, xlabel="Measured", ylabel="Predicted", box_aspect=1)
    if log:
        log_scale(axes, "x", 5)
        log_scale(axes, "y", 5)
    else:
        axes.locator_params(nbins=5)
        axes.ticklabel_format(scilimits=(-2, 4))
    place: dict[str, Any] = {"loc": "upper left", "bbox_to_anchor": (-0.2, -0.16)}
    axes.legend(handles=keys, handlelength=1, handletextpad=0.4, borderaxespad=0, **place)


def thinning_note(samples: int) -> str:
    """Return a note on the samples that `draw_parity` leaves out, or an empty string."""
    if samples > _MOST_POINTS:
        return (
            f"Only {_MOST_POINTS:,} samples are drawn, with the {_WORST_KEPT} worst among them, "
            f"but the numbers are of all {samples:,}."
        )
    return ""


def _in_words(accuracy: Accuracy, log: bool) -> str:
    if not log:
        return f"R² {r2_in_words(accuracy['r2'])}, MAE {accuracy['mae']:.4g}"
    return f"log R² {r2_in_words(accuracy['log_r2'])}, off by a factor of {accuracy['factor']:.3g}"


def _interval_key(target: Evaluation, level: float) -> Line2D:
    count = len(target.measured)
    label = f"{100 * level:g} % intervals hold {target.inside.sum():,} of {count:,}"
    label += " (some drawn)" if count > _MOST_BARS else " samples"
    return Line2D([], [], ls="", marker="|", ms=9, color=look(0)["color"], alpha=0.6, label=label)


def _shown(target: Evaluation) -> np.ndarray:
    """Return the worst samples, which must not go unseen, and a fair draw of the others."""
    order = np.argsort(abs(target.predicted - target.measured))[::-1]
    others = np.random.default_rng(0).permutation(order[_WORST_KEPT:])
    return np.sort(np.concatenate([order[:_WORST_KEPT], others])[:_MOST_POINTS])


def _ends(target: Evaluation, log: bool) -> tuple[float, float]:
    """Return both axes' range. Wide intervals or a wild baseline may stretch it only so far."""
    values = np.concatenate([target.measured, target.predicted])
    least, most = values.min(), values.max()
    if log:
        return values[values > 0].min() / 2, most * 2
    span = max(most - least, 1e-6 * abs(most)) or 1
    others = [one for one in (*(target.interval or ()), target.baseline) if one is not None]
    values = np.concatenate([values, *others]).clip(least - span / 4, most + span / 4)
    return np.nanmin(values) - span / 25, np.nanmax(values) + span / 25
