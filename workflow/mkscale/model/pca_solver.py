"""The exact PCA of a centred feature matrix A, which is seen only through thin products.

In most structures nearly all the variance lies in the longest waves. A *sketch* of those columns
has leading components that are off by about 1e-3. One pass finds what the other columns add to
them, and gives the sketch one more column for each. Its components are then good to about 1e-6,
and half a pass bounds their error. Where that is not enough, block Krylov iteration runs on A Aᵀ.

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

from mkscale.compute.arrays import Array
from mkscale.compute.backend import Device
from mkscale.compute.host import Host
from mkscale.compute.placement import Placement, place, relay, workers_of
from mkscale.model import blocks
from mkscale.model.blocks import Keeping, Outside, Share, Summary, Trial
from mkscale.model.features import (
    Projection,
    Vectors,
    count_long_waves,
    features_for,
    sketched_columns,
)
from mkscale.model.spec import GRAM_COLUMNS, LEAST_COLUMNS, sketch_width
from mkscale.model.two_point import Statistics

Multiply = Callable[[np.ndarray], np.ndarray]

# A smaller relative gap counts as this one, or equal eigenvalues would never converge.
_SMALLEST_GAP = 0.02
# What float64 resolves of the largest eigenvalue.
_RESOLUTION = 1e-13

# With more of the detail's variance outside the sketch, a random start is as good.
_MOST_LEFT_OUT = 0.1
_GUESS_TOLERANCE, _BETTER_TOLERANCE = 30, 0.1  # times the wanted one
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
    """Return the leading singular values and vectors, with a check of their residuals.

    If float16 has blurred them, the features are computed again in float32.
    """
    wanted = Wanted(count, tol, matrix.whole.overview.rounding_noise)
    first = _decomposed(matrix, wanted, max_passes, rng)
    if not matrix.whole.blurs(first, tol):
        return first
    if first.passes + 2 > max_passes:
        return replace(first, converged=False)
    matrix.whole.featurize(may_round=False)
    second = _decomposed(matrix, wanted, max_passes - first.passes, rng)
    return replace(second, passes=first.passes + second.passes)


def _decomposed(
    matrix: FeatureMatrix | RowSubset, wanted: Wanted, max_passes: int, rng: np.random.RandomState
) -> Decomposition:
    """Try the sketch, then iterate with float32 products, and then with float64 ones."""
    passes, known = 0, np.empty((len(matrix.centred_levels), 0))
    if isinstance(matrix, FeatureMatrix) and (found := matrix.from_sketch(wanted, rng)):
        result = _checked(found, wanted, passes := 2)
        if result.is_sound or passes + 2 > max_passes:
            return result
        known = found.ritz.vectors
    start = random_start(len(known), wanted, rng)
    start[:, 0] = matrix.centred_levels[:, 0]  # usually close to the first component
    start[:, : known.shape[1]] = known
    constant = np.full((len(start), 1), len(start) ** -0.5)  # Centring has removed it.
    for dtype in (np.float32, np.float64):
        multiply = partial(matrix.gram_product, dtype=dtype)
        ritz = leading_vectors(multiply, start, wanted, max_passes - passes - 1, constant)
        passes += ritz.steps + 1
        combined, product = matrix.both_products(vectors := ritz.wanted, dtype)
        residuals = np.linalg.norm(product - vectors @ (vectors.T @ product), axis=0)
        result = _checked(Products(ritz, combined, product, residuals), wanted, passes)
        if result.is_sound or passes + 2 > max_passes:
            break
        start = ritz.vectors
    return result


class Products(NamedTuple):
    """Estimates U of the leading vectors, with a row for each sample, and their products."""

    ritz: Ritz
    combined: Vectors  # Uᵀ A
    product: np.ndarray  # A Aᵀ U
    residuals: np.ndarray  # at least the lengths by which its columns reach outside U


@dataclass(frozen=True)
class Decomposition:
    """The leading singular values and vectors of a feature matrix, with its rows' scores."""

    singular_values: np.ndarray
    components: Vectors
    scores: np.ndarray
    rank: int  # how many of the singular values stand above rounding
    converged: bool
    passes: int

    @property
    def is_sound(self) -> bool:
        return self.converged and self.rank == len(self.singular_values)


