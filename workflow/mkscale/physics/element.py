"""The finite element that each voxel is, and the uniform material that preconditions a solve.

The unknowns sit on the voxels' corners. A *mode* of a voxel subtracts its corners along some axes
and sums them along the others. The modes of one axis are the gradient at its centre, which are
Willot's differences. The others are its hourglass modes.

The words serve for elasticity and conduction alike. For conduction, read potential for
displacement, flux for stress, and sources for forces.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from typing import Any

import numpy as np

from mkscale.compute.arrays import Array
from mkscale.compute.backend import Fields, Grid
from mkscale.physics.solver import Steps

# Modes or their stresses, by component and then by mode, in arrays or in a kernel's vectors.
Rows = list[list[Any]]
# A function from a voxel's constants and its displacement's modes to their stresses.
Law = Callable[[Sequence[Any], Rows], Rows]
Load = tuple[int, int]  # the component and the axis whose mean gradient is 1
Modes = tuple[tuple[tuple[int, ...], float], ...]  # the axes of each, and a factor for its values
Signs = tuple[tuple[int, ...], ...]  # by component and axis; empty if the grid is periodic

# A phase that is weaker than another by more than this makes the material porous.
POROUS_CONTRAST = 100


@dataclass(frozen=True)
class Material:
    """The phases' constants, relative to the uniform reference material of the preconditioner."""

    law: Law
    components: int  # of the displacement
    constants: np.ndarray  # shaped (constant, phase); the last is the shear modulus, or k
    strengths: np.ndarray  # Young's moduli or the conductivities
    unit: float  # of the constants
    coupling: float  # the share by which the reference yields less along a wave than across it
    softest: float  # the least modulus of any phase that is not void, over the reference's
    contrast: float  # between the moduli of those phases
    hourglass: float  # the stiffness of those modes if it is porous, over a trilinear element's

    @cached_property
    def is_porous(self) -> bool:
        return not are_strong(self.strengths).all()


def are_strong(strengths: Array) -> np.ndarray:
    """Return which phases are no pores, beside the strongest."""
    return np.multiply(strengths, POROUS_CONTRAST + 1e-9) >= np.max(strengths)


