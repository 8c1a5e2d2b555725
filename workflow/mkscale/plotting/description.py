"""The figure of one sample: its slices, fractions along each axis, sizes and correlation."""

import math
from collections.abc import Iterable
from functools import reduce
from pathlib import Path
from string import ascii_lowercase
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from scipy import fft

from mkscale.descriptors.description import Description, Sample
from mkscale.files import printable
from mkscale.plotting.style import RC_PARAMS, save

_WIDTH = 7.2  # inches, which is a journal's page
_MOST_PIXELS, _MOST_SHADES = 1500, 5


def save_description(
    path: Path, sample: Sample, found: Description, unit: str, meanings: list[str]
) -> None:
    """Draw a sample, whose phases are stored as their `meanings` say."""
    structure, dims = sample.structure, sample.structure.ndim
    unit = printable(unit)
    # They stay apart in grey, and stop short of a yellow that is too pale for lines.
    colours = list(matplotlib.colormaps["viridis"](np.linspace(0, 0.82, len(meanings))))
    if len(colours) > _MOST_SHADES:
        colours = [*matplotlib.color_sequences["tab20"], *matplotlib.color_sequences["tab20b"]]
        colours = colours[: len(meanings)]
    inside = structure < sample.phases
    masks = (structure == phase for phase in range(len(meanings)))
    distances, shares = radial_correlations(masks, inside, sample.spacing)
    with matplotlib.rc_context(RC_PARAMS):
        heights = [2.5 if dims == 3 else 4.2, 1.7, 2.4]  # in inches, above the legend
        size = _WIDTH, sum(heights) + 0.4 * math.ceil(len(meanings) / 4)
        figure = Figure(size, layout="constrained")
        rows = figure.add_gridspec(3, 1, height_ratios=heights)
        slices, profiles, (sizes, correlation) = (
            rows[row].subgridspec(1, count).subplots(squeeze=False, sharey=row == 1)[0]
            for row, count in enumerate([3 if dims == 3 else 1, dims, 2])
        )
        for letter, axes in zip(ascii_lowercase, figure.axes, strict=False):
            axes.set_title(f"({letter})", loc="left")
        for axis, axes in enumerate(slices):
            _draw_slice(axes, sample, axis, colours, unit)
        for phase, colour in enumerate(colours):
            own, fraction = structure == phase, found.row[f"fraction{phase}"]
            # Later lines are thinner, so that they do not hide an equal one.
            line: dict[str, Any] = {"color": colour, "linewidth": 1.9 - phase / len(colours) * 1.4}
            for axis, axes in enumerate(profiles):
                axes.plot(*_profile(own, inside, axis, sample.spacing[axis]), **line)
                axes.set_xlim(0, own.shape[axis] * sample.spacing[axis])
                axes.set_xlabel(f"{'zyx'[axis - dims]} ({unit})")
            if counts := found.sizes[phase]:
                below = 100 * np.cumsum([0, *counts.values()]) / sum(counts.values())
                sizes.step([0, *counts], below, where="post", **line)
            if 0 < fraction < 1:
                scaled = (shares[phase] / fraction - fraction) / (1 - fraction)
                correlation.plot(distances, scaled, **line)
        profiles[0].set(ylabel=f"{'Volume' if dims == 3 else 'Area'} fraction", ylim=(0, None))
        sizes.set(xlabel=f"Local thickness ({unit})", ylabel="Cumulative share (%)")
        correlation.set(xlabel=f"Distance ({unit})", ylabel="Two-point correlation, scaled")
        sizes.set(xlim=(0, None), ylim=(0, None))
        correlation.set_xlim(left=0)
        correlation.axhline(0, color="0.6", linewidth=0.6, zorder=0)
        patches = [
            Patch(color=colour, label=_legend_entry(found, phase, meaning))
            for phase, (colour, meaning) in enumerate(zip(colours, meanings, strict=True))
        ]
        figure.legend(handles=patches, loc="outside lower center", ncols=min(len(patches), 4))
        save(figure, path)


def _legend_entry(found: Description, phase: int, meaning: str) -> str:
    error = 100 * found.error_bars[phase].error
    share = f"{100 * found.row[f'fraction{phase}']:.2f}" + (f" ± {error:.2f}" if error > 0 else "")
    return f"Phase {phase}: {share} %\n{printable(meaning)}"


def _draw_slice(axes: Axes, sample: Sample, across: int, colours: list[Any], unit: str) -> None:
    """Draw an image, or a volume's middle slice across an axis."""
    plane, shown = sample.structure, list(range(sample.structure.ndim))
    if plane.ndim == 3:
        middle = plane.shape[across] // 2
        plane = plane.take(middle, shown.pop(across))
        place = f"{'zyx'[across]} = {middle * sample.spacing[across]:.4g} {unit}"
        axes.set_title(f"{axes.get_title('left')} {place}", loc="left")
    height, width = (sample.structure.shape[axis] * sample.spacing[axis] for axis in shown)
    step = math.ceil(max(plane.shape) / _MOST_PIXELS)
    axes.imshow(
        plane[::step, ::step],
        ListedColormap(colours).with_extremes(over="white"),  # for the outside
        clim=(-0.5, len(colours) - 0.5),
        extent=(0, width, height, 0),
        interpolation="none",
    )
    down, along = (f"{'zyx'[axis - sample.structure.ndim]} ({unit})" for axis in shown)
    axes.set(ylabel=down, xlabel=along)
    if min(height, width) < max(height, width) / 4:  # A short side has room for one number.
        (axes.yaxis if height < width else axes.xaxis).set_ticks([min(height, width)])


def _profile(
    own: np.ndarray, inside: np.ndarray, axis: int, step: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return the place and the phase's share of each slice that holds enough of the specimen."""
    others = tuple(set(range(own.ndim)) - {axis})
    sections = np.count_nonzero(inside, others)
    kept = np.flatnonzero(sections > sections.max() / 4)
    return (kept + 0.5) * step, np.count_nonzero(own, others)[kept] / sections[kept]


def radial_correlations(
    masks: Iterable[np.ndarray], inside: np.ndarray, spacing: tuple[float, ...]
) -> tuple[np.ndarray, list[np.ndarray]]:
    """Return distances, and for each mask the share of the pairs at each that both lie in it.

    Pairs are up to a quarter of the sample apart along each axis.
    """
    most = np.floor_divide(inside.shape, 4)
    box = [fft.next_fast_len(int(size), real=True) for size in np.add(inside.shape, most)]
    shifts = [np.arange(-count, count + 1) for count in most]
    squares = ((step * one) ** 2 for step, one in zip(spacing, shifts, strict=True))
    distances = np.sqrt(reduce(np.add.outer, squares)).ravel()
    rings = np.ceil(distances / max(spacing)).astype(int)

    def pairs(mask: np.ndarray) -> np.ndarray:
        power = np.square(abs(fft.rfftn(mask.astype(np.float32), box, workers=-1)))
        return fft.irfftn(power, box, workers=-1)[np.ix_(*shifts)].ravel().round()

    every = pairs(inside)
    totals, lengths = np.bincount(rings, every), np.bincount(rings, every * distances)
    kept = np.flatnonzero(totals[: int(max(most * spacing) / max(spacing)) + 1] > 0)
    shares = [np.bincount(rings, pairs(mask))[kept] / totals[kept] for mask in masks]
    return lengths[kept] / totals[kept], shares
