"""From the values that a file stores to phase indices 0, 1, …"""

import reprlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from mkscale.data.grains import Grains, Phase, from_mapping, from_table
from mkscale.data.options import Reading
from mkscale.data.outside import is_outside
from mkscale.data.pieces import Piece
from mkscale.data.sources import Source
from mkscale.errors import InputError
from mkscale.progress import with_progress

_MOST_FOUND = 16
_MOST_LISTED = 256


class NotPhases(InputError):
    """The stored values are grey levels or grain numbers, and the user must say which."""


@dataclass(frozen=True)
class PhaseMap:
    values: list[Any]  # the stored value of each phase, or what a table of grains calls it
    threshold: float | None = None
    remedy: str = "Add it to `phases`, or set `threshold` instead."
    grains: Mapping[str, Grains] = field(default_factory=dict)  # by structure, or "" for all

    @classmethod
    def of(cls, source: Source, reading: Reading, known: Sequence[Phase] = ()) -> "PhaseMap":
        """A table of grains keeps to the order of the `known` phases, if there are any."""
        if reading.threshold is not None:
            return cls([0, 1], reading.threshold)
        refuse_lossy(source)
        if reading.grain_table:
            labels = [one.label for one in source.arrangements]
            return cls._of_grains(from_table(reading.grain_table, labels), known)
        if isinstance(reading.phases, Mapping):
            return cls._of_grains({"": from_mapping(reading.phases)}, known)
        if reading.phases is None:
            return cls(_distinct_values(source, reading.outside))
        if reading.outside in (listed := _checked(reading.phases)):
            raise InputError(f"`phases` lists {reading.outside:g}, which `outside` marks. Drop it.")
        return cls(listed)

    @classmethod
    def _of_grains(
        cls, tables: Mapping[str, Mapping[float, Phase]], known: Sequence[Phase]
    ) -> "PhaseMap":
        named = {phase for table in tables.values() for phase in table.values()}
        values = list(known) or sorted(named, key=lambda phase: (isinstance(phase, str), phase))
        for phase in named - set(values):
            raise InputError(f"`phases` names the phase {phase!r}, but the model has {values}.")
        if len(values) > _MOST_LISTED:
            raise InputError(f"`phases` names {len(values)} phases. The limit is {_MOST_LISTED}.")
        return cls(values, grains={name: Grains.of(one, values) for name, one in tables.items()})

    @property
    def description(self) -> str:
        if self.threshold is not None:
            return f"phase 1 above {self.threshold:g}"
        listed = f"phases {', '.join(map(str, self.values))}"
        return f"{listed}, by grain" if self.grains else listed

    def indices(self, piece: Piece, outside: float | None = None) -> np.ndarray:
        """Given a value for `outside`, they are a flat array of the other voxels."""
        indices, known = self.look_up(stored := _finite(piece, outside), piece.label)
        if known.all():
            return indices
        start = f"{piece.array.name} holds the value {_plain(stored[~known][0])}"
        if self.grains:
            raise InputError(
                f"{start}, a grain that has no phase in `phases`. Add it, or set `outside` to it."
            )
        raise InputError(f"{start}, which is not among the phases {self.values}. {self.remedy}")

    def look_up(self, stored: np.ndarray, label: str) -> tuple[np.ndarray, Any]:
        """Each voxel's phase index, and whether it has one."""
        if self.threshold is not None:
            return (stored > self.threshold).view(np.uint8), np.True_
        if self.grains:
            return self.grains["" if "" in self.grains else label].look_up(stored)
        indices, known = np.zeros(stored.shape, np.uint8), np.zeros(stored.shape, bool)
        for index, value in enumerate(self.values):
            mask = stored == value
            np.maximum(indices, mask * np.uint8(index), out=indices)
            known |= mask
        return indices, known


def refuse_lossy(source: Source) -> None:
    for array in source.listing.arrays.values():
        if array.is_lossy:
            raise NotPhases(
                f"{array.name} is a JPEG, which blurs phases into grey levels. Set `threshold`."
            )


def volume_fractions(x: np.ndarray, phases: int) -> np.ndarray:
    counts = [[np.count_nonzero(sample == phase) for phase in range(phases)] for sample in x]
    return np.array(counts) / x[0].size


def _checked(phases: Any) -> list[float]:
    listed = np.asarray(phases)
    numbers = listed.ndim == 1 and listed.dtype.kind in "buif" and np.isfinite(listed).all()
    if not (numbers and 0 < len(set(listed)) == len(listed) <= _MOST_LISTED):
        raise InputError(
            f"`phases` must list up to {_MOST_LISTED} different numbers, or name a table of "
            f"grains, not {reprlib.repr(phases)}."
        )
    return [_plain(value) for value in listed]


def _distinct_values(source: Source, outside: float | None) -> list[float]:
    found: set[float] = set()
    for piece in with_progress(source.pieces, "Finding the phases"):
        stored = _finite(piece, outside)
        if sum(np.count_nonzero(stored == value) for value in found) == stored.size:
            continue  # much quicker than sorting
        distinct = np.unique(stored)
        found |= set(map(_plain, distinct[: _MOST_FOUND + 1]))
        if len(found) > _MOST_FOUND:
            raise NotPhases(
                f"{source.name} holds at least {max(len(found), len(distinct))} distinct values, "
                f"from {min(found)} to {max(*found, _plain(distinct[-1]))}: "
                + _likely_kind(piece.read())
            )
    return sorted(found)


def _likely_kind(stored: np.ndarray) -> str:
    mapping = "map the grains to phases: give `phases` a table with the columns grain and phase"
    if _look_like_grains(stored):
        return f"grain numbers, it seems. If so, {mapping}. For grey levels, set `threshold`."
    return (
        "grey levels rather than phases. Set `threshold` to split them in two, or list the values "
        f"in `phases`. If they are grain numbers, {mapping}."
    )


def _look_like_grains(stored: np.ndarray) -> bool:
    """Tell whether most values are whole numbers that fill patches.

    Each value has one vote, since a smoothed edge has many values but few pixels.
    """
    values, codes, counts = np.unique(stored, return_inverse=True, return_counts=True)
    here = codes[..., 1:, 1:]
    in_patch = (here == codes[..., :-1, 1:]) & (here == codes[..., 1:, :-1])
    fills_patches = np.bincount(here[in_patch], minlength=len(values)) >= counts / 4
    return bool(np.mean(fills_patches & (values == values.round())) > 0.5)


def _plain(value: np.generic) -> float:
    """0.1 is one value, whether a file holds it in float32 or in float64."""
    return int(value.item()) if float(value.item()).is_integer() else float(str(value))


def _finite(piece: Piece, outside: float | None) -> np.ndarray:
    stored = piece.read()
    if outside is not None:
        stored = stored[~is_outside(stored, outside)]
    if stored.dtype.kind == "f" and not np.isfinite(stored).all():
        found = "NaN" if np.isnan(stored).any() else "an infinite value"
        raise InputError(
            f"{piece.array.name} holds {found}, which is no phase and which `threshold` cannot "
            "place. Replace those voxels, or if NaN is not specimen, set `outside` to nan."
        )
    return stored
