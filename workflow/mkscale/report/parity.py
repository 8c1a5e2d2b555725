"""The parity plot of `mkscale fit`."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import matplotlib
import numpy as np
from matplotlib.figure import Figure

from mkscale.report.style import RC_PARAMS, caption, look, save


@dataclass(frozen=True)
class Parity:
    """One target's values, for each sample that the model is tried on."""

    name: str
    measured: np.ndarray
    predicted: np.ndarray
    low: np.ndarray | None
    high: np.ndarray | None
    baseline: np.ndarray | None


def save_parity(
    path: Path, measured: np.ndarray, predicted: Mapping[str, np.ndarray], quantity: str, note: str
) -> None:
    """`predicted` has each model's values by its label, the main one first."""
    with matplotlib.rc_context(RC_PARAMS):
        figure = Figure((5, 5.4), layout="constrained")
        axes = figure.add_subplot()
        size = 22 if len(measured) < 300 else 8
        for index, (label, values) in enumerate(predicted.items()):
            style = look(index)
            style.update(alpha=0.45 if index else 0.9, zorder=3 - index)
            axes.scatter(measured, values, s=size, lw=0, label=label, **style)
        ends = measured.min(), measured.max()
        axes.plot(ends, ends, "--", color="0.5", zorder=0, label="ideal")
        axes.set(xlabel=f"True {quantity}", ylabel=f"Predicted {quantity}")
        axes.legend(loc="upper center", bbox_to_anchor=(0.5, -0.12))
        caption(figure, "Predicted against true, on held-out samples", [note])
        save(figure, path)
