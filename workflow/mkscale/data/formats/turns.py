"""How a header would turn the stored grid in space. mkscale applies none of this, but says so."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

_MOST_COSINE = 0.02  # Axes within about a degree of square count as square.


@dataclass(frozen=True)
class Turn:
    """It is empty for a grid that lies as it is stored."""

    moves: tuple[tuple[str, str], ...] = ()  # such as ("x", "-y"), for a stored x along -y
    slanted: bool = False

    @classmethod
    def of(cls, directions: ArrayLike) -> "Turn":
        """From a row for each of the stored x, y and z, with its direction in space."""
        rows = np.asarray(directions, float)[:3, :3]
        lengths = np.linalg.norm(rows, axis=1, keepdims=True)
        if not (np.isfinite(lengths).all() and lengths.all()):
            return cls()
        rows = rows / lengths
        moves = []
        for letter, row in zip("xyz", rows, strict=False):
            nearest = abs(row).argmax()
            along = ("-" if row[nearest] < 0 else "") + "xyz"[nearest]
            if along != letter:
                moves.append((letter, along))
        return cls(tuple(moves), bool((abs(np.triu(rows @ rows.T, 1)) > _MOST_COSINE).any()))

    @property
    def only_flips(self) -> bool:
        return not self.slanted and all(along == f"-{letter}" for letter, along in self.moves)

    def __str__(self) -> str:
        parts = [f"{letter} along {along}" for letter, along in self.moves]
        if self.slanted:
            parts.append("axes that are not at right angles")
        return ", ".join(parts) or "no turn"
