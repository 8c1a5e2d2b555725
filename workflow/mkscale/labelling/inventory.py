"""What one reading of a source tells of its samples, before any is solved."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np

from mkscale.data.phases import PhaseMap
from mkscale.data.sources import Source
from mkscale.errors import InputError
from mkscale.labelling.problem import fractions_of
from mkscale.progress import with_progress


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
