"""The periodic problem in plain array code, for any library of the array API standard.

It solves a batch of structures on a GPU. On the CPU it is the reference for `tuned.py`, and takes
its place where compiling is not possible or no gain.

The words serve for elasticity and conduction alike. For conduction, read potential for
displacement, flux for stress, and sources for forces.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import scipy  # It loads `fft` on first use, which most jobs never make.

from mkscale.compute.arrays import Array, is_cupy, placed_like
from mkscale.compute.backend import Fields, Grid, Pointwise, as_fields, namespace_of, rolled, sums
from mkscale.physics.minimize import Numbers, PlainSearch
from mkscale.physics.solver import Steps

# A gradient or a stress, by component and then by axis, in arrays or in a kernel's vectors.
Rows = list[list[Any]]
# A function from a voxel's constants and its displacement's gradient to the stress.
Law = Callable[[Sequence[Any], Rows], Rows]
# The component and the axis whose mean gradient is 1.
Load = tuple[int, int]


@dataclass(frozen=True)
class Material:
    """The phases' constants, relative to the uniform reference material of the preconditioner."""

    law: Law
    components: int  # of the displacement
    constants: np.ndarray  # shaped (constant, phase)
    unit: float  # of the constants
    coupling: float  # the share by which the reference yields less along a wave than across it
    softest: float  # the least modulus of any phase that is not void, over the reference's
    contrast: float  # between the moduli of those phases

    @property
    def has_voids(self) -> bool:
        return not self.constants.any(axis=0).all()


class Balance(NamedTuple):
    """The energy, stress and forces that a batch's displacements cause under a load."""

    energy: np.ndarray  # stress times strain, summed over the voxels
    stress: np.ndarray  # likewise summed, and shaped (sample, component, axis)
    forces: Array  # on the corners; they vanish for the exact solution


class PlainProblem:
    """A batch of structures, whose displacements and forces are (sample, component, *grid)."""

    def __init__(self, structures: Array, material: Material, steps: Steps, dtype: type) -> None:
        self._xp, self._dims = namespace_of(structures), structures.ndim - 1
        self._material, self._steps, self._dtype = material, steps, dtype
        self._operators = _operators(material.law, self._dims, steps)
        self.take(structures)

    def take(self, structures: Array) -> None:
        """Go on to other structures of the same grid, which saves the set-up."""
        xp = self._xp
        table: np.ndarray = self._material.constants.astype(self._dtype)
        phases = xp.reshape(xp.astype(structures, xp.int32), (-1,))
        constants = [xp.take(placed_like(values, structures), phases) for values in table]
        self._constants = xp.stack([xp.reshape(one, structures.shape) for one in constants], axis=1)

    @property
    def solution(self) -> Array:
        return self._search.solution

    def start(self, load: Load) -> tuple[PlainSearch, Numbers]:
        """Return a search for the displacements under that load, and its starting energies."""
        xp, like = self._xp, self._constants
        shape = (like.shape[0], self._material.components, *like.shape[2:])
        at_rest = self._balance(xp.zeros(shape, dtype=like.dtype, device=like.device), load)
        self._search = PlainSearch(self._response, self._green, -at_rest.forces)
        return self._search, at_rest.energy.tolist()

    def balance(self, load: Load) -> Balance:
        """Return the balance of the search's solution."""
        return self._balance(self.solution, load)

    def stress(self, displacement: Array, load: Load) -> Array:
        """Return the stress, with its fields ordered by component and then by axis."""
        return self._operators.stress(displacement, self._constants, self._mean_gradient(load))

    @cached_property
    def _green(self) -> "Green":
        like = self._constants
        return Green(like.shape[2:], self._steps, self._material.coupling, like)

    def _balance(self, displacement: Array, load: Load) -> Balance:
        given = displacement, self._constants, self._mean_gradient(load)
        totals = sums(self._operators.energy_and_stress(*given), kept_axes=2)
        stress = totals[:, 1:].reshape(len(totals), -1, self._dims)
        return Balance(totals[:, 0], stress, self._operators.forces(*given))

    def _response(self, displacement: Array) -> Array:
        return self._operators.forces(displacement, self._constants)

    def _mean_gradient(self, load: Load) -> Array:
        gradient = np.zeros((self._material.components, self._dims))
        gradient[load] = 1
        return as_fields([gradient.ravel().tolist()], self._constants)


