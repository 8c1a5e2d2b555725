"""The periodic problem in plain array code, for any library of the array API standard.

It is the reference for `tuned.py`, and takes its place where compiling is not possible or no gain.
"""

import math
from functools import cached_property
from typing import Any

import numpy as np
import scipy  # It loads `fft` on first use, which most jobs never make.

from mkscale.compute.arrays import Array, placed_like
from mkscale.compute.base import Grid, namespace_of
from mkscale.physics import willot
from mkscale.physics.material import Balance, Load, Material, Rows
from mkscale.physics.minimize import PlainSearch, dot
from mkscale.physics.solver import Steps


class PlainProblem:
    """One structure. Displacements and forces are shaped (component, *grid)."""

    def __init__(self, structure: Array, material: Material, steps: Steps, dtype: type) -> None:
        self._xp = namespace_of(structure)
        self._material, self._steps, self._dtype = material, steps, dtype
        self.take(structure)

    def take(self, structure: Array) -> None:
        """Go on to another structure of the same grid, which saves the set-up."""
        xp = self._xp
        phases = xp.reshape(xp.astype(structure, xp.int32), (-1,))
        self._constants = [
            xp.reshape(xp.take(placed_like(values, structure), phases), structure.shape)
            for values in self._material.constants.astype(self._dtype)
        ]

    @property
    def solution(self) -> Array:
        return self._search.solution

    def start(self, load: Load) -> tuple[PlainSearch, float]:
        """A search for the displacement under that load, and the energy that it starts from."""
        xp, like = self._xp, self._constants[0]
        at_rest = self._balance(xp.stack([xp.zeros_like(like)] * self._material.components), load)
        self._search = PlainSearch(self._response, self._green, -at_rest.forces)
        return self._search, at_rest.energy

    def balance(self, load: Load) -> Balance:
        """What the search's solution causes."""
        return self._balance(self.solution, load)

    def stress(self, displacement: Array, load: Load | None) -> Rows:
        return self._material.law(self._constants, self._gradient(displacement, load))

    @cached_property
    def _green(self) -> "Green":
        like = self._constants[0]
        return Green(like.shape, self._steps, self._material.coupling, like)

    def _balance(self, displacement: Array, load: Load) -> Balance:
        xp, gradient = self._xp, self._gradient(displacement, load)
        stress = self._material.law(self._constants, gradient)
        rows = zip(stress, gradient, strict=True)
        energy = sum(dot(*pair) for row in rows for pair in zip(*row, strict=True))
        sums = [[float(xp.sum(entry, dtype=xp.float64)) for entry in row] for row in stress]
        return Balance(energy, np.array(sums), self._forces(stress))

    def _response(self, displacement: Array) -> Array:
        return self._forces(self.stress(displacement, None))

    def _gradient(self, displacement: Array, load: Load | None) -> Rows:
        rows = [willot.gradient(part, self._steps) for part in self._xp.unstack(displacement)]
        if load:
            rows[load[0]][load[1]] += 1
        return rows

    def _forces(self, stress: Rows) -> Array:
        return self._xp.stack([willot.gradient_transposed(row, self._steps) for row in stress])


class Green:
    """From forces to displacements in the reference material, by FFT."""

    def __init__(self, grid: Grid, steps: Steps, coupling: float, like: Array) -> None:
        """It works on arrays of the same library, device and type as `like`."""
        xp = self._xp = namespace_of(like)
        self._fft: Any = scipy.fft if xp is np else xp.fft
        self._grid, self._coupling = grid, coupling
        factors = willot.wave_factors(grid, steps)
        factors[-1] = factors[-1][:, : grid[-1] // 2 + 1]
        self._waves = [
            math.prod(xp.astype(placed_like(factor, like), like.dtype) for factor in np.ix_(*own))
            for own in zip(*factors, strict=True)
        ]
        squares: Array = sum(wave * wave for wave in self._waves)
        # Modes that cause no strain stay at rest.
        self._compliance = 1 / xp.where(squares > 0, squares, math.inf)

    def __call__(self, forces: Array) -> Array:
        spectra = [self._fft.rfftn(force) for force in self._xp.unstack(forces)]
        spectra = yielding(spectra, self._waves, self._compliance, self._coupling)
        axes = range(len(self._grid))
        return self._xp.stack([self._fft.irfftn(one, s=self._grid, axes=axes) for one in spectra])


def yielding(forces: list[Any], wave: list[Any], compliance: Any, coupling: Any) -> list[Any]:
    """The reference material's response to one wave of forces, where `compliance` is 1/|wave|²."""
    if len(forces) == 1:
        return [forces[0] * compliance]
    first, *rest = (force * part for force, part in zip(forces, wave, strict=True))
    along = sum(rest, first) * (compliance * coupling)
    return [(force - along * part) * compliance for force, part in zip(forces, wave, strict=True)]
