"""The phase of each grain, for structures that hold grain numbers."""

import math
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from mkscale.data.numbers import number_in
from mkscale.data.pairing import Finder
from mkscale.data.tables import NoSuchColumn, Table, folded, read_table
from mkscale.errors import InputError

Phase = float | str

_GRAIN_HEADER = r"(grain|feature|particle|material|label|)s?[ _-]?(id|no\.?|number|index|)s?"
# What spreadsheets, pandas, R and databases write for a missing value. Na is sodium.
_MISSING = re.compile(r"|#[A-Z]\S*|(?i:nan|n/a|null)|<?NA>?")
_FILE_HEADER = r"(file|scan|sample|structure|image)[ _-]?(name)?"


@dataclass(frozen=True)
class Grains:
    """Those of one structure, or of all."""

    numbers: np.ndarray  # sorted
    indices: np.ndarray  # of each one's phase

    @classmethod
    def of(cls, phase_of: Mapping[float, Phase], phases: Sequence[Phase]) -> "Grains":
        numbers = sorted(phase_of)
        indices = [phases.index(phase_of[number]) for number in numbers]
        return cls(np.array(numbers), np.array(indices, np.uint8))

    def look_up(self, stored: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each voxel's phase index, and whether its grain is listed."""
        places = np.searchsorted(self.numbers, stored).clip(max=len(self.numbers) - 1)
        return self.indices[places], self.numbers[places] == stored


def from_mapping(given: Mapping[Any, Any]) -> dict[float, Phase]:
    phase_of = {number_in(str(grain)): _phase(str(phase)) for grain, phase in given.items()}
    if not phase_of or any(map(math.isnan, phase_of)):
        raise InputError("`phases` must map each grain's number to its phase, as in {1: 0, 2: 1}.")
    for grain, phase in given.items():
        if phase is None or _MISSING.fullmatch(str(phase)):
            raise InputError(f"`phases` maps grain {grain} to {phase!r}. Give it a phase.")
    return phase_of


def from_table(path: Path, labels: Sequence[str]) -> dict[str, dict[float, Phase]]:
    """By the label of each structure, or under "" if the table holds for all of them."""
    table, phase = _table_with_phases(path)
    candidates = _columns(table, "grain") or _columns(table, _GRAIN_HEADER)
    if len(candidates) != 1:
        raise InputError(
            f"{path} has no column 'grain'. Give that name to the one with the files' numbers."
        )
    grain = candidates[0]
    file, find = next(iter(_columns(table, _FILE_HEADER)), None), Finder(labels)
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
    for label in [] if "" in found else labels:
        if label not in found:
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
    """A phase is a number or a name."""
    if math.isnan(number := number_in(text)):
        return folded(text).rstrip(".")
    return int(number) if number.is_integer() else number
