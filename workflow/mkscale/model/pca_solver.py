"""The exact PCA of a centred feature matrix A, which is seen only through thin products.

In most structures nearly all the variance lies in the longest waves. So one thread holds a
*sketch* of those columns, whose leading vectors are off by about 1e-3. One pass shows what the
other columns add to these vectors, and with that correction the sketch gives them to about 1e-5.
A last pass checks them. Where that is not enough, block Krylov iteration runs on all of A Aᵀ.

`FeatureMatrix` lists the steps in their order, and its placement says where each runs. The steps
of one thread for all samples are here, and those of each thread for its own are in `blocks`.
Tasks are named after the steps. Nothing here needs scikit-learn.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from mkscale.compute.arrays import Array, placed_like, to_host
from mkscale.compute.backend import Device, namespace_of
from mkscale.compute.host import Host
from mkscale.compute.placement import Placement, least_worker_memory, place
from mkscale.model import blocks
from mkscale.model.blocks import Summary, merged
from mkscale.model.features import Features, Projection, Vectors, count_long_waves, features_for
from mkscale.model.spec import MOST_SKETCH_BYTES
from mkscale.model.two_point import Statistics

# A smaller relative gap counts as this one, or equal eigenvalues would never converge.
_SMALLEST_GAP = 0.02
# What float64 resolves of the largest eigenvalue.
_RESOLUTION = 1e-13

_LEAST_COLUMNS, _CHEAP_COLUMNS = 256, 1024
_SHARE_OF_LIMIT = 0.01  # Joining the sketch holds it up to five times.
# With more of the detail's variance outside the sketch, a random start is as good.
_MOST_LEFT_OUT = 0.1
_GUESS_TOLERANCE, _BETTER_TOLERANCE = 30, 0.5  # times the wanted one
_MOST_STEPS = 40
# With more components the sketch often fails, so it pays to ask in a round of its own.
_FEW_COMPONENTS = 3


def decompose(
    matrix: FeatureMatrix | RowSubset,
    count: int,
    tol: float,
    max_passes: int,
    rng: np.random.RandomState,
) -> Decomposition:
    """Return the leading singular values and vectors, checked by a pass of their own.

    It tries the sketch, then iterates with float32 products, and then with float64 ones.
    """
    wanted, home, passes = Wanted(count, tol, matrix.rounding_noise), matrix.home, 0
    with home.working():
        start = None
        if isinstance(matrix, FeatureMatrix) and (
            found := matrix.from_sketch(wanted, rng.randint(2**31))
        ):
            ritz, combined, product = found
            is_complete = matrix.overview.hides_nothing(wanted, ritz)
            result = _checked(ritz, combined, product, wanted, home, passes := 2, is_complete)
            if result.is_sound or passes + 2 > max_passes:
                return result
            # From vectors this good, the iteration would stop before a hidden component had grown.
            start = ritz.vectors if is_complete else None
        if start is None:
            start = home.upload(random_start(matrix.centred_levels, wanted, rng))
        for dtype in (np.float32, np.float64):
            multiply = partial(matrix.gram_product, dtype=dtype)
            ritz = leading_vectors(multiply, start, wanted, max_passes - passes - 1)
            passes += ritz.steps + 1
            combined, product = matrix.both_products(ritz.wanted, dtype)
            result = _checked(ritz, combined, product, wanted, home, passes)
            if result.is_sound or passes + 2 > max_passes:
                break
            start = ritz.vectors
        return result


@dataclass(frozen=True)
class Decomposition:
    """The leading singular values and vectors of a feature matrix, with its rows' scores."""

    singular_values: np.ndarray
    components: Vectors  # on the matrix's `home`
    scores: np.ndarray
    rank: int  # how many of the singular values stand above rounding
    converged: bool
    passes: int

    @property
    def is_sound(self) -> bool:
        return self.converged and self.rank == len(self.singular_values)


