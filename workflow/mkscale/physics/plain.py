"""The problem in plain array code, for any library of the array API standard.

It solves a batch of structures on a GPU. On the CPU it is the reference for `tuned.py`, and takes
its place where compiling is not possible or no gain.
"""

import math
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import scipy  # It loads `fft` on first use, which most jobs never make.

from mkscale.compute.arrays import Array, is_cupy, placed_like, to_host
from mkscale.compute.backend import Fields, Grid, Pointwise, as_fields, namespace_of, rolled, sums
from mkscale.physics.element import Element, Law, Load, Modes, Rows, Signs, compliances, yielding
from mkscale.physics.mesh import Mesh
from mkscale.physics.minimize import Numbers, PlainSearch

# A vector's values on the grid, shaped (sample, component, *nodes). If there are joints, then those
# of the openings follow, shaped (sample, 1, unknown).
Parts = list[Array]


class Balance(NamedTuple):
    """The energy, stress and forces that a batch's displacements cause under a load."""

    energy: np.ndarray  # stress times strain, summed over the voxels
    stress: np.ndarray  # likewise summed, and shaped (sample, component, axis)
    forces: Parts  # They vanish for the exact solution, but where a face is held.


class PlainProblem:
    """A batch of structures, whose displacements and forces are (sample, 1, unknown)."""

    def __init__(self, mesh: Mesh, dtype: type) -> None:
        self._xp, self._element, self._dtype = namespace_of(mesh.phases), mesh.element, dtype
        self._operators = _operators(mesh.element.law, mesh.element.modes)
        self._greens: dict[Signs, Green] = {}
        self.take(mesh)

    def take(self, mesh: Mesh) -> None:
        """Go on to other structures of the same grid, which saves the set-up."""
        xp, phases, self._mesh = self._xp, mesh.phases, mesh
        table: np.ndarray = self._element.table.astype(self._dtype)
        constants = [_taken(placed_like(one, phases), xp.astype(phases, xp.int32)) for one in table]
        self._constants = xp.stack(constants, axis=1)
        self._shape = phases.shape[0], self._element.material.components, *mesh.nodes
        self._size = math.prod(self._shape[1:])
        self._listed = _ListedVoxels(mesh, self._size) if mesh.tail else None

    @property
    def solution(self) -> Parts:
        return self._parts(self._search.solution)

    def start(self, load: Load) -> tuple[PlainSearch, Numbers]:
        """Return a search for the displacements under that load, and its starting energies."""
        like, mesh, signs = self._constants, self._mesh, self._element.signs(load)
        shape = self._shape[0], 1, self._size + mesh.tail
        at_rest = self._balance(self._xp.zeros(shape, dtype=like.dtype, device=like.device), load)
        if signs not in self._greens:
            self._greens[signs] = Green(self._element, mesh.nodes, signs, like)
        jacobi = None
        if self._element.has_joints:
            mesh.fill_jacobi(signs, *self._parts(jacobi := np.zeros(shape, self._dtype)))
            jacobi = placed_like(jacobi, like)
        improve = partial(self._improved, self._greens[signs], jacobi)
        self._search = PlainSearch(self._response, improve, -self._joined(at_rest.forces))
        return self._search, at_rest.energy

    def balance(self, load: Load) -> Balance:
        """Return the balance of the search's solution."""
        return self._balance(self._search.solution, load)

    def _balance(self, vector: Array, load: Load) -> Balance:
        element, mean = self._element, np.zeros((self._shape[1], self._element.dims))
        mean[load] = 1
        fields = as_fields(mean.reshape(1, -1), self._constants)
        given = self._parts(vector)[0], self._constants, fields
        totals = sums(self._operators.energy_and_stress(*given), kept_axes=2)
        energy, stress = totals[:, 0], totals[:, 1:].reshape(-1, *mean.shape)
        forces = [self._operators.forces(*given)]
        if self._listed:
            values, own = self._listed.forces(vector, element.ramps[load])
            energy += sums(values * own)
            stress += np.inner(sums(self._xp.moveaxis(own, 1, 2), kept_axes=2), element.ramps)
            forces = self._listed.added(forces[0], own, self._parts)
        return Balance(energy, stress, forces)

    def _response(self, vector: Array) -> Array:
        forces = [self._operators.forces(self._parts(vector)[0], self._constants)]
        if self._listed:
            forces = self._listed.added(forces[0], self._listed.forces(vector)[1], self._parts)
        return self._joined(forces)

    def _improved(self, green: "Green", jacobi: Array, residual: Array) -> Array:
        on_grid, *openings = self._parts(residual)
        improved = self._joined([green(on_grid), *map(self._xp.zeros_like, openings)])
        return improved if jacobi is None else improved + jacobi * residual

    def _parts(self, vector: Array) -> Parts:
        on_grid = namespace_of(vector).reshape(vector[..., : self._size], self._shape)
        return [on_grid, vector[..., self._size :]] if self._listed else [on_grid]

    def _joined(self, parts: Parts) -> Array:
        flat = [self._xp.reshape(part, (self._shape[0], 1, -1)) for part in parts]
        return self._xp.concat(flat, axis=2) if self._listed else flat[0]


