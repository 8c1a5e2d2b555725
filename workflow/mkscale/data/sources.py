"""A file, folder or pattern of files, as a list of samples."""

import itertools
import math
import warnings
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from mkscale.data.arrangement import Arrangement, Piece, spelled
from mkscale.data.listing import Listing
from mkscale.data.options import Grid
from mkscale.errors import InputError
from mkscale.spacing import Spacing

_MOST_SAMPLE_VOXELS = 512**3
_MOST_SAMPLES = 2_000_000
_MOST_VOXELS = 2**40


@dataclass(frozen=True)
class Source:
    name: str
    listing: Listing
    arrangements: list[Arrangement]  # one for each file, or each folder of slices
    tile: Grid | None
    spacing: Spacing | None
    kept: np.ndarray | None = None  # for each sample, if some are dropped
    touching: int = 0  # how many of the dropped ones touch the outside

    def only(self, mask: np.ndarray) -> "Source":
        """With just those of its present samples that `mask` marks."""
        kept = np.ones(self.samples, bool) if self.kept is None else self.kept.copy()
        kept[np.flatnonzero(kept)] = mask
        return replace(self, kept=kept)

    @property
    def grid(self) -> Grid:
        return self.tile or self.arrangements[0].grid

    @property
    def inverted(self) -> bool:
        return all(array.inverted for array in self.listing.arrays.values())

    @cached_property
    def paths(self) -> list[Path]:
        """All that is read, with the data that a header or a link leads to."""
        parts = (part for array in self.listing.arrays.values() for part in array.parts)
        return list(dict.fromkeys([*self.listing.files.values(), *parts]))

    @cached_property
    def samples(self) -> int:
        if self.kept is not None:
            return int(self.kept.sum())
        return sum(one.count * math.prod(one.tiling(self.tile)[1]) for one in self.arrangements)

    @cached_property
    def pieces(self) -> list[Piece]:
        pieces = [piece for one in self.arrangements for piece in one.pieces(self.tile)]
        if self.kept is None:
            return pieces
        masks = np.split(self.kept, np.cumsum([piece.samples for piece in pieces[:-1]], dtype=int))
        return [
            replace(piece, samples=int(mask.sum()), kept=mask)
            for piece, mask in zip(pieces, masks, strict=True)
            if mask.any()
        ]

    @cached_property
    def names(self) -> list[str]:
        if self.kept is None:
            return self.all_names
        return list(itertools.compress(self.all_names, self.kept))

    @cached_property
    def all_names(self) -> list[str]:
        """A file's name or an index in a stack, and after @ the corner of a tile."""
        return [
            f"{index if one.stacked else one.label}{ending}"
            for one in self.arrangements
            for index, ending in itertools.product(range(one.count), self._endings(one))
        ]

    def _endings(self, arrangement: Arrangement) -> list[str]:
        corners = arrangement.corners(self.tile).tolist()
        return ["@" + "_".join(map(str, corner)) for corner in corners] if self.tile else [""]

    @cached_property
    def origins(self) -> np.ndarray:
        """The number of the file, or of the entry of a stack, that each sample comes from."""
        tiles = [math.prod(one.tiling(self.tile)[1]) for one in self.arrangements]
        tiles_in_each = np.repeat(tiles, [one.count for one in self.arrangements])
        return self._of_kept(np.repeat(np.arange(len(tiles_in_each)), tiles_in_each))

    @cached_property
    def corners(self) -> np.ndarray:
        """Each sample's first voxel, shaped (samples, axes). Beside volumes, an image has z = 0."""
        axes = max(len(one.grid) for one in self.arrangements)
        each = [np.tile(one.corners(self.tile), (one.count, 1)) for one in self.arrangements]
        padded = [np.pad(part, [(0, 0), (axes - part.shape[1], 0)]) for part in each]
        return self._of_kept(np.concatenate(padded))

    def _of_kept(self, rows: np.ndarray) -> np.ndarray:
        return rows if self.kept is None else rows[self.kept]

    @property
    def description(self) -> str:
        noun = "sample" if self.samples == 1 else "samples"
        text = f"{self.samples:,} {noun} of {'×'.join(map(str, self.grid))}"
        whole = self.samples if self.kept is None else len(self.kept)
        stored = sum(one.count * math.prod(one.grid) for one in self.arrangements)
        notes = [f"{self.touching:,} more touch the outside"] if self.touching else []
        if others := whole - self.samples - self.touching:
            notes.append(f"{others:,} more {'is' if others == 1 else 'are'} left out")
        if cut_off := 1 - whole * math.prod(self.grid) / stored:
            notes.append(f"the tiles leave out {cut_off:.1%} of the voxels")
        return f"{text} ({'; '.join(notes)})" if notes else text

    def warn_if_inverted(self) -> None:
        if self.inverted:
            warnings.warn(
                f"{self.name} is shown with 0 as white. Its stored values are used, so its phases "
                "are the reverse of those in files that look the same with 0 as black.",
                stacklevel=2,
            )

    def require_several(self) -> None:
        if self.samples == 1:
            raise InputError(
                f"{self.name} is one structure with the grid {spelled(self.grid)}. Cut it into "
                "samples with `tile`, or if it holds several, set `shape` to one sample's grid."
            )

    def require_limits(self) -> None:
        voxels = math.prod(self.grid)
        if voxels > _MOST_SAMPLE_VOXELS:
            raise InputError(
                f"A sample of {self.name} has the grid {spelled(self.grid)}, but the limit is "
                f"{_MOST_SAMPLE_VOXELS:,} voxels (512³). Cut it into smaller samples with `tile`."
            )
        self.require_total_limits()

    def require_total_limits(self) -> None:
        voxels = math.prod(self.grid)
        if self.samples > _MOST_SAMPLES or self.samples * voxels > _MOST_VOXELS:
            raise InputError(
                f"{self.name} has {self.samples:,} samples of {voxels:,} voxels, but the limits "
                f"are {_MOST_SAMPLES:,} samples and {_MOST_VOXELS:.1e} voxels in all. Use a part."
            )
