"""A file, folder or pattern of files, as a list of samples."""

import itertools
import math
import warnings
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from mkscale.data.arrangement import Arrangement, spelled
from mkscale.data.listing import Listing
from mkscale.data.options import Grid
from mkscale.data.pieces import Piece
from mkscale.data.tiling import Tiling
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
    stride: Grid | None = None  # from one tile to the next, if that is not the tile
    scan_spacing: Spacing | None = None  # along all axes of the first structure, unlike a 2-D tile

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

    def tiling(self, arrangement: Arrangement) -> Tiling:
        return arrangement.tiling(self.tile, self.stride)

    @cached_property
    def samples(self) -> int:
        if self.kept is not None:
            return int(self.kept.sum())
        return sum(one.count * self.tiling(one).count for one in self.arrangements)

    @property
    def left_out(self) -> int:
        """How many samples are dropped though they do not touch the outside."""
        return 0 if self.kept is None else len(self.kept) - self.samples - self.touching

    @cached_property
    def pieces(self) -> list[Piece]:
        pieces = [
            piece for one in self.arrangements for piece in one.pieces(self.tile, self.stride)
        ]
        if self.kept is None:
            return pieces
        masks = np.split(self.kept, np.cumsum([piece.samples for piece in pieces[:-1]], dtype=int))
        return [
            replace(piece, kept=mask)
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
        corners = self.tiling(arrangement).corners().tolist()
        return ["@" + "_".join(map(str, corner)) for corner in corners] if self.tile else [""]

    @cached_property
    def origins(self) -> np.ndarray:
        """The number of the file, or of the entry of a stack, that each sample comes from."""
        tiles = [self.tiling(one).count for one in self.arrangements]
        tiles_in_each = np.repeat(tiles, [one.count for one in self.arrangements])
        return self._of_kept(np.repeat(np.arange(len(tiles_in_each)), tiles_in_each))

    @cached_property
    def corners(self) -> np.ndarray:
        """Each sample's first voxel, shaped (samples, axes). Beside volumes, an image has z = 0."""
        axes = max(len(one.grid) for one in self.arrangements)
        each = [np.tile(self.tiling(one).corners(), (one.count, 1)) for one in self.arrangements]
        padded = [np.pad(part, [(0, 0), (axes - part.shape[1], 0)]) for part in each]
        return self._of_kept(np.concatenate(padded))

    def _of_kept(self, rows: np.ndarray) -> np.ndarray:
        return rows if self.kept is None else rows[self.kept]

    @property
    def description(self) -> str:
        noun = "sample" if self.samples == 1 else "samples"
        text = f"{self.samples:,} {noun} of {'×'.join(map(str, self.grid))}"
        text += f" at a stride of {spelled(self.stride)}" if self.stride else ""
        stored = sum(one.count * math.prod(one.grid) for one in self.arrangements)
        notes = [f"{self.touching:,} more touch the outside"] if self.touching else []
        if self.left_out:
            notes.append(f"{self.left_out:,} more {'is' if self.left_out == 1 else 'are'} left out")
        covered = sum(one.count * self.tiling(one).covered for one in self.arrangements)
        if cut_off := 1 - covered / stored:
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
                f"are {_MOST_SAMPLES:,} samples and {_MOST_VOXELS:.1e} voxels in all. "
                + ("Use a larger `stride`, or a part." if self.stride else "Use a part.")
            )