def _checked(
    ritz: Ritz,
    combined: Vectors,
    product: Array,
    wanted: Wanted,
    device: Device,
    passes: int,
    is_complete: bool = True,
) -> Decomposition:
    """Derive the components, scores and true residuals from both products of the vectors."""
    levels, detail = combined.levels, device.cast(combined.detail, np.float64)
    squares, rotation = np.linalg.eigh(device.download(levels @ levels.T + detail @ detail.T))
    values, rotation = np.sqrt(squares[::-1].clip(0)), rotation[:, ::-1]
    rank = int(np.sum(values > wanted.noise + _RESOLUTION**0.5 * values[0]))
    unit = device.upload(rotation[:, :rank] / values[:rank])
    vectors = ritz.wanted
    outside = device.download(product - vectors @ (vectors.T @ product))
    allowed = 2 * wanted.allowed_residuals(ritz.values)  # with room for fresh rounding
    return Decomposition(
        singular_values=values,
        components=Vectors(unit.T @ levels, unit.T @ detail),
        scores=device.download(product @ unit),
        rank=rank,
        converged=is_complete and bool((np.linalg.norm(outside, axis=0) <= allowed).all()),
        passes=passes,
    )


def signed_components(matrix: FeatureMatrix, result: Decomposition) -> Components:
    """Turn a decomposition into real-space components, and the projection onto them."""
    features, device, mean = matrix.features, matrix.home, matrix.overview.mean
    with device.working():
        xp, pairs = device.xp, zip(result.components, mean, strict=True)
        # The mean goes along as a last row.
        rows = Vectors(*(xp.concat([own, device.upload(more[None])]) for own, more in pairs))
        real = features.to_statistics(*rows, device)
        largest = xp.argmax(xp.abs(real[:-1, :]), axis=1, keepdims=True)
        signs = xp.sign(xp.take_along_axis(real[:-1, :], largest, axis=1))
        real[:-1, :] *= signs
        levels, detail = (signs * part for part in result.components)
        real, signs, levels, detail = map(
            device.download, (real, signs, levels, device.cast(detail, np.float32))
        )
    projection = Projection(
        features, Vectors(mean.levels, mean.detail.astype(np.float32)), Vectors(levels, detail)
    )
    return Components(real[:-1], real[-1], result.scores * signs.T, projection)


class Components(NamedTuple):
    """A decomposition in the form that `TwoPointPCA` keeps."""

    vectors: np.ndarray  # in real space, signed as scikit-learn signs them
    mean: np.ndarray
    scores: np.ndarray
    projection: Projection


class FeatureMatrix:
    """The centred features of a training set, with a row for each sample.

    Making one computes them. The vectors that it takes and gives are on the device `home`.
    """

    def __init__(
        self,
        x: Array,
        statistics: Statistics,
        device: Device,
        memory_limit: int | None = None,
        placing: Callable[..., Placement] = place,
    ) -> None:
        self.features, self.shape, self._device = features_for(statistics), x.shape, device
        columns = _sketch_width(self.features, x.shape[0], memory_limit or least_worker_memory(x))
        self._on = on = placing(x, blocks.featurize, self.features, columns, device, memory_limit)
        self.home = Host() if on.is_remote else device  # A cluster's client may have no GPU.

        whole = on.call(join, on.each(blocks.summarize, device), on.rows, device)
        self._sketch, overview = on.submit(whole, on.call(describe, whole))
        self.overview: Overview = on.gather(overview)
        self.centred_levels = self.overview.centred_levels
        self.rounding_noise = self.overview.rounding_noise

    def from_sketch(self, wanted: Wanted, seed: int) -> tuple[Ritz, Vectors, Array] | None:
        """Return the leading vectors and `both_products` of them, in two passes and one round.

        The result is None where the sketch is plainly not enough.
        """
        on = self._on
        on.passes = 0  # Every fit starts here, and one matrix may serve several.
        if not self.overview.is_sketched_well:
            return None
        guess = on.call(first_guess, self._sketch, wanted, seed)
        if wanted.components > _FEW_COMPONENTS:
            guess, verdict = on.submit(guess, on.call(judge, self._sketch, wanted, guess))
            if not on.gather(verdict):
                return None
        _, parts = self._pass(on.call(trim, guess), np.float32)
        better = on.call(correct, self._sketch, wanted, guess, parts)
        detail, parts = self._pass(vectors := on.call(trim, better), np.float32)
        return self._finish(vectors, parts, detail, better)

    def gram_product(self, vectors: Array, dtype: type) -> Array:
        """Return A Aᵀ `vectors`, for columns of zero mean. Nothing as wide as A leaves a worker."""
        vectors = self._on.call(blocks.upload, vectors, self._device)
        _, parts = self._pass(vectors, dtype)
        return self._finish(vectors, parts)[-1]

    def both_products(self, vectors: Array, dtype: type) -> tuple[Vectors, Array]:
        """Return `vectors`ᵀ A, and A Aᵀ `vectors`."""
        vectors = self._on.call(blocks.upload, vectors, self._device)
        detail, parts = self._pass(vectors, dtype)
        return self._finish(vectors, parts, detail)[1:]

    def _pass(self, vectors: Any, dtype: type) -> tuple[Any, list[Any]]:
        """Return the detail's share of `vectors`ᵀ A, and each group's rows of A times that."""
        on, device = self._on, self._device
        on.passes += 1
        parts = on.each(blocks.combine, vectors, dtype, device, own=on.rows)
        detail = on.fold(blocks.add, parts, dtype, device)
        return detail, on.each(blocks.project, detail, dtype, device)

    def _finish(self, vectors: Any, parts: list[Any], detail: Any = None, ritz: Any = None) -> Any:
        on = self._on
        found = on.call(finish, self._sketch, vectors, parts, detail, ritz, on.is_remote)
        return on.compute(found)


