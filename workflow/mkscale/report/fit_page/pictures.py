"""Pictures that live inside the page."""

import base64
import io
import math
from dataclasses import dataclass
from itertools import combinations

import numpy as np
from matplotlib.colors import Colormap
from matplotlib.figure import Figure
from matplotlib.image import imsave

_DOTS_PER_INCH, _MOST_PIXELS, _MOST_STRETCH = 200, 320, 5


@dataclass(frozen=True)
class Picture:
    uri: str
    caption: str  # Users' text goes here and not into the image, as a browser has more fonts.
    alt: str
    aspect: float  # width over height


def of_figure(figure: Figure, caption: str, alt: str) -> Picture:
    figure.savefig(png := io.BytesIO(), format="png", dpi=_DOTS_PER_INCH)
    return Picture(_uri(png), caption, alt, figure.get_figwidth() / figure.get_figheight())


def central_slices(
    grid: np.ndarray,
    spacing: tuple[float, ...] | None,
    colours: Colormap,
    limits: tuple[float, float],
    subject: str,
) -> list[Picture]:
    """An image itself, or a volume's three planes through index size // 2."""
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
