"""The local stress or flux of each sample, in a file of its own."""

import hashlib
import json
import re
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from mkscale.data.own_outputs import FIELD_MARK, field_token
from mkscale.files import replacing
from mkscale.labelling.problem import Problem
from mkscale.labelling.vti_files import VtiWriter

_LONGEST_NAME = 180  # in bytes, which leaves room for the name of a partial file


@dataclass(frozen=True)
class FieldFile:
    path: Path
    token: str  # It tells a file of this sample and these settings from any other.
    origin: tuple[float, ...]  # along z, y and x
    spacing: tuple[float, ...]

    @contextmanager
    def writing(
        self, problem: Problem, structure: np.ndarray
    ) -> Iterator[Callable[[int, np.ndarray], None]]:
        """Yield a watcher's `field`. The file appears only if the block ends well."""
        names = [problem.field_name(case) for case in problem.cases]
        arrays = {"phase": ("u1", 1)} | dict.fromkeys(names, ("<f4", problem.field_components))
        note = f"{FIELD_MARK} {self.token}"
        with replacing(self.path) as partial, partial.open("wb") as file:
            writer = VtiWriter(file, structure.shape, self.origin, self.spacing, arrays, note)
            writer.write("phase", [structure])

            def write(index: int, field: np.ndarray) -> None:
                writer.write(names[index], problem.field_for_vtk(field, structure))

            yield write


def field_file(
    folder: Path, name: str, spacing: tuple[float, ...], made_from: object, *, is_tile: bool
) -> FieldFile:
    """A tile lies at its place in the scan, so that ParaView shows several side by side."""
    sizes = (min(spacing), *spacing)[-3:]
    corner = [0, 0, 0, *(map(int, name.rpartition("@")[2].split("_")) if is_tile else [])][-3:]
    origin = tuple(index * size for index, size in zip(corner, sizes, strict=True))
    token = _digest([made_from, origin, sizes])
    return FieldFile(folder.absolute() / f"{_safe(name)}.vti", token, origin, sizes)


def are_current(files: list[FieldFile]) -> np.ndarray:
    """Whether each file is already written."""
    tokens = [field_token(file.path) for file in files]
    current = np.array([token == file.token for file, token in zip(files, tokens, strict=True)])
    if stale := sum(map(bool, tokens)) - current.sum():
        warnings.warn(
            f"{files[0].path.parent} holds {stale:,} fields of other settings or data, which "
            "are replaced as their samples are solved.",
            stacklevel=2,
        )
    return current


def _safe(name: str) -> str:
    """A name that has to change gets a digest, so that no two samples share a file."""
    plain = re.sub(r"^[.-]|[^\w.@+ -]", "_", name).encode()[:_LONGEST_NAME].decode(errors="ignore")
    return name if plain == name else f"{plain}~{_digest(name)[:8]}"


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:24]
