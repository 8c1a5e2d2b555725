"""Response features, which say how well each phase is connected. Dask workers import this."""

from __future__ import annotations

import itertools
import math
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cache, cached_property, lru_cache
from threading import get_ident
from typing import TYPE_CHECKING, Self

import numpy as np

from mkscale.compute.arrays import Array, is_dask, is_on_device
from mkscale.compute.backend import Device, Grid, device_for
from mkscale.compute.host import Host
from mkscale.compute.machine import Team, handed_off
from mkscale.model.features import require_dimensions, require_known_phase
from mkscale.model.spec import ModelSpec
from mkscale.physics.boundary import boundary_of
from mkscale.physics.conductivity import conductor
from mkscale.physics.element import Element
from mkscale.physics.mesh import Mesh
from mkscale.physics.minimize import Numbers, Search
from mkscale.physics.solver import Steps, voxel_steps
from mkscale.physics.tensor import new_problem
from mkscale.spacing import Sizes

if TYPE_CHECKING:
    from mkscale.physics.tensor import Problem

_ORDER = 4  # of the highest moments
# The names of the means of these powers of the wave number. Together they tell the range of sizes.
_SIZES = {"wave_number": 1, "wave_number_squared": 2, "wave_length": -1}
# Rounding leaves far less power for each voxel than this, and a single odd voxel gives about 1.
_LEAST_POWER = 1e-2

# The phase conducts 1 and the rest this much, which only shifts and scales the operator.
_REST = 0.1
_SPAN = 1 - _REST
_MATERIAL = conductor([_REST, 1])
# A smaller β is float32's rounding, and means that the steps so far have found all there is.
_LEAST_START, _LEAST_BETA = 1e-5, 1e-3
_VANISHING = 1e-25  # Below this, float32's products underflow.
# What stands for an alpha after that. It is the same for a phase and for its complement.
_NEUTRAL_ALPHA = 0.5

# The phase's conductivity over that of the rest, for the bounds that are among the features.
_RATIOS = {"weak": 1 / 50, "strong": 50}
# A smaller fall of a bound's logarithm means that it has settled.
_SETTLED = 1e-4
_WORK = 2  # A sample takes this many times the memory that its statistics would.
_MOST_KEPT_VOXELS = 2**19


