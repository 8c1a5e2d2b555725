"""The table of labels, and the hidden file beside it from which a run resumes.

That file holds each result with a digest of its sample, and the settings. The table is only ever
written from it, so a spreadsheet's rounding or sorting cannot get into the results.
`Outputs` names, checks and locks all the files of one labelling.
"""

import hashlib
import json
import os
import warnings
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from mkscale.compute.arrays import volume_fractions
from mkscale.csv_files import write_table
from mkscale.errors import InputError
from mkscale.files import check_format, format_header, overlaps, printable, replacing, unless_in_use
from mkscale.io.options import Grid
from mkscale.io.outputs import (
    FIGURE,
    TILE_SIZES,
    OutputKind,
    check_outputs,
    checksum,
    progress_file,
    require_csv,
)
from mkscale.io.phases import PhaseMap
from mkscale.io.source import Source
from mkscale.physics.element import POROUS_CONTRAST, are_strong
from mkscale.physics.properties import PROPERTIES
from mkscale.physics.solver import Solver
from mkscale.progress import with_progress

_ARRAYS = ("digests", "results", "allowed")


class _Labels(OutputKind):
    def checksums(self, path: Path) -> list[str]:
        return _read_progress(progress_file(path))[0].get("tables", [])


LABELS = _Labels("table of labels")


class _Edited(Exception):
    """An edit of the table on disk, which must not be replaced."""


class LabelTable:
    """A table that starts from what an earlier run saved. `force` lets it drop other labels."""

    def __init__(
        self, path: Path, solver: Solver, source: Source, phases: PhaseMap, force: bool = False
    ) -> None:
        self.path, self.solver, self.source, self.names = path, solver, source, source.names
        self._phases = phases
        self.digests, self.fractions = self._survey()
        self.results = np.full((len(self.names), *solver.result_shape), np.nan)
        # The `max_iter` with which each sample was tried, or 0.
        self._allowed = np.zeros(len(self.names), np.int64)
        # The checksums of the table as it was found, and as this run last wrote it.
        self._found = checksum(path) if path.exists() else None
        self._written = [own for own in LABELS.checksums(path) if own and own == self._found]
        self._resume(force)

    def _survey(self) -> tuple[list[str], np.ndarray]:
        """Return each sample's digest, by which a saved label finds it, and its volume fractions.

        A damaged file or an unknown value shows here, and not after hours of solving.
        """
        source, phases, digests, each = self.source, self._phases, list[str](), []
        for piece in with_progress(source.pieces, "Reading the samples"):
            structures = source.indices(piece, phases)
            digests += map(_digest, structures)
            each.append(volume_fractions(structures, len(phases.values)))
        fractions = np.concatenate(each)
        part = f"what is chosen of {source.name}" if source.left_out else source.name
        if complaint := phases.complaint_if_empty(fractions, part):
            warnings.warn(complaint, stacklevel=1)
        return digests, fractions

    def read(self, wanted: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
        """Yield the row and the structure of each sample that `wanted` marks."""
        start = 0
        for piece in self.source.pieces:
            if (chosen := np.flatnonzero(wanted[start : start + piece.samples])).size:
                structures = self.source.indices(piece, self._phases)
                for index in chosen.tolist():
                    structure = structures[index].copy()  # A view would keep the whole piece.
                    if _digest(structure) != self.digests[start + index]:
                        raise InputError(f"{piece.array.name} changed during the work. Run again.")
                    yield start + index, structure
            start += piece.samples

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
            "boundary": solver.boundary,
        }

    @property
    def converged(self) -> np.ndarray:
        return _are_solved(self.results)

    @property
    def tried(self) -> np.ndarray:
        return self._allowed > 0

    @property
    def pending(self) -> np.ndarray:
        """The rows to solve. With no more iterations than before, a sample would fail again."""
        return ~self.converged & (self._allowed < self.solver.max_iter)

    def record(self, row: int, result: np.ndarray | None) -> None:
        """Keep a sample's result, which is None if it did not converge."""
        if result is not None:
            self.results[row] = result
        self._allowed[row] = min(self.solver.max_iter, 2**62)

    def quantities(self) -> pd.DataFrame:
        """Return a row for each sample, which is empty unless it has converged."""
        rows = np.flatnonzero(self.converged)
        columns = self.solver.columns(self.results[rows], self.fractions[rows])
        return pd.DataFrame(columns, index=rows).reindex(range(len(self.names)))

    def fraction_columns(self) -> dict[str, np.ndarray]:
        return {f"fraction{phase}": column for phase, column in enumerate(self.fractions.T)}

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
        table = table.assign(**self.fraction_columns(), boundary=self.solver.boundary)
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
                digests=np.array(self.digests, "S"),
                results=self.results,
                allowed=self._allowed,
            )

    def _resume(self, force: bool) -> None:
        header, saved = _read_progress(progress_file(self.path))
        if header.get("format_version", 3) < 3:
            _upgrade(header["settings"])
        if not force:
            LABELS.require_replaceable(self.path)
            if self._written:
                self._require_same_work(header, saved)
        if header.get("settings") == self.settings:
            # Of samples that are alike, the one that got furthest comes last, and so counts.
            order = np.lexsort([saved["allowed"], _are_solved(saved["results"])])
            earlier = dict(zip(saved["digests"][order].astype(str), order, strict=True))
            for row, digest in enumerate(self.digests):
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
        if "element" in header["settings"]:
            raise InputError(
                f"{self.path} is from an earlier mkscale, whose values with voids or a contrast "
                f"over {POROUS_CONTRAST} were less exact, so new ones would not match. {remedy}"
            )
        for name, value in self.settings.items():
            if (old := header["settings"].get(name)) != value:
                if name == "boundary":
                    remedy += f" To resume it as it is, give `boundary` {old}."
                raise InputError(
                    f"{self.path} holds labels for `{name}` {_spelled(old)}, "
                    f"not {_spelled(value)}. {remedy}"
                )
        if lost := solved - set(self.digests):
            if self.source.left_out:
                remedy += " To add to it, choose `samples` and `region` that include its own."
            raise InputError(
                f"{self.path} holds labels of other data: {len(lost):,} of its samples are not in "
                f"{self.source.name} as it is read now. {remedy}"
            )


