"""A few columns of every sample's features, which one thread holds, and a PCA that starts there.

In most structures nearly all the variance lies in the longest waves. The leading vectors of those
columns alone are off by about 1e-3. One pass shows what the other columns add to these vectors,
and with that correction the sketch gives them to about 1e-5.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from mkscale.compute.arrays import Array
from mkscale.compute.base import Device
from mkscale.model.blocks import Summary, merged
from mkscale.model.features import Features, Vectors
from mkscale.model.krylov import Ritz, Wanted, leading_vectors, random_start

_LEAST_COLUMNS, _CHEAP_COLUMNS = 256, 1024
_MOST_BYTES = 2**26
_SHARE_OF_LIMIT = 0.01  # Joining the sketch holds it up to five times.
# With more of the detail's variance outside the sketch, a random start is as good.
_MOST_LEFT_OUT = 0.1
_GUESS_TOLERANCE, _BETTER_TOLERANCE = 30, 0.5  # times the wanted one
_MOST_STEPS = 40


@dataclass(frozen=True)
class Overview:
    """What the client knows of the features. It is all NumPy."""

    mean: Vectors
    centred_levels: np.ndarray
    sizes: np.ndarray  # the length of each sample's detail, before centring
    fractions: np.ndarray  # of the phases in the correlations
    phases: int
    total_squares: float  # of the centred matrix
    left_out: float  # how much of that lies outside the sketch
    is_sketched_well: bool
    rounding_noise: float  # A smaller singular value cannot be told from the features' rounding.

    def hides_nothing(self, wanted: Wanted, ritz: Ritz) -> bool:
        """Whether the columns outside the sketch are too weak to hold a larger component."""
        return bool(self.left_out < wanted.gaps(ritz.values)[-1])


@dataclass(frozen=True)
class Sketch:
    """Its arrays are on the device, centred, and in the order of the samples."""

    overview: Overview
    device: Device
    levels: Array
    columns: Array
    order: Array | None  # It sorts the groups' rows, if there are several groups.

    def __sizeof__(self) -> int:
        return 4 * self.columns.shape[0] * self.columns.shape[1]

    def gram_product(self, vectors: Array) -> Array:
        device, columns = self.device, self.columns
        with device.timed("matmul"):
            product = columns @ (columns.T @ device.cast(vectors, np.float32))
            return product + self.levels @ (self.levels.T @ vectors)

    def assembled(self, vectors: Array, parts: Sequence[Array]) -> Array:
        """A Aᵀ `vectors`, from the groups' parts of a pass."""
        xp = self.device.xp
        product = _sorted(xp.concat(parts), self.order, self.device)
        return product - xp.mean(product, axis=0) + self.levels @ (self.levels.T @ vectors)


def width_for(features: Features, samples: int, memory_limit: int | None) -> int:
    room = min(_MOST_BYTES, _SHARE_OF_LIMIT * (memory_limit or np.inf)) // (4 * samples)
    wanted = max(features.long_waves, min(_CHEAP_COLUMNS, features.width // 8), _LEAST_COLUMNS)
    return int(max(1, min(wanted, features.width, room)))


def join(summaries: Sequence[Summary], rows: Sequence[np.ndarray], device: Device) -> Sketch:
    """`rows` has the numbers of each summary's samples."""
    with device.working(), device.timed("reduce"):
        xp, whole = device.xp, merged(summaries, device)
        order = device.upload(np.argsort(np.concatenate(rows))) if len(rows) > 1 else None
        levels, columns, squares, fractions = (_sorted(part, order, device) for part in whole[:4])
        columns = columns - xp.mean(columns, axis=0)
        sketched = float(xp.sum(device.squares(columns), dtype=xp.float64))
        levels, squares, fractions, total = map(
            device.download, (levels, squares, fractions, whole.total)
        )
        mean = Vectors(levels.mean(axis=0), total / len(levels))
        detail, centred = whole.all_squares - total @ mean.detail, levels - mean.levels
        overview = Overview(
            mean=mean,
            centred_levels=centred,
            sizes=np.sqrt(squares),
            fractions=fractions,
            phases=1 + whole.highest_phase,
            total_squares=float(detail + np.sum(centred**2)),
            left_out=float(max(detail - sketched, 0) + 1e-6 * detail),  # with room for rounding
            is_sketched_well=bool(detail - sketched <= _MOST_LEFT_OUT * detail),
            rounding_noise=float(1e-6 * whole.all_squares**0.5 + 1e-12 * np.linalg.norm(levels)),
        )
        return Sketch(overview, device, device.upload(centred), columns, order)


def describe(sketch: Sketch) -> Overview:
    return sketch.overview


def guess(sketch: Sketch, wanted: Wanted, seed: int) -> Ritz:
    """The leading vectors of the sketch alone."""
    rough = wanted._replace(tol=_GUESS_TOLERANCE * wanted.tol)
    start = random_start(sketch.overview.centred_levels, wanted, np.random.RandomState(seed))
    with sketch.device.working():
        return leading_vectors(sketch.gram_product, sketch.device.upload(start), rough, _MOST_STEPS)


def judge(sketch: Sketch, wanted: Wanted, ritz: Ritz) -> bool:
    return sketch.overview.hides_nothing(wanted, ritz)


def trim(ritz: Ritz) -> Array:
    """Only the wanted vectors go to the other workers."""
    return ritz.wanted


def correct(sketch: Sketch, wanted: Wanted, first: Ritz, parts: Sequence[Array]) -> Ritz:
    """Those of a sketch that agrees with the whole matrix on the `first` vectors."""
    with sketch.device.working():
        xp, known = sketch.device.xp, first.wanted
        missing = sketch.assembled(known, parts) - sketch.gram_product(known)
        # The correction is symmetric, so each of its two terms has half of what they share.
        half = missing - known @ (known.T @ missing) / 2
        left, right = xp.concat([known, half], axis=1), xp.concat([half, known], axis=1)

        def multiply(vectors: Array) -> Array:
            return sketch.gram_product(vectors) + left @ (right.T @ vectors)

        start = xp.concat([first.vectors, missing], axis=1)
        closer = wanted._replace(tol=_BETTER_TOLERANCE * wanted.tol)
        return leading_vectors(multiply, start, closer, _MOST_STEPS)


def finish(
    sketch: Sketch,
    vectors: Array,
    parts: Sequence[Array],
    detail: Array | None,
    ritz: Ritz | None,
    to_host: bool,
) -> tuple[Ritz | None, Vectors | None, Array]:
    """What ends a round: `ritz`, and `vectors`ᵀ A if there is a `detail`, and A Aᵀ `vectors`."""
    device = sketch.device
    send = device.download if to_host else device.upload
    with device.working():
        ritz = ritz and replace(ritz, vectors=send(ritz.vectors))
        combined = (
            None if detail is None else Vectors(*map(send, (vectors.T @ sketch.levels, detail)))
        )
        return ritz, combined, send(sketch.assembled(vectors, parts))


def _sorted(rows: Array, order: Array | None, device: Device) -> Array:
    return rows if order is None else device.xp.take(rows, order, axis=0)