class RowSubset:
    """Some rows of a `FeatureMatrix`, centred on their own mean. It copies no features."""

    home = Host()

    def __init__(self, matrix: FeatureMatrix, rows: np.ndarray) -> None:
        self._matrix, self._rows = matrix, rows
        self.centred_levels = self._centred(matrix.centred_levels)[rows]
        self.rounding_noise = matrix.rounding_noise

    def gram_product(self, vectors: np.ndarray, dtype: type) -> np.ndarray:
        return self.product_with_all(vectors, dtype)[self._rows]

    def both_products(self, vectors: np.ndarray, dtype: type) -> tuple[Vectors, np.ndarray]:
        combined, product = self._matrix.both_products(self._padded(vectors), dtype)
        return Vectors(*map(to_host, combined)), self._centred(product)[self._rows]

    def product_with_all(self, vectors: np.ndarray, dtype: type) -> np.ndarray:
        """Return the `gram_product`, but with a row for every sample of the whole matrix."""
        return self._centred(self._matrix.gram_product(self._padded(vectors), dtype))

    def _padded(self, vectors: np.ndarray) -> np.ndarray:
        # Weights that sum to zero cancel the mean, whichever rows it is of.
        padded = np.zeros((self._matrix.shape[0], vectors.shape[1]))
        padded[self._rows] = vectors
        return padded

    def _centred(self, values: Array) -> np.ndarray:
        values = to_host(values)
        return values - values[self._rows].mean(axis=0)


@dataclass(frozen=True)
class Overview:
    """The facts about the features that the client holds, all in NumPy."""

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
        """Tell whether the columns outside the sketch are too weak to hold a larger component."""
        return bool(self.left_out < wanted.gaps(ritz.values)[-1])


@dataclass(frozen=True)
class Sketch:
    """A few centred columns of every sample's features, on the device and in the samples' order."""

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
        """Return A Aᵀ `vectors`, from the groups' parts of a pass."""
        xp = self.device.xp
        product = _sorted(xp.concat(parts), self.order, self.device)
        return product - xp.mean(product, axis=0) + self.levels @ (self.levels.T @ vectors)