@dataclass(frozen=True)
class Response:
    """A map from structures to a row of features each. docs/methods.md describes the columns."""

    dims: int
    phases: int
    steps: int
    sides: Steps  # of a voxel
    boundary: str  # "periodic" or "faces"
    device: Device = Host()  # noqa: RUF009 (it is frozen)

    least_side = 1  # It takes any grid.
    __name__ = "response"  # Dask names the tasks after it.

    @classmethod
    def fitted(cls, x: Array, phases: int, spec: ModelSpec, spacing: Sizes | None) -> Self:
        """Return the map for structures like `x`, which decides the boundary "auto"."""
        dims, boundary = x.ndim - 1, boundary_of(x, spec.boundary)
        decided = boundary.compute() if is_dask(boundary) else boundary
        return cls(dims, phases, spec.steps, voxel_steps(dims, spacing), decided)

    @property
    def described(self) -> range:
        """The phases that get features. Of two, either one's features say all."""
        return range(self.phases) if self.phases > 2 else range(1, 2)

    @cached_property
    def names(self) -> list[str]:
        steps = range(1, self.steps + 1)
        along = [f"{name}{step}" for step in steps for name in ("alpha", "beta")][:-1]
        along += [f"{kind}_{ratio}" for kind in ("bound", "fall") for ratio in _RATIOS]
        axes = [*(f"axis{axis}" for axis in range(self.dims)), "mean"]
        moments = [f"moment{''.join(map(str, axes))}" for axes in _moment_axes(self.dims)]
        own = ["fraction", *moments, *(f"log_{size}" for size in _SIZES)]
        own += [f"{axis}_{name}" for axis in axes for name in along]
        return [f"phase{phase}_{name}" for phase in self.described for name in own]

    def for_samples(self, x: Array, device: str | Device | None) -> Self:
        """Return the same map on the device of `x`, unless another is named."""
        require_dimensions(x.shape[1:], self.dims)
        return replace(self, device=device_for(x, device))

    def __call__(self, samples: Array) -> np.ndarray:
        return handed_off(self._table, samples)

    def _table(self, samples: Array) -> np.ndarray:
        device, grid = self.device, samples.shape[1:]
        with device.working():
            size = max(
                device.batch_size(_WORK * math.prod(grid)), device.batch_multiple(grid, grid)
            )
            is_kept = isinstance(device, Host) and math.prod(grid) <= _MOST_KEPT_VOXELS
            device.try_first(
                f"response features in {self.dims}-D ({self.boundary})", self._of_tiny_samples
            )
            tools = _kept_tools(self, grid, get_ident()) if is_kept else self.tools(grid)
            rows = []
            for _, batch in device.batches(samples, size):
                masks = device.masks(batch, self.described)
                require_known_phase(int(device.xp.max(masks.highest)), self.phases)
                fractions = device.download(masks.counts).T / math.prod(grid)
                phases = zip(masks.by_phase.values(), fractions, strict=True)
                rows.append(np.hstack([self._of_phase(*one, *tools) for one in phases]))
        return np.concatenate(rows)

    def _of_tiny_samples(self, device: Device) -> list[np.ndarray]:
        tiny = np.random.default_rng(0).integers(0, 2, (2, 6, 5, 7)[: 1 + self.dims], np.uint8)
        return [Response(self.dims, 2, 2, None, self.boundary, device)._table(tiny)]

    def encode(self, samples: Array, phases: int) -> tuple[np.ndarray, np.ndarray]:
        """Return a model's inputs and descriptors."""
        features = self(samples)
        return features, self.descriptors(features)

    def descriptors(self, features: np.ndarray) -> np.ndarray:
        """Return the few features that mark a sample as extrapolated. All would mark most."""
        return self._columns(features, "fraction", "log_wave_number")

    def fractions(self, features: np.ndarray) -> np.ndarray:
        """Return the volume fractions, less one since they add up to 1."""
        return self._columns(features, "fraction")[:, : max(self.phases - 1, 1)]

    def tools(self, grid: Grid) -> tuple[Moments, Lanczos]:
        element = Element(_MATERIAL, self.dims, self.sides, self.boundary == "periodic")
        return Moments(grid, element, self.device), Lanczos(self.steps, element)

    def _columns(self, features: np.ndarray, *endings: str) -> np.ndarray:
        return features[:, [name.endswith(endings) for name in self.names]]

    def _of_phase(
        self, masks: Array, fractions: np.ndarray, moments: Moments, lanczos: Lanczos
    ) -> np.ndarray:
        with self.device.timed("fft"):
            spectral, pairs = moments(masks), lanczos(masks)
        # The second moments already hold β₀.
        coefficients = pairs.reshape(*pairs.shape[:2], -1)[..., 1:]
        bounds = [conductivity_bounds(pairs, fractions[:, None], r) for r in _RATIOS.values()]
        logs = np.log(np.stack(bounds, axis=-1))
        falls = np.log(_SETTLED + logs[..., -2, :] - logs[..., -1, :])
        along = np.concatenate([coefficients, logs[..., -1, :], falls], axis=-1)
        return np.column_stack([fractions, spectral, *along.swapaxes(0, 1), along.mean(axis=1)])


@lru_cache(maxsize=16)
def _kept_tools(response: Response, grid: Grid, thread: int) -> tuple[Moments, Lanczos]:
    # Making them takes half as long as a sample. Each thread needs vectors of its own.
    return response.tools(grid)