class _ListedVoxels:
    """The voxels of a batch that have openings, in arrays shaped (sample, voxel, unknown)."""

    def __init__(self, mesh: Mesh, size: int) -> None:
        nodes, element, like = mesh.nodes, mesh.element, mesh.phases
        self._xp, length = namespace_of(like), size + mesh.tail
        strides = [math.prod(nodes[axis:]) for axis in range(len(nodes) + 1)]
        # Shorter lists are filled up with voxels of no phase, whose unknowns are opening 0.
        places = _stacked([one.unknowns(strides) - size for one in mesh.joints], int) + size
        is_real = (places < size) | (places >= size + element.material.components)
        places += length * np.arange(len(places))[:, None, None, None]
        # Short sums run along the first axis. Along the last, CuPy gives each a block of threads.
        self._places = placed_like(np.moveaxis(places, -1, 0).copy(), like)
        phases = _stacked([one.phases[:, None] + 1 for one in mesh.joints], int) - 1
        self._matrices = [
            [placed_like(one.astype(float), like) for one in (phases == n, element.matrices[n])]
            for n in np.unique(phases[phases >= 0])
        ]
        # The array API cannot add at indices, so each unknown lists the forces that it gets.
        sources, targets = np.flatnonzero(is_real) // 2 + 1, places[is_real]
        order = np.argsort(targets, kind="stable")
        touched, first, rows, _ = np.unique_all(targets[order])
        table = np.zeros((len(touched) + 1, 2 ** len(nodes)), int)
        table[rows + 1, np.arange(len(rows)) - first[rows]] = sources[order]
        rows = np.zeros((len(places), 1, length), np.int32)
        rows.flat[touched] = np.arange(1, len(table))
        self._sources, self._rows = placed_like(table.T.copy(), like), placed_like(rows, like)

    def forces(self, vector: Array, ramp: np.ndarray | None = None) -> tuple[Array, Array]:
        """Return the voxels' unknowns, with a load's `ramp` added, and the forces on them."""
        # In float32, a matrix would resist a rigid motion.
        values = self._xp.sum(_taken(vector, self._places), axis=0, dtype=self._xp.float64)
        if ramp is not None:
            values += placed_like(ramp, values)
        # A large shift of the whole voxel would only add rounding.
        corners = self._xp.reshape(values, (*values.shape[:2], -1, self._sources.shape[0]))
        values = self._xp.reshape(corners - corners[..., :1], values.shape)
        return values, sum(is_own * (values @ matrix) for is_own, matrix in self._matrices)

    def added(self, on_grid: Array, own: Array, parts_of: Callable[[Array], Parts]) -> Parts:
        """Add the voxels' forces to those on the grid."""
        xp, flat = self._xp, self._xp.reshape(own, (-1,))
        summed = xp.sum(_taken(xp.concat([0 * flat[:1], flat]), self._sources), axis=0)
        more, openings = parts_of(_taken(xp.astype(summed, on_grid.dtype), self._rows))
        return [on_grid + more, openings]


def _taken(values: Array, indices: Array) -> Array:
    xp = namespace_of(values)
    return xp.reshape(xp.take(xp.reshape(values, (-1,)), xp.reshape(indices, (-1,))), indices.shape)


def _stacked(arrays: Sequence[Any], dtype: type) -> np.ndarray:
    """Stack arrays of different shapes, with zeros after the smaller ones."""
    shapes = list(map(np.shape, arrays))
    stack: np.ndarray = np.zeros((len(arrays), *map(max, zip(*shapes, strict=True))), dtype)
    for own, array, shape in zip(stack, arrays, shapes, strict=True):
        own[tuple(map(slice, shape))] = array
    return stack