class Outputs:
    """The files of a labelling. Of several tile sizes, each has its own table and fields."""

    def __init__(
        self, output: Path, tiles: Sequence[Grid], fields: Path | None, plot: Path | None
    ) -> None:
        self._output, self._fields, self._sizes = output, fields, tiles if len(tiles) > 1 else []
        require_csv(output)
        if plot and not self._sizes:
            raise InputError("`plot` draws the property against size. Give `tile` several times.")
        self.plot = (plot or output.with_suffix(".png")) if self._sizes else None
        self._tables = list(map(self.table, self._sizes)) or [output]
        # These are no part of the source, even in its folder. Our pictures carry a mark.
        self.paths = [output, *self._tables, *filter(None, [fields])]

    def table(self, grid: Grid) -> Path:
        stem = f"{self._output.stem}-{tile_name(grid)}"
        return self._output.with_stem(stem) if self._sizes else self._output

    def fields(self, grid: Grid) -> Path | None:
        return self._fields / tile_name(grid) if self._fields and self._sizes else self._fields

    def check(self, inputs: Sequence[Path], force: bool) -> None:
        """Refuse what cannot be written, or would overwrite an input or a file of the user's."""
        files: list[tuple[Path | None, OutputKind]] = [(table, LABELS) for table in self._tables]
        if self._sizes:
            files += [(self._output, TILE_SIZES), (self.plot, FIGURE)]
        check_outputs(files, inputs, force=force)
        if not (fields := self._fields):
            return
        for path in filter(None, [*inputs, *dict(files)]):
            if overlaps(fields, path) and fields.resolve() not in path.resolve().parents:
                raise InputError(f"`fields` {fields} would overwrite {path}. Name another folder.")
        folder = next(path for path in [fields, *fields.absolute().parents] if path.exists())
        if not (folder.is_dir() and os.access(folder, os.W_OK)):
            raise InputError(f"`fields` cannot be written in {folder}. Name another folder.")

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Keep other commands out of the tables."""
        with ExitStack() as locks:
            for table in self._tables:
                if not locks.enter_context(unless_in_use(table.with_name(f".{table.name}.lock"))):
                    raise InputError(
                        f"{table} is in use by another mkscale label. Wait for it, or name "
                        "another output."
                    )
            yield


def tile_name(tile: Grid) -> str:
    return "x".join(map(str, tile))


def _digest(structure: np.ndarray) -> str:
    digest = hashlib.sha256(repr(structure.shape).encode())
    digest.update(np.ascontiguousarray(structure).data)
    return digest.hexdigest()[:24]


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


def _upgrade(settings: dict[str, Any]) -> None:
    """Say how the results of format versions 1 and 2 were solved."""
    record = PROPERTIES[settings["property"]]
    settings["boundary"] = "periodic" if record.can_be_periodic else "faces"
    if record.can_be_periodic and not are_strong(settings[record.names[0]]).all():
        settings["element"] = "Willot's"


def _spelled(value: Any) -> str:
    if isinstance(value, list):
        return ",".join(map(_spelled, value))
    return f"{value:.12g}" if isinstance(value, float) else str(value)