def _checked(found: Products, wanted: Wanted, passes: int) -> Decomposition:
    """Derive the components and scores from the products, and judge the residuals."""
    levels, detail = found.combined.levels, np.asarray(found.combined.detail, np.float64)
    squares, rotation = np.linalg.eigh(levels @ levels.T + detail @ detail.T)
    values, rotation = np.sqrt(squares[::-1].clip(0)), rotation[:, ::-1]
    rank = int(np.sum(values > wanted.noise + _RESOLUTION**0.5 * values[0]))
    unit = rotation[:, :rank] / values[:rank]
    allowed = 2 * wanted.allowed_residuals(found.ritz.values)  # with room for fresh rounding
    return Decomposition(
        singular_values=values,
        components=Vectors(unit.T @ levels, unit.T @ detail),
        scores=found.product @ unit,
        rank=rank,
        converged=bool((found.residuals <= allowed).all()),
        passes=passes,
    )


def signed_components(matrix: FeatureMatrix, result: Decomposition) -> Components:
    """Turn a decomposition into real-space components, and the projection onto them."""
    features, mean = matrix.features, matrix.overview.mean
    # The mean goes along as a last row.
    levels, detail = map(np.vstack, zip(result.components, mean, strict=True))
    real = features.to_statistics(levels, detail, Host())
    signs = np.sign(np.take_along_axis(real, abs(real).argmax(axis=1, keepdims=True), axis=1))
    signs[-1] = 1
    real *= signs
    levels, detail = signs * levels, (signs * detail).astype(np.float32)
    mean, components = Vectors(levels[-1], detail[-1]), Vectors(levels[:-1], detail[:-1])
    scores = result.scores * signs[:-1].T
    return Components(real[:-1], real[-1], scores, Projection(features, mean, components))


class Components(NamedTuple):
    """A decomposition in the form that `TwoPointPCA` keeps."""

    vectors: np.ndarray  # in real space, signed as scikit-learn signs them
    mean: np.ndarray
    scores: np.ndarray
    projection: Projection


class FeatureMatrix:
    """The centred features of a training set, with a row for each. Making one computes them."""

    def __init__(
        self,
        x: Array,
        statistics: Statistics,
        device: Device,
        memory_limit: int | None = None,
        placing: Callable[..., Placement] = place,
    ) -> None:
        self.features, self.shape, self._device = features_for(statistics), x.shape, device
        workers, least = workers_of(x)
        waves, limit = count_long_waves(self.features), memory_limit or least
        width = sketch_width(self.features.width, waves, x.shape[0], workers, limit)
        self._columns = sketched_columns(self.features, width)
        self._place, self._memory_limit = partial(placing, x, blocks.featurize), memory_limit
        # A sketch that the limit has narrowed leaves too much variance to float16.
        self.featurize(may_round=width >= LEAST_COLUMNS)

    @property
    def whole(self) -> FeatureMatrix:
        return self

    @property
    def centred_levels(self) -> np.ndarray:
        return self.overview.centred_levels

    def featurize(self, *, may_round: bool) -> None:
        """Compute the features and their sketch. With `may_round`, blocks may use float16."""
        vars(self).pop("_on", None)  # There may be no room for earlier features beside these.
        width, device = len(self._columns), self._device
        keeping = Keeping(width, may_round, self._memory_limit)
        self._on = on = self._place(self.features, keeping, device)
        as_gram = width <= GRAM_COLUMNS and width < self.shape[0]
        summaries = on.fold(blocks.merge, on.each(blocks.summarize, as_gram, device))
        sketch = on.call(join, summaries, np.argsort(np.concatenate(on.rows)), self._columns)
        self._sketch, overview = on.submit(sketch, on.call(describe, sketch))
        self.overview: Overview = on.gather(overview)

    def from_sketch(self, wanted: Wanted, rng: np.random.RandomState) -> Products | None:
        """Find the leading vectors in one round, or return None if the sketch may miss one."""
        on, sketch, device = self._on, self._sketch, self._device
        on.passes = 0  # Every fit starts here, and one matrix may serve several.
        if not self.overview.is_sketched_well or wanted.components > len(self._columns):
            return None
        first = on.call(guess, sketch, wanted, rng.randint(2**31))
        if wanted.components > _FEW_COMPONENTS:
            first, verdict = on.submit(first, on.call(judge, sketch, wanted, first))
            if not on.gather(verdict):
                return None
        on.passes += 1
        sums = on.fold(blocks.add, on.each(blocks.combine_guess, first, device))
        outside = on.call(look_outside, sketch, sums)
        new_columns = on.each(blocks.extend, outside, device)
        better = on.call(correct, sketch, wanted, first, on.fold(blocks.add, new_columns))
        on.passes += 1
        sums = on.fold(blocks.add, on.each(blocks.combine_better, better, device, own=new_columns))
        return on.compute(on.call(verify, sketch, wanted, outside, better, sums))

    def gram_product(self, vectors: np.ndarray, dtype: type) -> np.ndarray:
        """Return A Aᵀ `vectors`, for columns of zero mean. Nothing as wide as A leaves a worker."""
        return self._pass(vectors, dtype, with_detail=False)[1]

    def both_products(self, vectors: np.ndarray, dtype: type) -> tuple[Vectors, np.ndarray]:
        """Return `vectors`ᵀ A, and A Aᵀ `vectors`."""
        return self._pass(vectors, dtype, with_detail=True)

    def _pass(self, vectors: np.ndarray, dtype: type, *, with_detail: bool) -> Any:
        on, device = self._on, self._device
        on.passes += 1
        shared = on.call(relay, vectors)
        sums = on.fold(blocks.add, on.each(blocks.combine, shared, dtype, device, own=on.rows))
        detail = on.call(blocks.add, sums)
        parts = on.each(blocks.project, detail, dtype, device)
        wanted = detail if with_detail else None
        return on.compute(on.call(finish, self._sketch, shared, parts, wanted))

    def blurs(self, result: Decomposition, tol: float) -> bool:
        """Tell whether rounding to float16 may have turned a component by more than `tol`."""
        if not self.overview.blur or result.rank < len(result.singular_values):
            return bool(self.overview.blur)
        # The errors are independent, so a vector meets them by about its largest entry.
        along_rows = abs(result.scores).max(axis=0) / result.singular_values
        along_columns = abs(result.components.detail)
        along_columns[:, self._columns] = 0
        errors = self.overview.blur * (along_rows + along_columns.max(axis=1))
        return bool((errors > tol * result.singular_values).any())