class Moments:
    """Means over the power spectrum, which say how interfaces face and how fine they are."""

    def __init__(self, grid: Grid, element: Element, device: Device) -> None:
        self._grid, self._device, dims = grid, device, len(grid)
        # Only the positive frequencies are kept along these axes, and stand for their opposites.
        halved = [dims - 1] if element.is_periodic else range(dims)
        periods = grid if element.is_periodic else tuple(2 * size for size in grid)
        factors, repeats = element.wave_factors(periods), [np.ones(size) for size in periods]
        frequencies = list(map(np.fft.fftfreq, periods, element.steps or [1] * dims))
        for axis in halved:
            kept = np.arange(periods[axis] // 2 + 1)
            factors[axis], frequencies[axis] = factors[axis][:, kept], frequencies[axis][kept]
            repeats[axis] = np.where(2 * kept % periods[axis], 2, 1)
        self._cosines = [device.upload(_cosines(n)) for n in grid if not element.is_periodic]
        squares: Array = sum(math.prod(_crossed(own)) ** 2 for own in zip(*factors, strict=True))
        # Waves that Willot's differences cannot see, the mean among them, count for nothing.
        counts = math.prod(_crossed(repeats)) * (squares > 0)
        lengths = 2 * math.pi * np.sqrt(sum(one**2 for one in _crossed(frequencies)))
        lengths.flat[0] = 1
        sizes = [np.ravel(counts * lengths**power) for power in _SIZES.values()]
        self._sizes = device.upload(np.stack(sizes, dtype=np.float32))
        self._weights = device.upload(counts / np.where(squares > 0, squares, 1) ** 2)
        # A product of four entries of the wave vector has one factor from each axis, which
        # depends only on how many of the four are along that axis.
        along = np.arange(_ORDER + 1)
        survives = element.is_periodic | (along % 2 == 0)  # Mirror images cancel the odd powers.
        *factors, last = (
            factor[axis, :, None] ** along
            * factor[axis - 1, :, None] ** (_ORDER - along)
            * survives
            for axis, factor in enumerate(factors)
        )
        self._factors = [device.upload(factor) for factor in factors]
        self._last_factor = device.upload(last.astype(np.float32))

    def __call__(self, masks: Array) -> np.ndarray:
        """Return each mask's moments of the unit wave vector, then the logarithms of `_SIZES`."""
        device, xp, dims = self._device, self._device.xp, len(self._grid)
        power = self._mirrored_power(masks) if self._cosines else device.power(masks, self._grid)
        # Each sample has products of its own, so that its rounding does not depend on the batch.
        sizes = xp.reshape(power, (power.shape[0], 1, -1)) @ self._sizes.T
        sizes = device.download(sizes)[:, 0]
        power *= self._weights
        table = device.cast(power @ self._last_factor, np.float64)
        for axis, factor in enumerate(self._factors, 1):
            table = xp.moveaxis(xp.tensordot(table, factor, axes=([axis], [0])), -1, axis)
        sums = device.download(table).reshape(len(sizes), -1) @ _picking(dims)
        total, found = sums[:, 0], np.c_[sums[:, 1:], sizes]
        has_pattern = total > _LEAST_POWER * math.prod(self._grid)
        found[has_pattern] /= total[has_pattern, None]
        if not has_pattern.all():
            isotropic = [_isotropic(axes, dims) for axes in _moment_axes(dims)]
            found[~has_pattern] = isotropic + [1] * len(_SIZES)
        found[:, -len(_SIZES) :] = np.log(found[:, -len(_SIZES) :])
        return found

    def _mirrored_power(self, masks: Array) -> Array:
        xp, spectra = self._device.xp, self._device.cast(masks, np.float32)
        for cosines in self._cosines:
            spectra = xp.moveaxis(spectra, 1, -1) @ cosines
        return spectra * spectra


def _cosines(size: int) -> np.ndarray:
    """Return the Fourier transform of a line with its mirror image, as a matrix."""
    rows = (np.cos(math.pi / size * (n + 0.5) * np.arange(size + 1)) for n in range(size))
    return np.fromiter(rows, (np.float32, size + 1), size)


@cache
def _moment_axes(dims: int) -> list[tuple[int, ...]]:
    """List the axes of each second moment, and then of each fourth."""
    return [
        axes
        for order in (2, _ORDER)
        for axes in itertools.combinations_with_replacement(range(dims), order)
    ]


@cache
def _picking(dims: int) -> np.ndarray:
    """Return the matrix that picks the total and each moment from a table of means by power."""

    def picked(axes: tuple[int, ...]) -> np.ndarray:
        table = np.zeros((_ORDER + 1,) * dims)
        if len(axes) < _ORDER:  # A unit vector's squares add up to 1.
            return sum((picked((*axes, axis, axis)) for axis in range(dims)), table)
        table[tuple(map(axes.count, range(dims)))] = 1
        return table

    return np.column_stack([picked(axes).ravel() for axes in [(), *_moment_axes(dims)]])


def _isotropic(axes: tuple[int, ...], dims: int) -> float:
    """Return the moment if all directions are alike. It stands in where a mask has no pattern."""
    pairings = math.prod({2: 1, 4: 3}.get(count, 0) for count in Counter(axes).values())
    return pairings / (dims if len(axes) == 2 else dims * (dims + 2))


def _crossed(along_axes: Iterable[np.ndarray]) -> tuple[np.ndarray, ...]:
    return np.ix_(*(values.astype(np.float32) for values in along_axes))


class Lanczos:
    """The first Lanczos coefficients of ΓχΓ, whose spectrum gives the conductivity at any contrast.

    χ is a phase's indicator, and Γ projects onto gradient fields of zero mean. Conjugate gradients
    are Lanczos's method in other words, so a few of the conductivity solver's steps give them.
    One instance takes masks of one grid in turn, and reuses its vectors.
    """

    def __init__(self, count: int, element: Element) -> None:
        self._count, self._element = count, element
        self._problem: Problem | None = None

    def __call__(self, masks: Array) -> np.ndarray:
        """Return the pairs β₀, α₁ and β₁, α₂ and so on, shaped (sample, axis, step, 2).

        Along axis a it starts from Γ(χ eₐ), whose root mean square is β₀.
        """
        batches = [masks] if is_on_device(masks) else masks[:, None]
        numbers = np.concatenate([self._iterations(batch) for batch in batches], axis=-1)
        sizes, curvatures = numbers.transpose(2, 3, 0, 1)
        # Whatever follows a β that is only rounding is left out below.
        with np.errstate(all="ignore"):
            steps, keeps = sizes / curvatures, sizes[..., 1:] / sizes[..., :-1]
            first = np.sqrt(sizes[..., :1] / math.prod(masks.shape[1:]))
            betas = np.concatenate([first, np.sqrt(keeps) / steps[..., :-1]], axis=-1) / _SPAN
            carried = np.concatenate([0 * first, keeps / steps[..., :-1]], axis=-1)
            alphas = (1 / steps + carried - _REST) / _SPAN
        least = np.r_[_LEAST_START, np.full(self._count - 1, _LEAST_BETA)]
        is_real = np.logical_and.accumulate(betas >= least, axis=-1)
        return np.where(is_real[..., None], np.stack([betas, alphas], -1), [0, _NEUTRAL_ALPHA])

    def _iterations(self, masks: Array) -> list[list[tuple[Numbers, Numbers]]]:
        """Return the residuals' sizes and the directions' energies, for each axis and step."""
        mesh = Mesh(masks, self._element)
        if self._problem:
            self._problem.take(mesh)
        else:
            self._problem = new_problem(mesh, np.float32, Team(1))
        return [self._follow(self._problem.start((0, axis))[0]) for axis in range(masks.ndim - 1)]

    def _follow(self, search: Search) -> list[tuple[Numbers, Numbers]]:
        sizes = search.precondition()
        found = [(sizes, search.turn([0] * len(sizes)))]
        for _ in range(self._count - 1):
            search.advance(_ratios(*found[-1]))
            previous, sizes = sizes, search.precondition()
            found.append((sizes, search.turn(_ratios(sizes, previous))))
        return found


def _ratios(above: Numbers, below: Numbers) -> Numbers:
    return [a / b if min(a, b) > _VANISHING else 0 for a, b in zip(above, below, strict=True)]


def conductivity_bounds(pairs: np.ndarray, fractions: np.ndarray, ratio: float) -> np.ndarray:
    """Return upper bounds before and after each step, if the phase conducts `ratio` and the rest 1.

    They are the convergents of a continued fraction. `pairs` are shaped (..., step, 2).
    """
    change, pivot, weight = ratio - 1, np.ones(()), np.ones(())
    bounds = [np.broadcast_to(1 + change * fractions, pairs.shape[:-2])]
    for index in range(pairs.shape[-2]):
        beta, alpha = change * pairs[..., index, 0], 1 + change * pairs[..., index, 1]
        weight = weight * (beta / pivot) ** 2
        pivot = alpha - beta**2 / pivot if index else alpha
        bounds.append(bounds[-1] - weight / pivot)
    return np.stack(bounds, axis=-1)
