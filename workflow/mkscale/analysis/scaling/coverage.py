"""Which settings the measured cells say anything about, and which cells would add to that."""

import math

import numpy as np
import pandas as pd

from mkscale.analysis.scaling.terms import SIZES

_VARIED = 0.1  # in logarithms: 990 and 1,000 samples are one size
TOLERANCE = 0.01
# A count of chunks stands for whatever rounds to it, as when their size was fixed.
ROUNDINGS = np.linspace(-0.5, 0.5, 11)


def covers(measured: pd.DataFrame, cells: pd.DataFrame) -> np.ndarray:
    """False where a cell differs from the measured ones in a way that they never differed.

    That is more than a column with one value: if chunks were always twice the workers, nothing
    is known of three chunks for each.
    """
    roundings = ROUNDINGS[:, None, None] * np.equal(SIZES, "chunks")
    distances = abs(_beyond(measured, cells[SIZES].to_numpy(float) + roundings)).max(axis=-1)
    return np.asarray(distances.min(axis=0) <= TOLERANCE)


def _beyond(measured: pd.DataFrame, sizes: np.ndarray) -> np.ndarray:
    unvaried, least, most = unvaried_directions(measured)
    asked = np.log(sizes) @ unvaried
    return (asked - asked.clip(least, most)) @ unvaried.T


def unvaried_directions(measured: pd.DataFrame) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """As columns, among the sizes' logarithms; and the narrow range of the cells along each."""
    known = np.log(measured[SIZES].to_numpy(float))
    centred = known - known.mean(axis=0)
    directions = np.linalg.eigh(centred.T @ centred)[1]
    unvaried = directions[:, np.ptp(known @ directions, axis=0) < _VARIED]
    return unvaried, (known @ unvaried).min(axis=0), (known @ unvaried).max(axis=0)


def cells_to_run(measured: pd.DataFrame, wanted: dict[str, int]) -> list[dict[str, int]]:
    """A few small cells, after which the setting `wanted` is covered."""
    ordered = measured.sort_values(SIZES, ascending=[True, False, False])
    base = {name: int(ordered[name].iloc[0]) for name in SIZES}
    known, target = measured[SIZES], pd.DataFrame([base | wanted])
    for _ in SIZES:
        if not covers(known, target)[0]:
            name = SIZES[abs(_beyond(known, target.to_numpy(float))[0]).argmax()]
            steps = _steps(name, base[name], int(target[name].iloc[0]))
            added = pd.DataFrame([_workable(base | {name: step}, name) for step in steps])
            known = pd.concat([known, added])
    added = known.iloc[len(measured) :].drop_duplicates()
    return [dict(zip(SIZES, row, strict=True)) for row in added.to_numpy().tolist()]


def _steps(name: str, start: int, goal: int) -> list[int]:
    """Two values toward the goal. Samples go on in a line, so they need not reach it."""
    factor = max(2, goal / start, start / goal)
    factor = min(factor, 4) if name == "samples" else factor
    factor = factor if goal >= start else 1 / factor
    return sorted({max(1, round(start * step)) for step in (math.sqrt(factor), factor)} - {start})


def _workable(cell: dict[str, int], changed: str) -> dict[str, int]:
    chunks = max(cell["chunks"], cell["workers"]) if changed == "workers" else cell["chunks"]
    if changed == "samples":
        return cell | {"chunks": min(chunks, cell["samples"])}
    return cell | {"chunks": chunks, "samples": max(cell["samples"], chunks)}


def extrapolation(measured: pd.Series, asked: pd.Series) -> pd.Series:
    """How many times above the most, or below the least, that was measured; 1 between them."""
    return (asked / measured.max()).clip(lower=measured.min() / asked).clip(lower=1)
