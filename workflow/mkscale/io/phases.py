"""The map from the values that a file stores, or from its grain numbers, to phase indices."""

import math
import re
import reprlib
import warnings
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from mkscale.errors import InputError
from mkscale.io.formats import format_of
from mkscale.io.options import OTSU
from mkscale.io.pairing import SampleFinder
from mkscale.io.tables import NoSuchColumn, Table, folded, number_in, read_table
from mkscale.io.tiling import Piece
from mkscale.options import as_list
from mkscale.progress import with_progress

if TYPE_CHECKING:
    from mkscale.io.source import Source

Phase = float | str

_GRAIN_HEADER = r"(grain|feature|particle|material|label|)s?[ _-]?(id|no\.?|number|index|)s?"
# What spreadsheets, pandas, R and databases write for a missing value. Na is sodium.
_MISSING = re.compile(r"|#[A-Z]\S*|(?i:nan|n/a|null)|<?NA>?")
_FILE_HEADER = r"(file|scan|sample|structure|image)[ _-]?(name)?"
_MOST_FOUND = 16
_MOST_LISTED = 256
_GREY_LEVELS = 2**16  # in the histogram for Otsu's threshold
_LEAST_BY_OTSU = 1e-3  # of the voxels, on either side


class NotPhases(InputError):
    """Stored values that are grey levels or grain numbers, and the user must say which."""


@dataclass(frozen=True)
class PhaseMap:
    """The phase index of each stored value: by a list of values, thresholds, or grains."""

    values: list[Any]  # the stored value of each phase, or what a table of grains calls it
    thresholds: Sequence[float] = ()
    remedy: str = "Add it to `phases`, or set `threshold` instead."
    # The sorted grain numbers and their phase indices, by each scan's label or by "" for all.
    grains: Mapping[str, tuple[np.ndarray, np.ndarray]] = field(default_factory=dict)

    @classmethod
    def of(cls, source: "Source", *, known: Sequence[Phase] = ()) -> "PhaseMap":
        """Find a source's phases. Grains keep to the order of any `known` ones."""
        options = source.options
        if options.threshold is not None:
            given = _by_otsu(source) if options.threshold == OTSU else options.threshold
            return cls(list(range(options.threshold_phases)), as_list(given))
        refuse_lossy(source)
        if options.grain_table:
            labels = [scan.label for scan in source.scans]
            return cls._of_grains(_grains_in_table(options.grain_table, labels), known)
        if isinstance(options.phases, Mapping):
            return cls._of_grains({"": _grains_in_mapping(options.phases)}, known)
        if options.phases is None:
            return cls(_distinct_values(source))
        if options.outside in (listed := _checked(options.phases)):
            raise InputError(f"`phases` lists {options.outside:g}, which `outside` marks. Drop it.")
        return cls(listed)

    @classmethod
    def _of_grains(
        cls, tables: Mapping[str, Mapping[float, Phase]], known: Sequence[Phase]
    ) -> "PhaseMap":
        named = {phase for table in tables.values() for phase in table.values()}
        values = list(known) or sorted(named, key=lambda phase: (isinstance(phase, str), phase))
        if new := list(named - set(values)):
            raise InputError(f"`phases` names the phase {new[0]!r}, but the model has {values}.")
        if len(values) > _MOST_LISTED:
            raise InputError(f"`phases` names {len(values)} phases. The limit is {_MOST_LISTED}.")
        grains = {}
        for label, phase_of in tables.items():
            numbers = sorted(phase_of)
            indices = [values.index(phase_of[number]) for number in numbers]
            grains[label] = np.array(numbers), np.array(indices, np.uint8)
        return cls(values, grains=grains)

    @property
    def threshold(self) -> float | list[float] | None:
        """The option `threshold` that splits other files at the same values."""
        return self.thresholds[0] if len(self.thresholds) == 1 else list(self.thresholds) or None

    @property
    def description(self) -> str:
        if self.thresholds:
            return ", ".join(
                f"phase {n} above {low:.12g}" for n, low in enumerate(self.thresholds, 1)
            )
        listed = f"phases {', '.join(map(str, self.values))}"
        return f"{listed}, by grain" if self.grains else listed

    @property
    def meanings(self) -> list[str]:
        """What the files hold for each phase, in words."""
        if not (cuts := [f"{value:.12g}" for value in self.thresholds]):
            return [f"{'grains of' if self.grains else 'value'} {value}" for value in self.values]
        between = [f"values above {low} up to {high}" for low, high in pairwise(cuts)]
        return [f"values up to {cuts[0]}", *between, f"values above {cuts[-1]}"]

    def complaint_if_empty(self, fractions: np.ndarray, name: str) -> str | None:
        """Return a complaint if the thresholds leave a phase out of all samples."""
        if not self.thresholds or (held := fractions.any(axis=0)).all():
            return None
        return f"There are no {self.meanings[held.argmin()]} in {name}. Change `threshold`."

    def indices(self, piece: Piece, outside: float | None = None) -> np.ndarray:
        """Read a piece as phase indices. With `outside`, return the other voxels, flattened."""
        indices, known = self.look_up(stored := _finite(piece, outside), piece.scan.label)
        if known.all():
            return indices
        start = f"{piece.array.name} holds the value {_plain(stored[~known][0])}"
        if self.grains:
            raise InputError(
                f"{start}, a grain that has no phase in `phases`. Add it, or set `outside` to it."
            )
        raise InputError(f"{start}, which is not among the phases {self.values}. {self.remedy}")

    def look_up(self, stored: np.ndarray, label: str) -> tuple[np.ndarray, Any]:
        """Return each voxel's phase index, and whether it has one."""
        if self.thresholds:
            first, *rest = ((stored > value).view(np.uint8) for value in self.thresholds)
            return sum(rest, first), np.True_
        if self.grains:
            numbers, indices = self.grains["" if "" in self.grains else label]
            places = np.searchsorted(numbers, stored).clip(max=len(numbers) - 1)
            return indices[places], numbers[places] == stored
        indices, known = np.zeros(stored.shape, np.uint8), np.zeros(stored.shape, bool)
        for index, value in enumerate(self.values):
            mask = stored == value
            np.maximum(indices, mask * np.uint8(index), out=indices)
            known |= mask
        return indices, known


