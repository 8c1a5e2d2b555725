"""The principal components as pictures."""

from dataclasses import dataclass

import numpy as np
from matplotlib import colormaps
from matplotlib.colors import to_hex

from mkscale.report.fit_page.accuracy import percent
from mkscale.report.fit_page.content import FitContent
from mkscale.report.fit_page.pictures import Picture, central_slices

_COLOURS = colormaps["RdBu_r"]
_MOST_CORRELATIONS, _LEAST_REACH = 3, 12


@dataclass(frozen=True)
class Component:
    explained: str
    reach: str  # the largest shift shown along each axis
    correlations: list[tuple[str, list[Picture]]]


def pictured(content: FitContent) -> list[Component]:
    return [_component(content, index) for index in range(len(content.components))]


def colour_bar() -> str:
    """The stops of a CSS gradient."""
    return ", ".join(to_hex(_COLOURS(place)) for place in np.linspace(0, 1, 11))


def _component(content: FitContent, index: int) -> Component:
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
        slices = central_slices(grid, content.spacing, _COLOURS, (-limit, limit), subject)
        correlations.append((label, slices))
    reaches = [f"±{size // 2}" for size in weights.shape[1:]]
    reach = ", ".join(reaches) if len(set(reaches)) > 1 else reaches[0]
    return Component(percent(content.explained[index]), reach, correlations)


def _near_zero_shift(weights: np.ndarray) -> np.ndarray:
    """Crop the flat far field, in which a large window's pattern would be a speck."""
    contrast = np.max([abs(grid - np.median(grid)) for grid in weights], axis=0)
    centre = np.array(contrast.shape) // 2
    shifts = np.argwhere(contrast > contrast.max() / 3) - centre
    reach = max(_LEAST_REACH, 2 * abs(shifts).max(initial=0))
    return weights[:, *(slice(max(0, middle - reach), middle + reach + 1) for middle in centre)]