@dataclass(frozen=True)
class Element:
    """A material on voxels of some shape, in a grid that is periodic or has held faces.

    Willot's element ignores the hourglass modes. Beside a pore, little else would resist them, so
    a porous material gives them some stiffness.
    """

    material: Material
    dims: int
    steps: Steps
    is_periodic: bool

    @property
    def has_joints(self) -> bool:
        """Whether voxels that meet only at an edge or a corner get nodes of their own."""
        return self.material.is_porous

    @property
    def has_thin_phases(self) -> bool:
        """Whether the `table` repeats the phases for struts and walls that are one voxel thick.

        Only hourglass modes resist their bending, so these keep their whole stiffness there.
        """
        return self.material.is_porous and self.material.components > 1

    @cached_property
    def modes(self) -> Modes:
        if not self.material.is_porous:
            return self.all_modes(lambda _: 0)[: self.dims]
        most = 1 if self.has_thin_phases else self.material.hourglass
        return self.all_modes(lambda count: most / 3 ** (count - 1))

    @property
    def stressing_modes(self) -> Modes:
        """The modes on which the stress at a voxel's centre depends."""
        return self.modes[: self.dims]

    def all_modes(self, weight: Callable[[int], float]) -> Modes:
        """Scale each hourglass mode so that its square is its energy, given a weight by order."""
        slopes = [1 / step for step in self.steps or [1] * self.dims]
        return tuple(
            (axes, math.hypot(*(slopes[a] for a in axes)) * (weight(n) ** 0.5 if n > 1 else 1))
            for n in range(1, self.dims + 1)
            for axes in combinations(range(self.dims), n)
        )

    @property
    def law(self) -> Law:
        return _WithHourglass(self.material.law, self.dims)

    @cached_property
    def table(self) -> np.ndarray:
        """The constants of each phase of a mesh. The last also serves for the hourglass modes."""
        table = self._for_mesh(self.material.constants)
        if not self.has_thin_phases:
            return table
        shares = np.repeat([self.material.hourglass, 1], table.shape[1] // 2)
        return np.vstack([table, table[-1] * shares])

    @cached_property
    def strengths(self) -> np.ndarray:
        return self._for_mesh(self.material.strengths[None])[0]

    def _for_mesh(self, table: np.ndarray) -> np.ndarray:
        """Extend a table of the material's phases by a void and by thin ones, where needed."""
        if (self.has_joints or not self.is_periodic) and self.material.strengths.all():
            table = np.pad(table, [(0, 0), (0, 1)])
        return np.tile(table, 1 + self.has_thin_phases)

    @property
    def void(self) -> int:
        return int(self.strengths.argmin())

    def nodes(self, grid: Grid) -> Grid:
        return tuple(grid) if self.is_periodic else tuple(size + 1 for size in grid)

    def signs(self, load: Load) -> Signs:
        """Return the signs with which the solution would go on in the sample's mirror images.

        Where a sign is -1, that component is held on both faces. Otherwise it is free there.
        """
        count, (pulled, along) = self.material.components, load
        if self.is_periodic:
            return ()
        if count == 1:
            return (tuple(-1 if axis == along else 1 for axis in range(self.dims)),)
        return tuple(
            tuple((-1) ** [own, pulled, along].count(axis) for axis in range(self.dims))
            for own in range(count)
        )

    def wave_factors(self, nodes: Grid, signs: Signs = ()) -> list[np.ndarray]:
        """Return each axis's factor of what a mode multiplies a wave by, apart from a phase.

        An axis's factors are shaped (mode, frequency), in the order of `fftfreq` if it is periodic.
        """
        factors = []
        for axis, size in enumerate(nodes):
            frequencies = np.linspace(0, 0.5, size) if signs else np.fft.fftfreq(size)
            # It is exactly zero at the highest frequency, where the cosine only rounds to 0.
            summed = np.where(abs(frequencies) < 0.5 - 1e-9, 2 * np.cos(math.pi * frequencies), 0)
            difference = 2 * np.sin(math.pi * frequencies)
            if len(signs) > 1:  # The derivative of a cosine is minus a sine.
                difference *= -signs[axis][axis]
            own = [
                (difference if axis in axes else summed) * (scale if axis == axes[0] else 1)
                for axes, scale in self.modes
            ]
            factors.append(np.stack(own))
            if signs:  # The first and the last wave have twice the others' mean square.
                factors[-1][:, [0, -1]] *= math.sqrt(2)
        return factors

    def period(self, nodes: Grid) -> int:
        """Return the voxels in one period, which for held faces includes the mirror images."""
        return math.prod(size if self.is_periodic else 2 * (size - 1) for size in nodes)

    @cached_property
    def corner_modes(self) -> np.ndarray:
        """The weight of each corner in each mode, shaped (mode, corner)."""
        corners = 2 * np.array(list(np.ndindex((2,) * self.dims))) - 1
        return np.array([corners[:, axes].prod(axis=1) * scale for axes, scale in self.modes])

    @cached_property
    def matrices(self) -> np.ndarray:
        """Each phase's stiffness matrix, whose unknowns are ordered by component and corner."""
        rows = [np.kron(one, self.corner_modes) for one in np.eye(self.material.components)]
        stresses = [self.law(constants, list(map(list, rows))) for constants in self.table.T]
        return np.einsum("pcmi,cmj->pij", stresses, rows)

    @cached_property
    def ramps(self) -> np.ndarray:
        """A voxel's unknowns under each load, shaped (component, axis, unknown)."""
        ramps = np.linalg.pinv(self.corner_modes[: self.dims]).T
        return np.array([np.kron(one, ramps) for one in np.eye(self.material.components)])


@dataclass(frozen=True)
class _WithHourglass:
    """A law for the gradient, extended to whatever further modes it is given."""

    law: Law
    dims: int

    def __call__(self, constants: Sequence[Any], modes: Rows) -> Rows:
        stress = self.law(constants, [row[: self.dims] for row in modes])
        return [
            [*own, *(constants[-1] * mode for mode in row[self.dims :])]
            for own, row in zip(stress, modes, strict=True)
        ]


def compliances(
    wave: Fields, dims: int, coupling: Any, inverse: Callable[[Any], Any]
) -> tuple[Any, Any]:
    """Return how the reference yields across a wave, and the factor by which less along it."""
    squares = [part * part for part in wave]
    gradient = sum(squares[1:dims], squares[0])
    if len(wave) == dims:
        return (compliance := inverse(gradient)), compliance * coupling
    hourglass = sum(squares[dims + 1 :], squares[dims])
    total = gradient + hourglass
    return inverse(total), inverse(total - hourglass * coupling) * coupling


def yielding(forces: Fields, wave: Fields, compliance: Any, less: Any) -> list[Any]:
    """Return the reference's response to one wave of forces, given its `compliances`."""
    if len(forces) == 1:
        return [forces[0] * compliance]
    first, *rest = (force * part for force, part in zip(forces, wave, strict=False))
    along = sum(rest, first) * less
    return [(force - along * part) * compliance for force, part in zip(forces, wave, strict=False)]