def refuse_lossy(source: "Source") -> None:
    for array in source.arrays.values():
        if (kind := format_of(array.path)).lossy:
            raise NotPhases(
                f"{array.name} is a {kind.name}, which blurs phases into grey levels. "
                "Set `threshold`."
            )


def is_outside(stored: np.ndarray, outside: float) -> np.ndarray:
    return np.isnan(stored) if math.isnan(outside) else stored == outside


def _checked(phases: Any) -> list[float]:
    listed = np.asarray(phases)
    numbers = listed.ndim == 1 and listed.dtype.kind in "buif" and np.isfinite(listed).all()
    if not (numbers and 0 < len(set(listed)) == len(listed) <= _MOST_LISTED):
        raise InputError(
            f"`phases` must list up to {_MOST_LISTED} different numbers, or name a table of "
            f"grains, not {reprlib.repr(phases)}."
        )
    return [_plain(value) for value in listed]


def _distinct_values(source: "Source") -> list[float]:
    found: set[float] = set()
    for piece in with_progress(source.pieces, "Finding the phases"):
        stored = _finite(piece, source.options.outside)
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


def _by_otsu(source: "Source") -> float:
    """Return Otsu's threshold of all the specimen, whichever tiles or samples are used."""
    from skimage.filters import threshold_otsu

    pieces = [piece for scan in source.scans for piece in scan.in_slices().pieces()]

    def grey_levels(step: str) -> Iterator[np.ndarray]:
        for piece in with_progress(pieces, step):
            if (stored := _finite(piece, source.options.outside)).size:
                yield stored.view(np.uint8) if stored.dtype == bool else stored

    ends = np.array([(one.min(), one.max()) for one in grey_levels("Finding the range")], float)
    if len(np.unique(ends)) < 2:
        raise InputError(f"{source.name} holds only one value, which no `threshold` can split.")
    low, high = ends.min(), ends.max()
    levels = np.linspace(low, high, _GREY_LEVELS)
    if high - low < _GREY_LEVELS and all(one.array.dtype.kind != "f" for one in source.scans):
        levels = np.arange(low, high + 1)
    span = low - (half := (levels[1] - low) / 2), high + half
    counts = sum(np.histogram(one, len(levels), span)[0] for one in grey_levels("Counting"))
    last, held = threshold_otsu(hist=(counts, levels)), levels[np.flatnonzero(counts)]
    # The middle of a gap suits other scans best. Digits that are finer than the levels say nothing.
    middle = (held[held <= last][-1] + held[held > last][0]) / 2
    value = round(float(middle), 1 - math.floor(math.log10(half)))
    if doubt := _why_no_two_phases(levels, np.asarray(counts), value):
        remedy = "Look at it with mkscale info, and perhaps give `threshold` a value."
        warnings.warn(f"Otsu's threshold, {value:.12g}, {doubt}. {remedy}", stacklevel=1)
    return value


