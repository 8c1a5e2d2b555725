"""The held-out samples that the model predicts worst."""

import math
from dataclasses import dataclass

import numpy as np
from matplotlib import colormaps
from matplotlib.colors import ListedColormap, to_hex

from mkscale.report.fit_page.content import FitContent, TargetResult
from mkscale.report.fit_page.pictures import Picture, central_slices

_MOST_SHOWN, _MOST_SHADES = 6, 5


@dataclass(frozen=True)
class Miss:
    name: str
    target: str
    measured: str
    predicted: str
    interval: str
    is_inside: bool
    slices: list[Picture]


def misses(content: FitContent) -> list[Miss]:
    """The worst first. Each sample is judged by the target in which it stands out most."""
    errors = np.array([_relative_errors(target) for target in content.targets])
    worst = np.argsort(-errors.max(axis=0), kind="stable")[:_MOST_SHOWN].tolist()
    return [_miss(content, content.targets[errors[:, row].argmax()], row) for row in worst]


def phase_key(phases: list[str]) -> list[tuple[str, str]]:
    """Each phase's label and colour."""
    return list(zip(phases, _colours(len(phases)), strict=True))


def _relative_errors(target: TargetResult) -> np.ndarray:
    """As multiples of their mean, so that targets in different units can be compared."""
    return abs(target.predicted - target.measured) / (target.mae(target.predicted) or 1)


def _miss(content: FitContent, target: TargetResult, row: int) -> Miss:
    name, count = content.names[row], len(content.phases)
    colours, limits = ListedColormap(_colours(count)), (-0.5, count - 0.5)
    digits = _digits(target.measured[row], target.predicted[row])
    measured, predicted, low, high = (
        f"{values[row]:.{digits}g}".replace("inf", "∞")
        for values in (target.measured, target.predicted, target.low, target.high)
    )
    subject = f"The structure of {name}"
    slices = central_slices(content.structure(row), content.spacing, colours, limits, subject)
    is_inside = bool(target.inside[row])
    return Miss(name, target.name, measured, predicted, f"{low} to {high}", is_inside, slices)


def _digits(measured: float, predicted: float) -> int:
    """Four, or as many more as it takes to show the error."""
    error = abs(predicted - measured)
    if not 0 < error < abs(measured):
        return 4
    return min(10, max(4, 2 + math.ceil(math.log10(abs(measured) / error))))


def _colours(phases: int) -> list[str]:
    """Shades of one scale stay apart in grey print, but only a few of them."""
    if phases <= _MOST_SHADES:
        return [to_hex(colormaps["cividis"](place)) for place in np.linspace(0, 1, phases)]
    strong_then_pale = [*range(0, 20, 2), *range(1, 20, 2)]
    return [to_hex(colormaps["tab20"](strong_then_pale[index % 20])) for index in range(phases)]
