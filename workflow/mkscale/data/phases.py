"""From the values that a file stores to phase indices 0, 1, …"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from mkscale.data.sources import SourceArray
from mkscale.errors import InputError

_MOST_PHASES = 16


@dataclass(frozen=True)
class PhaseMap:
    source: str
    values: list[float]  # the stored value of each phase
    threshold: float | None

    @classmethod
    def of(
        cls, array: SourceArray, threshold: float | None, phases: Sequence[float] | None
    ) -> "PhaseMap":
        if threshold is not None:
            return cls(array.name, [0, 1], threshold)
        return cls(array.name, _distinct_values(array) if phases is None else list(phases), None)

    def indices(self, batch: np.ndarray) -> np.ndarray:
        _refuse_non_finite(self.source, batch)
        if self.threshold is not None:
            return (batch > self.threshold).astype(np.uint8)
        indices = np.zeros(batch.shape, np.uint8)
        known = np.zeros(batch.shape, bool)
        for index, value in enumerate(self.values):
            mask = batch == value
            indices += mask * np.uint8(index)
            known |= mask
        if not known.all():
            raise InputError(
                f"{self.source} holds the value {batch[~known][0]}, which is not in phases "
                f"{self.values}. Add it to phases, or set threshold instead."
            )
        return indices


def _distinct_values(array: SourceArray) -> list[float]:
    found = np.empty(0, array.dtype)
    for batch in array.batches():
        _refuse_non_finite(array.name, batch)
        found = np.union1d(found, np.unique(batch))
        if len(found) > _MOST_PHASES:
            raise InputError(
                f"{array.name} holds at least {len(found)} distinct values, from {found[0]} to "
                f"{found[-1]}: grey levels rather than phases. Set threshold to split them in "
                "two, or list the values in phases."
            )
    return [int(value) if float(value).is_integer() else float(value) for value in found]


def _refuse_non_finite(source: str, batch: np.ndarray) -> None:
    if batch.dtype.kind == "f" and not np.isfinite(batch).all():
        found = "NaN" if np.isnan(batch).any() else "an infinite value"
        raise InputError(
            f"{source} holds {found}, which is no phase and which threshold cannot place. "
            "Replace those voxels."
        )