def _why_no_two_phases(levels: np.ndarray, counts: np.ndarray, threshold: float) -> str | None:
    """Return how Otsu's method has failed, as it does on a rare phase or on stray values."""
    sides = levels < threshold, levels > threshold
    if (share := min(counts[side].sum() for side in sides) / counts.sum()) < _LEAST_BY_OTSU:
        return f"splits off only {100 * share:.1g} % of the voxels, which may be stray values"
    low, high = (np.average(levels[side], weights=counts[side]) for side in sides)
    # These are the histogram's heights, in windows that hold equally many levels.
    places = np.searchsorted(levels, [threshold, low, high])
    reach = (places[2] - places[1]) // 8
    middle, *others = (counts[max(0, at - reach) : at + reach + 1].sum() for at in places)
    if reach and middle > 1.15 * np.mean(others):
        return "lies on the histogram's peak, and not between two"
    return None


def _likely_kind(stored: np.ndarray) -> str:
    mapping = "map the grains to phases: give `phases` a table with the columns grain and phase"
    if _look_like_grains(stored):
        return f"grain numbers, it seems. If so, {mapping}. For grey levels, set `threshold`."
    return (
        "grey levels rather than phases. Set `threshold` to a value or to otsu, or list the values "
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
    """Return a Python number, so that 0.1 is one value in float32 and in float64."""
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


def _grains_in_mapping(given: Mapping[Any, Any]) -> dict[float, Phase]:
    phase_of = {number_in(str(grain)): _phase(str(phase)) for grain, phase in given.items()}
    if not phase_of or any(map(math.isnan, phase_of)):
        raise InputError("`phases` must map each grain's number to its phase, as in {1: 0, 2: 1}.")
    for grain, phase in given.items():
        if phase is None or _MISSING.fullmatch(str(phase)):
            raise InputError(f"`phases` maps grain {grain} to {phase!r}. Give it a phase.")
    return phase_of


def _grains_in_table(path: Path, labels: Sequence[str]) -> dict[str, dict[float, Phase]]:
    """Return the phase of each grain, by each scan's label, or by "" if it holds for all."""
    table, phase = _table_with_phases(path)
    candidates = _columns(table, "grain") or _columns(table, _GRAIN_HEADER)
    if len(candidates) != 1:
        raise InputError(
            f"{path} has no column 'grain'. Give that name to the one with the files' numbers."
        )
    grain = candidates[0]
    file, find = next(iter(_columns(table, _FILE_HEADER)), None), SampleFinder(labels)
    found: dict[str, dict[float, Phase]] = defaultdict(dict)
    for row in table.rows:
        if math.isnan(number := number_in(row[grain])) or _MISSING.fullmatch(row[phase]):
            raise InputError(f"{path}, {row.place} needs a grain's number and its phase.")
        owners = [""] if file is None else [labels[index] for index in find(row[file])]
        if len(owners) > 1:
            raise InputError(f"{path}, {row.place} fits several files. Give the whole name.")
        for owner in owners:
            if found[owner].setdefault(number, _phase(row[phase])) != _phase(row[phase]):
                raise InputError(
                    f"{path}, {row.place} gives grain {row[grain]} a second phase. If the grains "
                    "are of several structures, add a column 'file'."
                )
    for label in labels:
        if label not in found and "" not in found:
            raise InputError(f"{path} lists no grain of {label}. Add its rows.")
    return found


def _table_with_phases(path: Path) -> tuple[Table, int]:
    for header in ("phase", "phases"):
        with suppress(NoSuchColumn):
            table = read_table(path, header)
            return table, table.header.index(header)
    raise InputError(f"{path} has no column 'phase'. `phases` needs the columns grain and phase.")


def _columns(table: Table, form: str) -> list[int]:
    return [at for at, header in enumerate(table.header) if header and re.fullmatch(form, header)]


def _phase(text: str) -> Phase:
    """Return a phase's number, or else its name."""
    if math.isnan(number := number_in(text)):
        return folded(text).rstrip(".")
    return int(number) if number.is_integer() else number