class _Operators:
    """The functions of a displacement, the constants, and perhaps a mean gradient to add."""

    def __init__(self, law: Law, modes: Modes) -> None:
        dims = 1 + max(axes[-1] for axes, _ in modes)

        def modes_and_stress(
            displacement: Fields, constants: Fields, mean: Fields = ()
        ) -> tuple[Rows, Rows]:
            rows = [modes_of(part, dims, modes) for part in displacement]
            for index, slope in enumerate(mean):
                rows[index // dims][index % dims] += slope
            return rows, law(constants, rows)

        def energy_and_stress(*given: Fields) -> Fields:
            rows, stress = modes_and_stress(*given)
            energy = sum(a * b for a, b in zip(chain(*rows), chain(*stress), strict=True))
            return [energy, *chain(*(row[:dims] for row in stress))]

        def forces(*given: Fields) -> Fields:
            return [_forces_of(row, dims, modes) for row in modes_and_stress(*given)[1]]

        self.forces, self.energy_and_stress = Pointwise(forces), Pointwise(energy_and_stress)


_operators = lru_cache(maxsize=8)(_Operators)  # They keep their kernels.


def modes_of(field: Array, dims: int, modes: Modes) -> list[Array]:
    """Return these modes of each voxel of a periodic grid.

    The means over corners are left as sums, which only rescales `field`.
    """
    parts, wanted = {tuple[int, ...](): field}, dict(modes)
    for axis in range(dims):
        for axes, here in list(parts.items()):
            ahead = rolled(here, -1, axis - dims)
            if (*axes, axis) in wanted:
                parts[*axes, axis] = ahead - here
            if axes or axis < dims - 1:
                parts[axes] = ahead + here
    return [parts[axes] if scale == 1 else parts[axes] * scale for axes, scale in modes]


def _forces_of(stresses: Sequence[Array], dims: int, modes: Modes) -> Array:
    """Return the adjoint of `modes_of`: minus the divergence."""
    pairs = zip(modes, stresses, strict=True)
    parts = {axes: one if scale == 1 else one * scale for (axes, scale), one in pairs}
    last = parts.pop((dims - 1,))
    for axis in reversed(range(dims)):
        for axes, summed in [one for one in parts.items() if axis not in one[0]]:
            if (subtracted := parts.pop((*axes, axis), None)) is None:
                parts[axes] = summed + rolled(summed, 1, axis - dims)
            else:
                parts[axes] = summed - subtracted + rolled(summed + subtracted, 1, axis - dims)
        if axis == dims - 1:
            parts[()] = rolled(last, 1, -1) - last
    return parts[()]


def stress_of(mesh: Mesh, solution: Parts, sample: int, load: Load) -> Rows:
    """Return one sample's stress on the grid of nodes, in NumPy, by component and axis."""
    element = mesh.element
    phases = to_host(mesh.phases[sample, ...]).astype(np.min_scalar_type(element.table.shape[1]))
    displacement, *openings = (to_host(part[sample, ...]) for part in solution)
    rows = [modes_of(part, element.dims, element.stressing_modes) for part in displacement]
    rows[load[0]][load[1]] += 1
    if openings:
        joints = mesh.joints[sample]
        phases.flat[joints.voxels] = joints.phases
        opened = element.corner_modes @ openings[0].reshape(-1, len(rows))[joints.openings]
        for component, axis in np.ndindex(len(rows), element.dims):
            rows[component][axis].flat[joints.voxels] += opened[:, axis, component]
    constants = list(element.table.astype(displacement.dtype)[:, phases])
    return [row[: element.dims] for row in element.law(constants, rows)]


class Green:
    """The Green's operator: the reference material's displacements under forces, by FFT."""

    def __init__(self, element: Element, nodes: Grid, signs: Signs, like: Array) -> None:
        """Prepare for arrays of fields of the same library, device and type as `like`."""
        self._xp = xp = namespace_of(like)
        self._fft, self._nodes, self._signs = _fft_for(like), nodes, signs
        factors = element.wave_factors(nodes, signs)
        if not signs:
            factors[-1] = factors[-1][:, : nodes[-1] // 2 + 1]
        waves = [
            math.prod(xp.astype(placed_like(factor, like), like.dtype) for factor in np.ix_(*own))
            for own in zip(*factors, strict=True)
        ]
        # Modes that cause no strain stay at rest.
        across, less = compliances(
            waves,
            len(nodes),
            element.material.coupling,
            lambda squares: 1 / xp.where(squares > 0, squares, math.inf),
        )
        across /= element.period(nodes) if signs else 1
        self._waves = xp.stack([across, less, *waves[: len(nodes)]])[None, ...]

    def __call__(self, forces: Array) -> Array:
        if self._signs:
            return self._mirrored(_yielding(self._mirrored(forces), self._waves))
        axes = tuple(range(2, forces.ndim))
        spectra = _yielding(self._fft.rfftn(forces, axes=axes), self._waves)
        return self._fft.irfftn(spectra, s=self._nodes, axes=axes)

    def _mirrored(self, fields: Array) -> Array:
        """Return each component's cosine or sine transform along each axis."""
        xp, found = self._xp, []
        for field, signs in zip(xp.unstack(fields, axis=1), self._signs, strict=True):
            for axis, (size, sign) in enumerate(zip(self._nodes, signs, strict=True), 1):
                # A held face bears large forces, whose rounding must not reach the other nodes.
                weights = np.r_[1 + sign, [2 * sign] * (size - 2), 1 + sign]
                weights = weights.reshape(-1, *[1] * (field.ndim - 1 - axis))
                field = field * xp.astype(placed_like(weights, field), field.dtype)
                spectrum = self._fft.rfftn(field, s=(2 * size - 2,), axes=(axis,))
                field = xp.real(spectrum) if sign > 0 else xp.imag(spectrum)
            found.append(field)
        return xp.stack(found, axis=1)


def _fft_for(values: Array) -> Any:
    if is_cupy(values):
        import cupy

        return cupy.fft  # array-api-compat's would copy each result.
    return scipy.fft if (xp := namespace_of(values)) is np else xp.fft


@Pointwise
def _yielding(forces: Fields, waves: Fields) -> Fields:
    return yielding(forces, waves[2:], waves[0], waves[1])