class RowSubset:
    """Some rows of a `FeatureMatrix`, centred on their own mean. It copies no features."""

    def __init__(self, whole: FeatureMatrix, rows: np.ndarray) -> None:
        self.whole, self._rows = whole, rows
        self.centred_levels = self._centred(whole.centred_levels)[rows]

    def gram_product(self, vectors: np.ndarray, dtype: type) -> np.ndarray:
        return self.product_with_all(vectors, dtype)[self._rows]

    def both_products(self, vectors: np.ndarray, dtype: type) -> tuple[Vectors, np.ndarray]:
        combined, product = self.whole.both_products(self._padded(vectors), dtype)
        return combined, self._centred(product)[self._rows]

    def product_with_all(self, vectors: np.ndarray, dtype: type) -> np.ndarray:
        """Return the `gram_product`, but with a row for every sample of the whole matrix."""
        return self._centred(self.whole.gram_product(self._padded(vectors), dtype))

    def _padded(self, vectors: np.ndarray) -> np.ndarray:
        # Weights that sum to zero cancel the mean, whichever rows it is of.
        padded = np.zeros((self.whole.shape[0], vectors.shape[1]))
        padded[self._rows] = vectors
        return padded

    def _centred(self, values: np.ndarray) -> np.ndarray:
        return values - values[self._rows].mean(axis=0)


@dataclass(frozen=True)
class Overview:
    """The facts about the features that the client holds."""

    mean: Vectors
    centred_levels: np.ndarray
    sizes: np.ndarray  # the length of each sample's detail, before centring
    fractions: np.ndarray  # of the phases in the correlations
    phases: int
    total_squares: float  # of the centred matrix
    left_out: float  # how much of that lies outside the sketch
    is_sketched_well: bool
    rounding_noise: float  # A smaller singular value cannot be told from the features' rounding.
    blur: float  # the length of all the errors of float16, if any block has used it


@dataclass(frozen=True)
class Sketch:
    """The products of the levels and a few columns of the detail, all centred, with each other."""

    overview: Overview
    columns: np.ndarray  # their places in the detail
    centre: np.ndarray
    gram: np.ndarray | None
    rows: np.ndarray  # Their own Gram matrix is to be added.
    order: np.ndarray  # It sorts the groups' samples.

    def __sizeof__(self) -> int:
        return self.rows.nbytes + (0 if self.gram is None else self.gram.nbytes)

    def multiply(self, vectors: np.ndarray) -> np.ndarray:
        with Host().timed("matmul"):
            product = self.rows.T @ (self.rows @ vectors)
            return product if self.gram is None else product + self.gram @ vectors