class _Operators:
    """The functions of a displacement, the constants, and perhaps a mean gradient to add."""

    def __init__(self, law: Law, dims: int, steps: Steps) -> None:
        def gradient_and_stress(
            displacement: Fields, constants: Fields, mean: Fields = ()
        ) -> tuple[Rows, Rows]:
            rows = [gradient(part, dims, steps) for part in displacement]
            for index, slope in enumerate(mean):
                rows[index // dims][index % dims] += slope
            return rows, law(constants, rows)

        def stress(*given: Fields) -> Fields:
            return list(chain(*gradient_and_stress(*given)[1]))

        def energy_and_stress(*given: Fields) -> Fields:
            gradient, stress = (list(chain(*rows)) for rows in gradient_and_stress(*given))
            return [sum(a * b for a, b in zip(gradient, stress, strict=True)), *stress]

        def forces(*given: Fields) -> Fields:
            rows = gradient_and_stress(*given)[1]
            return [gradient_transposed(row, steps) for row in rows]

        self.stress, self.forces = Pointwise(stress), Pointwise(forces)
        self.energy_and_stress = Pointwise(energy_and_stress)


_operators = lru_cache(maxsize=8)(_Operators)  # They keep their kernels.


def gradient(field: Array, dims: int, steps: Steps) -> list[Array]:
    """Return the derivative along each axis of a periodic grid, by Willot's finite differences.

    Values sit on voxel corners. A derivative at a voxel's centre is the difference along one axis,
    averaged over the others, which equals a trilinear element with one integration point. The
    averages are left as sums, which only rescales `field`.
    """
    summed = field
    derivatives: list[Array] = []
    for axis in range(-dims, 0):
        derivatives = [part + rolled(part, -1, axis) for part in derivatives]
        ahead = rolled(summed, -1, axis)
        derivatives.append(ahead - summed)
        if axis < -1:
            summed = ahead + summed
    return _per_step(derivatives, steps)


def gradient_transposed(parts: Sequence[Array], steps: Steps) -> Array:
    """Return the adjoint of `gradient`: minus the divergence."""
    dims = len(parts)
    *parts, last = _per_step(parts, steps)
    total = rolled(last, 1, -1) - last
    for axis in reversed(range(-dims, -1)):
        *parts, last = [part + rolled(part, 1, axis + 1) for part in parts]
        total = total - last + rolled(total + last, 1, axis)
    return total


def wave_factors(grid: Grid, steps: Steps) -> list[np.ndarray]:
    """Return each axis's factor of what `gradient` multiplies a wave by, apart from a phase.

    An axis's factors are shaped (derivative, frequency), in the order of `fftfreq`.
    """
    factors = []
    for axis, size in enumerate(grid):
        frequencies = np.fft.fftfreq(size)
        # It is exactly zero at an even axis's highest frequency, where the cosine only rounds to 0.
        summed = np.where(abs(frequencies) < 0.5 - 1e-9, 2 * np.cos(math.pi * frequencies), 0)
        difference = 2 * np.sin(math.pi * frequencies) / (steps[axis] if steps else 1)
        factors.append(np.stack([difference if n == axis else summed for n in range(len(grid))]))
    return factors


def _per_step(parts: Sequence[Array], steps: Steps) -> list[Array]:
    return [part / step for part, step in zip(parts, steps, strict=True)] if steps else list(parts)


class Green:
    """The Green's operator: the reference material's displacements under forces, by FFT."""

    def __init__(self, grid: Grid, steps: Steps, coupling: float, like: Array) -> None:
        """Prepare for arrays of fields of the same library, device and type as `like`."""
        xp = namespace_of(like)
        self._fft, self._grid = _fft_for(like), tuple(grid)
        factors = wave_factors(grid, steps)
        factors[-1] = factors[-1][:, : grid[-1] // 2 + 1]
        waves = [
            math.prod(xp.astype(placed_like(factor, like), like.dtype) for factor in np.ix_(*own))
            for own in zip(*factors, strict=True)
        ]
        self._waves = xp.stack(waves)[None, ...]
        squares = xp.sum(self._waves * self._waves, axis=1, keepdims=True)
        # Modes that cause no strain stay at rest.
        self._compliance = 1 / xp.where(squares > 0, squares, math.inf)
        self._coupling = as_fields([[coupling]], self._waves)

    def __call__(self, forces: Array) -> Array:
        axes = tuple(range(2, forces.ndim))
        spectra = self._fft.rfftn(forces, axes=axes)
        spectra = _yielding(spectra, self._waves, self._compliance, self._coupling)
        return self._fft.irfftn(spectra, s=self._grid, axes=axes)


def _fft_for(values: Array) -> Any:
    if is_cupy(values):
        import cupy

        return cupy.fft  # array-api-compat's would copy each result.
    return scipy.fft if (xp := namespace_of(values)) is np else xp.fft


def yielding(forces: Fields, wave: Fields, compliance: Any, coupling: Any) -> list[Any]:
    """Return the reference's response to one wave of forces, where `compliance` is 1/|wave|²."""
    if len(forces) == 1:
        return [forces[0] * compliance]
    first, *rest = (force * part for force, part in zip(forces, wave, strict=True))
    along = sum(rest, first) * (compliance * coupling)
    return [(force - along * part) * compliance for force, part in zip(forces, wave, strict=True)]


@Pointwise
def _yielding(forces: Fields, wave: Fields, compliance: Fields, coupling: Fields) -> Fields:
    return yielding(forces, wave, compliance[0], coupling[0])
