"""The table of labels, and the hidden file beside it from which a run resumes.

That file holds each result with a digest of its sample, and the settings. The table is only ever
written from it, so a spreadsheet's rounding or sorting cannot get into the results.
"""

import hashlib
import json
import math
import warnings
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd

from mkscale.csv_files import write_table
from mkscale.errors import InputError
from mkscale.files import check_format, format_header, replacing
from mkscale.io.outputs import Kind, checksum, progress_file
from mkscale.io.pairing import printable
from mkscale.io.phases import PhaseMap
from mkscale.io.source import Source
from mkscale.io.tiling import Arrangement, spelled
from mkscale.physics.properties import components
from mkscale.physics.solver import Solver, fractions_of
from mkscale.progress import with_progress

# What one reading of a source tells of its samples, before any is solved.


@dataclass(frozen=True)
class Inventory:
    source: Source
    phases: PhaseMap
    digests: list[str]  # of each sample's voxels, by which a saved label finds its sample
    fractions: np.ndarray  # shaped (samples, phases)

    @classmethod
    def of(cls, source: Source, phases: PhaseMap) -> Self:
        """A damaged file or an unknown value shows here, and not after hours of solving."""
        digests: list[str] = []
        fractions = []
        for piece in with_progress(source.pieces, "Reading the samples"):
            structures = phases.indices(piece).reshape(-1, *source.grid)
            digests += map(_digest, structures)
            fractions.append(fractions_of(structures, len(phases.values)))
        return cls(source, phases, digests, np.concatenate(fractions))

    def read(self, wanted: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
        """The row and the structure of each sample that `wanted` marks, a piece at a time."""
        start = 0
        for piece in self.source.pieces:
            if (chosen := np.flatnonzero(wanted[start : start + piece.samples])).size:
                structures = self.phases.indices(piece).reshape(-1, *self.source.grid)
                for index in chosen.tolist():
                    structure = structures[index].copy()  # A view would keep the whole piece.
                    if _digest(structure) != self.digests[start + index]:
                        raise InputError(f"{piece.array.name} changed during the work. Run again.")
                    yield start + index, structure
            start += piece.samples


def _digest(structure: np.ndarray) -> str:
    digest = hashlib.sha256(repr(structure.shape).encode())
    digest.update(np.ascontiguousarray(structure).data)
    return digest.hexdigest()[:24]


_ARRAYS = ("digests", "results", "allowed")


class _Labels(Kind):
    def checksums(self, path: Path) -> list[str]:
        return _read_progress(progress_file(path))[0].get("tables", [])


LABELS = _Labels("table of labels")


class _Edited(Exception):
    """The table on disk is not to be replaced."""


class LabelTable:
    """A table that starts from what an earlier run saved. `force` lets it drop other labels."""

    def __init__(
        self, path: Path, solver: Solver, inventory: Inventory, force: bool = False
    ) -> None:
        self.path, self.solver, self.inventory = path, solver, inventory
        self.names = inventory.source.names
        self.results = np.full((len(self.names), *solver.result_shape), np.nan)
        # The `max_iter` with which each sample was tried, or 0.
        self._allowed = np.zeros(len(self.names), np.int64)
        # The checksums of the table as it was found, and as this run last wrote it.
        self._found = checksum(path) if path.exists() else None
        self._written = [own for own in LABELS.checksums(path) if own and own == self._found]
        self._resume(force)

    @property
    def settings(self) -> dict[str, Any]:
        """All that shapes a result but the sample itself, by the name of its option."""
        solver, steps = self.solver, self.solver.steps
        return {
            "property": solver.record.name,
            **solver.constants,
            "axis": [case - 1 for case in solver.cases if case <= solver.dims],
            "spacing": [round(step, 9) for step in steps or [1] * solver.dims],
            "tol": solver.tol,
        }

    @property
    def converged(self) -> np.ndarray:
        return _are_solved(self.results)

    @property
    def tried(self) -> np.ndarray:
        return self._allowed > 0

    @property
    def pending(self) -> np.ndarray:
        """With no more iterations than before, a sample would only fail again."""
        return ~self.converged & (self._allowed < self.solver.max_iter)

    def record(self, row: int, result: np.ndarray | None) -> None:
        """None stands for a sample that did not converge."""
        if result is not None:
            self.results[row] = result
        self._allowed[row] = min(self.solver.max_iter, 2**62)

    def quantities(self) -> pd.DataFrame:
        """A row for each sample, which is empty unless it has converged."""
        rows = np.flatnonzero(self.converged)
        columns = self.solver.columns(self.results[rows], self.inventory.fractions[rows])
        return pd.DataFrame(columns, index=rows).reindex(range(len(self.names)))

    @property
    def was_edited(self) -> bool:
        """Whether something else has written to the table since this run began."""
        return self.path.exists() and checksum(self.path) not in [self._found, *self._written]

    def save(self) -> None:
        """Save the results, and the table unless that would undo an edit."""
        if self.was_edited and checksum(self.path) in LABELS.checksums(self.path):
            raise InputError(
                f"Another mkscale label took over {self.path} while this one was suspended. "
                "Name another output."
            )
        table = self.quantities() + 0.0  # This turns -0.0 into 0.0.
        table.insert(0, "sample", list(map(printable, self.names)))
        for phase, fractions in enumerate(self.inventory.fractions.T):
            table[f"fraction{phase}"] = fractions
        table["converged"] = pd.Series(self.converged, dtype="boolean").where(self.tried)
        with suppress(_Edited), replacing(self.path) as partial:
            write_table(table, partial)
            # A kill may come between the two files, so the old table stays known as ours too.
            self._written = [checksum(partial), *self._written[:1]]
            self._save_progress()
            if self.was_edited:
                raise _Edited

    def _save_progress(self) -> None:
        header = {**format_header("labels"), "settings": self.settings, "tables": self._written}
        with replacing(progress_file(self.path)) as partial, partial.open("wb") as file:
            np.savez(
                file,
                header=np.frombuffer(json.dumps(header).encode(), np.uint8),
                digests=np.array(self.inventory.digests, "S"),
                results=self.results,
                allowed=self._allowed,
            )

    def _resume(self, force: bool) -> None:
        header, saved = _read_progress(progress_file(self.path))
        if not force:
            LABELS.require_replaceable(self.path)
            if self._written:
                self._require_same_work(header, saved)
        if header.get("settings") == self.settings:
            # Of samples that are alike, the one that got furthest comes last, and so counts.
            order = np.lexsort([saved["allowed"], _are_solved(saved["results"])])
            earlier = dict(zip(saved["digests"][order].astype(str), order, strict=True))
            for row, digest in enumerate(self.inventory.digests):
                if (found := earlier.get(digest)) is not None:
                    self.results[row] = saved["results"][found]
                    self._allowed[row] = saved["allowed"][found]
            if header["format_version"] == 1:  # Only the tensor's own entries met `tol`.
                rows = np.flatnonzero(self.converged)
                rough = rows[self.solver.need_finer_tol(self.results[rows])]
                self.results[rough], self._allowed[rough] = np.nan, 0

    def _require_same_work(self, header: dict[str, Any], saved: dict[str, np.ndarray]) -> None:
        remedy = "Name another output, or give `force` to overwrite it."
        solved = set(saved["digests"][_are_solved(saved["results"])].astype(str))
        if not solved:
            return
        for name, value in self.settings.items():
            if (old := header["settings"].get(name)) != value:
                raise InputError(
                    f"{self.path} holds labels for `{name}` {_spelled(old)}, "
                    f"not {_spelled(value)}. {remedy}"
                )
        if lost := solved - set(self.inventory.digests):
            if self.inventory.source.left_out:
                remedy += " To add to it, choose `samples` and `region` that include its own."
            raise InputError(
                f"{self.path} holds labels of other data: {len(lost):,} of its samples are not in "
                f"{self.inventory.source.name} as it is read now. {remedy}"
            )


def _are_solved(results: np.ndarray) -> np.ndarray:
    return ~np.isnan(results).reshape(len(results), -1).any(axis=1)


def _read_progress(path: Path) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    try:
        with path.open("rb") as file, np.load(file) as archive:
            header = json.loads(archive["header"].tobytes())
            check_format(header, "labels", path)
            return header, {name: archive[name] for name in _ARRAYS}
    except FileNotFoundError:
        return {}, {}
    except InputError:
        raise
    except (ValueError, KeyError, EOFError, TypeError, zipfile.BadZipFile):
        warnings.warn(f"{path} is damaged, so no earlier run can be resumed.", stacklevel=2)
        return {}, {}


def _spelled(value: Any) -> str:
    if isinstance(value, list):
        return ",".join(map(_spelled, value))
    return f"{value:.12g}" if isinstance(value, float) else str(value)


# Which of a source's samples to label, if not all.


Region = Sequence[slice]  # a range of voxels along each axis of a scan


def within_region(source: Source, region: Region) -> Source:
    """The tiles that lie wholly inside it, in each structure."""
    for arrangement in source.arrangements:
        _require_in_scan(region, arrangement)
    starts = np.array([part.start or 0 for part in region])
    stops = np.array([part.stop or np.inf for part in region])
    tile = source.tiling(source.arrangements[0]).tile
    inside = ((source.corners >= starts) & (source.corners + tile <= stops)).all(axis=1)
    if not inside.any():
        place = (
            f"{_region_text(region)} and the specimen" if source.touching else _region_text(region)
        )
        raise InputError(
            f"No tile of {spelled(source.grid)} lies wholly inside `region` {place}. "
            f"Tiles begin at multiples of {spelled(tile)}, so widen it or use a smaller `tile`."
        )
    return source.only(inside)


def _require_in_scan(region: Region, scan: Arrangement) -> None:
    about = f"{scan.array.name}, whose grid is {spelled(scan.grid)}"
    if len(region) != len(scan.grid):
        raise InputError(
            f"`region` {_region_text(region)} needs one range for each axis of {about}. "
            "Write : for all of an axis."
        )
    for axis, (part, size) in enumerate(zip(region, scan.grid, strict=True)):
        if (part.start or 0) >= size or (part.stop or 0) > size:
            raise InputError(
                f"`region` {_region_text(region)} goes past the end of {about}. "
                f"Along axis {axis}, keep within 0:{size}."
            )


def _region_text(region: Region) -> str:
    ends = (["" if end is None else str(end) for end in (part.start, part.stop)] for part in region)
    return ",".join(map(":".join, ends))


def some_of(source: Source, count: int) -> Source:
    """The first of a fixed shuffle, so that a larger choice includes a smaller one."""
    if count > source.samples:
        raise InputError(
            f"`samples` is {count:,}, but {source.name} gives only {source.description}. "
            "Lower it, or leave it out to label them all."
        )
    # A digest of its place shuffles a sample alike on any machine, and whichever others there are.
    places = np.column_stack([source.origins, source.corners]).astype("<i8")
    order = np.argsort([hashlib.sha256(place.tobytes()).hexdigest()[:16] for place in places])
    return source.only(np.isin(np.arange(source.samples), order[:count]))


# How a property's mean and spread change with the size of the tiles.


_COLUMNS = ["tile", "size", "quantity", "samples", "left_out", "mean", "std", "spread"]


def tile_name(tile: Sequence[int]) -> str:
    return "x".join(map(str, tile))


def summarize(tables: Sequence[LabelTable]) -> pd.DataFrame:
    """A row for each size and quantity. A value that is missing or infinite is left out."""
    rows = []
    for table in tables:
        grid, solver = table.inventory.source.grid, table.solver
        size = round(math.prod(grid) ** (1 / len(grid)), 6)
        columns = table.quantities().filter(list(components(solver.record.name, solver.dims)))
        for name, column in columns.items():
            values = column[np.isfinite(column)]
            mean, std = values.mean(), values.std()
            counts = len(values), len(column) - len(values)
            spread = std / abs(mean) if mean else math.nan
            rows.append((tile_name(grid), size, name, *counts, mean, std, spread))
    return pd.DataFrame(rows, columns=_COLUMNS)