def join(summaries: Sequence[Summary], order: np.ndarray, columns: np.ndarray) -> Sketch:
    """Build the sketch from the groups' summaries."""
    with Host().timed("reduce"):
        whole = blocks.merge(summaries)
        centre, first = whole.counts @ whole.centres / len(order), whole.levels.shape[1]
        between = np.sqrt(whole.counts)[:, None] * (whole.centres - centre)
        rows, gram = np.vstack([between, whole.rows]), None
        sketched = np.vecdot(rows[:, first:], rows[:, first:]).sum()
        if whole.gram.size:
            gram, lower = np.empty((len(centre),) * 2), np.tri(len(centre), dtype=bool)
            gram[lower] = gram.T[lower] = whole.gram
            sketched += gram.diagonal()[first:].sum()
        mean, all_squares = (
            Vectors(centre[:first], whole.total / len(order)),
            whole.all_squares.sum(),
        )
        detail, centred = all_squares - whole.total @ mean.detail, whole.levels[order] - mean.levels
        overview = Overview(
            mean=mean,
            centred_levels=centred,
            sizes=np.sqrt(whole.squares[order]),
            fractions=whole.fractions[order],
            phases=1 + int(whole.highest.max()),
            total_squares=float(detail + np.sum(centred**2)),
            left_out=float(max(detail - sketched, 0) + 1e-6 * detail),  # with room for rounding
            is_sketched_well=bool(detail - sketched <= _MOST_LEFT_OUT * detail),
            rounding_noise=float(1e-6 * all_squares**0.5 + 1e-12 * np.linalg.norm(whole.levels)),
            blur=float(whole.blur.sum() ** 0.5),
        )
        return Sketch(overview, columns, centre, gram, rows, order)


def describe(sketch: Sketch) -> Overview:
    return sketch.overview


def guess(sketch: Sketch, wanted: Wanted, seed: int) -> Trial:
    """Return the leading components of the sketch alone."""
    start = random_start(len(sketch.centre), wanted, np.random.RandomState(seed))
    start[:, 0] = np.arange(len(start)) == 0  # The first level is usually close to the first.
    return _trial(
        sketch, sketch.multiply, start, wanted._replace(tol=_GUESS_TOLERANCE * wanted.tol)
    )


def judge(sketch: Sketch, wanted: Wanted, trial: Trial) -> bool:
    """Tell whether the columns outside the sketch are too weak to hold a larger component."""
    return bool(sketch.overview.left_out < wanted.gaps(trial.values)[-1])


def look_outside(sketch: Sketch, sums: Sequence[Share]) -> Outside:
    """Return the directions in which the guessed components reach outside the sketch."""
    detail = blocks.add(sums).total.astype(np.float64)
    detail[:, sketch.columns] = 0
    gram = detail @ detail.T
    lengths = np.sqrt(gram.diagonal()) + np.finfo(np.float32).tiny
    squares, rotation = np.linalg.eigh(gram / lengths / lengths[:, None])
    # A direction that the others span, but for rounding, becomes zero.
    whitening = rotation / lengths[:, None] / np.sqrt(np.where(squares > 1e-8, squares, np.inf))
    directions = (whitening.T @ detail).astype(np.float32)
    return Outside(sketch.centre, directions, directions @ sketch.overview.mean.detail)


def correct(sketch: Sketch, wanted: Wanted, first: Trial, new_columns: Sequence[Share]) -> Trial:
    """Return the leading components of the sketch with its new columns."""
    border, old = blocks.add(new_columns).total.astype(np.float64), len(sketch.centre)

    def multiply(vectors: np.ndarray) -> np.ndarray:
        upper = sketch.multiply(vectors[:old]) + border[:old] @ vectors[old:]
        return np.vstack([upper, border.T @ vectors])

    start = np.eye(len(border), wanted.components, -old)
    start = np.hstack([np.pad(first.vectors, [(0, wanted.components), (0, 0)]), start])
    return _trial(sketch, multiply, start, wanted._replace(tol=_BETTER_TOLERANCE * wanted.tol))


def _trial(sketch: Sketch, multiply: Multiply, start: np.ndarray, wanted: Wanted) -> Trial:
    ritz = leading_vectors(multiply, start, wanted, _MOST_STEPS, start[:, :0])
    return Trial(sketch.centre, ritz.vectors[:, : wanted.components + 1].copy(), ritz.values)