def _sketch_width(features: Features, samples: int, memory_limit: int | None) -> int:
    room = min(MOST_SKETCH_BYTES, _SHARE_OF_LIMIT * (memory_limit or np.inf)) // (4 * samples)
    cheap = min(_CHEAP_COLUMNS, features.width // 8)
    wanted = max(count_long_waves(features), cheap, _LEAST_COLUMNS)
    return int(max(1, min(wanted, features.width, room)))


def join(summaries: Sequence[Summary], rows: Sequence[np.ndarray], device: Device) -> Sketch:
    """Build the sketch from the groups' summaries. `rows` numbers each summary's samples."""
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


def first_guess(sketch: Sketch, wanted: Wanted, seed: int) -> Ritz:
    """Return the leading vectors of the sketch alone."""
    rough = wanted._replace(tol=_GUESS_TOLERANCE * wanted.tol)
    start = random_start(sketch.overview.centred_levels, wanted, np.random.RandomState(seed))
    with sketch.device.working():
        return leading_vectors(sketch.gram_product, sketch.device.upload(start), rough, _MOST_STEPS)


def judge(sketch: Sketch, wanted: Wanted, ritz: Ritz) -> bool:
    return sketch.overview.hides_nothing(wanted, ritz)


def trim(ritz: Ritz) -> Array:
    """Drop the spare vectors, so that only the wanted ones go to the other workers."""
    return ritz.wanted


def correct(sketch: Sketch, wanted: Wanted, first: Ritz, parts: Sequence[Array]) -> Ritz:
    """Return the leading vectors of a sketch that is corrected to agree with A on the `first`."""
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
    """End a round with `ritz`, `vectors`ᵀ A if there is a `detail`, and A Aᵀ `vectors`."""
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


class Wanted(NamedTuple):
    """The number of components to find, and how exactly."""

    components: int
    tol: float  # the angle by which each may be off
    noise: float  # the singular value of the features' rounding

    def allowed_residuals(self, values: np.ndarray) -> np.ndarray:
        """Return the largest residual that each wanted vector may have.

        A vector's error is at most its residual over the gap to the first unwanted eigenvalue.
        Mixing among the wanted vectors is of second order in the residuals.
        """
        gaps = np.maximum(self.gaps(values), _SMALLEST_GAP * abs(values[: self.components]))
        return self.tol * (gaps + self.noise**2) + _RESOLUTION * abs(values[0])

    def gaps(self, values: np.ndarray) -> np.ndarray:
        unwanted = values[self.components] if len(values) > self.components else 0
        return values[: self.components] - unwanted


@dataclass(frozen=True)
class Ritz:
    """Estimates of the wanted eigenvectors and of a few more, and of their eigenvalues."""

    vectors: Array
    values: np.ndarray
    components: int
    steps: int

    @property
    def wanted(self) -> Array:
        return self.vectors[:, : self.components]


def leading_vectors(
    multiply: Callable[[Array], Array], start: Array, wanted: Wanted, most_steps: int
) -> Ritz:
    """Find the leading eigenvectors of a Gram matrix by block Krylov iteration.

    Each step calls `multiply` once, with orthonormal columns of zero mean. The basis has one row
    for each sample, so it stays small however large the grid is. It lives on the device of
    `start`, and only matrices with no row for each sample go to the host.
    """
    xp, (samples, width) = namespace_of(start), start.shape
    # The first column is the constant vector, which centring has removed from the problem.
    basis = xp.full((samples, 1), samples**-0.5, dtype=start.dtype, device=start.device)
    block, projected, steps = _Split(start, basis).new_directions(), np.empty((0, 0)), 0
    while block.shape[1]:
        basis, new, steps = xp.concat([basis, block], axis=1), block.shape[1], steps + 1
        product = _Split(multiply(block), basis)
        projected = np.pad(projected, (0, new))
        projected[:, -new:] = product.within[1:]
        values, mixing = (part[..., ::-1] for part in np.linalg.eigh(projected, "U"))
        # Only the newest products reach outside the basis.
        residuals = np.linalg.norm(product.outside @ mixing[-new:, : wanted.components], axis=0)
        if (residuals <= wanted.allowed_residuals(values)).all() or steps >= most_steps:
            break
        block = product.new_directions()
    vectors = basis[:, 1:] @ placed_like(np.ascontiguousarray(mixing[:, :width]), basis)
    return Ritz(vectors, values[:width], wanted.components, steps)


def random_start(levels: np.ndarray, wanted: Wanted, rng: np.random.RandomState) -> np.ndarray:
    start = rng.standard_normal((len(levels), 4 * ((wanted.components + 8) // 4)))
    start[:, 0] = levels[:, 0]  # usually close to the first component
    return start


class _Split:
    """Vectors as `basis @ within`, plus other orthonormal columns times `outside`."""

    def __init__(self, vectors: Array, basis: Array) -> None:
        within = basis.T @ vectors
        self._others, outside = namespace_of(basis).linalg.qr(vectors - basis @ within)
        self.within, self.outside, self._basis = to_host(within), to_host(outside), basis

    def new_directions(self) -> Array:
        """Return orthonormal columns for what the vectors add to the basis."""
        basis, (samples, known) = self._basis, self._basis.shape
        lengths = np.linalg.norm(np.vstack([self.within, self.outside]), axis=0)
        directions, sizes, _ = np.linalg.svd(self.outside / np.where(lengths, lengths, 1))
        kept = directions[:, sizes > _RESOLUTION][:, : samples - known]
        block = self._others @ placed_like(kept, basis)
        # Once is not enough where almost everything has cancelled.
        block = block - basis @ (basis.T @ block)
        factor = np.linalg.cholesky(to_host(block.T @ block))
        return block @ placed_like(np.linalg.inv(factor.T), basis)