def verify(
    sketch: Sketch, wanted: Wanted, outside: Outside, trial: Trial, sums: Sequence[Share]
) -> Products | None:
    """Bound the residuals of the scores U = A Zᵀ, or return None if the sketch may miss one.

    A residual is A times a row of E = Uᵀ A - Λ Z. The sketch gives that product for its own
    columns, and the others stretch a row by at most the root of their variance.
    """
    if not judge(sketch, wanted, trial):
        return None
    overview, count, (scores, detail) = sketch.overview, wanted.components, blocks.add(sums)
    drift = scores.mean(axis=0)  # of rounding, which the mean of the features would magnify
    vectors, triangle = np.linalg.qr(scores[sketch.order] - drift)
    unit = np.linalg.pinv(triangle[:count, :count]).T
    levels = vectors[:, :count].T @ overview.centred_levels
    detail = unit @ (detail - np.outer(len(scores) * drift[:count], overview.mean.detail))
    values = levels @ levels.T + detail @ detail.T
    old, new = np.split(values @ unit @ trial.vectors[:, :count].T, [len(sketch.centre)], axis=1)
    within = np.hstack([levels, detail[:, sketch.columns]]) - old
    beyond = detail - new @ outside.directions
    beyond[:, sketch.columns] = 0
    residuals = (
        np.sqrt(abs(np.vecdot(within, sketch.multiply(within.T).T)))
        + np.sqrt(overview.left_out * np.vecdot(beyond, beyond))
        + np.sqrt(values.diagonal()) * wanted.noise  # for the rounding of U
    )
    ritz = Ritz(vectors, trial.values, count, 0)
    return Products(ritz, Vectors(levels, detail), ritz.wanted @ values, residuals)


def finish(
    sketch: Sketch, vectors: np.ndarray, parts: Sequence[np.ndarray], detail: Share | None
) -> tuple[Vectors, np.ndarray]:
    """End a pass with `vectors`ᵀ A, whose `detail` may be left out, and A Aᵀ `vectors`."""
    levels, product = sketch.overview.centred_levels, np.concatenate(parts)[sketch.order]
    combined = Vectors(vectors.T @ levels, detail and detail.total)
    return combined, product - product.mean(axis=0) + levels @ combined.levels.T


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

    vectors: np.ndarray
    values: np.ndarray
    components: int
    steps: int

    @property
    def wanted(self) -> np.ndarray:
        return self.vectors[:, : self.components]


def leading_vectors(
    multiply: Multiply, start: np.ndarray, wanted: Wanted, most_steps: int, avoided: np.ndarray
) -> Ritz:
    """Find the leading eigenvectors of a Gram matrix by block Krylov iteration.

    Each step calls `multiply` once, with orthonormal columns that are also orthogonal to the
    `avoided` ones. The basis has a row for each sample, or for each column of the sketch, so it
    stays small however large the grid is.
    """
    basis, first, width = avoided, avoided.shape[1], start.shape[1]
    block, projected, steps = _Split(start, basis).new_directions(), np.empty((0, 0)), 0
    while block.shape[1]:
        basis, new, steps = np.hstack([basis, block]), block.shape[1], steps + 1
        product = _Split(multiply(block), basis)
        projected = np.pad(projected, (0, new))
        projected[:, -new:] = product.within[first:]
        values, mixing = (part[..., ::-1] for part in np.linalg.eigh(projected, "U"))
        # Only the newest products reach outside the basis.
        residuals = np.linalg.norm(product.outside @ mixing[-new:, : wanted.components], axis=0)
        if (residuals <= wanted.allowed_residuals(values)).all() or steps >= most_steps:
            break
        block = product.new_directions()
    return Ritz(basis[:, first:] @ mixing[:, :width], values[:width], wanted.components, steps)


def random_start(rows: int, wanted: Wanted, rng: np.random.RandomState) -> np.ndarray:
    return rng.standard_normal((rows, 4 * ((wanted.components + 8) // 4)))


class _Split:
    """Vectors as `basis @ within`, plus other orthonormal columns times `outside`."""

    def __init__(self, vectors: np.ndarray, basis: np.ndarray) -> None:
        self.within, self._basis = basis.T @ vectors, basis
        self._others, self.outside = np.linalg.qr(vectors - basis @ self.within)

    def new_directions(self) -> np.ndarray:
        """Return orthonormal columns for what the vectors add to the basis."""
        basis, (rows, known) = self._basis, self._basis.shape
        lengths = np.linalg.norm(np.vstack([self.within, self.outside]), axis=0)
        directions, sizes, _ = np.linalg.svd(self.outside / np.where(lengths, lengths, 1))
        block = self._others @ directions[:, sizes > _RESOLUTION][:, : rows - known]
        # Once is not enough where almost everything has cancelled.
        block = block - basis @ (basis.T @ block)
        return block @ np.linalg.inv(np.linalg.cholesky(block.T @ block).T)
