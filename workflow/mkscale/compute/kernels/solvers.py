"""The periodic solvers' kernels: the stencil, the Fourier filter and the vector updates."""

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from mkscale.compute.kernels.compiler import (
    Code,
    Kernel,
    Memory,
    Value,
    aligned,
    compiled,
    dot,
    padded,
    remembered,
    transposed,
)
from mkscale.compute.kernels.fourier import Hartley, hartley
from mkscale.compute.machine import Team

Rows = list[list[Value]]  # by component, and then by axis
# It gets a wave's amplitudes, its vector, 1/|vector|² and a constant, and gives the new amplitudes.
Response = Callable[[list[Value], list[Value], Value, Value], list[Value]]

_VECTORS = 2  # of rows, which a filter turns into columns together


@dataclass(frozen=True)
class Layout:
    """A field in memory: components of planes of rows, each row padded to whole vectors.

    In 2-D a plane is one row. Every kernel uses this, so nothing is rearranged between iterations.
    """

    grid: tuple[int, ...]
    components: int
    lanes: int  # of float32

    @property
    def rows(self) -> int:
        return math.prod(self.grid[1:-1])

    @property
    def shape(self) -> tuple[int, int, int, int]:
        # An odd count of rows keeps the planes from competing for the same places in the cache.
        return self.components, self.grid[0], self.rows | 1, padded(self.grid[-1], self.lanes)

    @property
    def strides(self) -> tuple[int, ...]:
        """The distances between components, planes and rows, in values."""
        return tuple(math.prod(self.shape[axis:]) for axis in (1, 2, 3))

    def lanes_of(self, dtype: type) -> int:
        return self.lanes * 4 // np.dtype(dtype).itemsize

    def voxels(self, field: np.ndarray) -> np.ndarray:
        """Return a view without the padding, shaped (component, *grid)."""
        inner = field[:, :, : self.rows, : self.grid[-1]]
        return inner if len(self.grid) == 3 else inner[:, :, 0]


@dataclass(frozen=True)
class Stencil:
    """Willot's gradient, a material law and the divergence, in one pass over a periodic grid.

    A row of voxels gets its stress from the corners around it. That stress then pushes on those
    corners, and what belongs to the next row or the next plane waits in a small scratch array.
    """

    layout: Layout
    law: Callable[[Sequence[Value], Rows], Rows]
    table_shape: tuple[int, ...]  # (constant, phase)
    steps: tuple[float, ...] | None
    dtype: type
    is_loaded: bool  # whether `load`, a mean gradient, is added to the displacement's

    def job(
        self,
        team: Team,
        forces: np.ndarray,
        displacement: np.ndarray,
        phases: np.ndarray,
        table: np.ndarray,
        load: np.ndarray,
    ) -> Callable[..., list[float]]:
        """Return a function that fills `forces`, and sums the energy and, if loaded, the stress.

        Given a count, the function returns only so many of those sums.
        """
        kernel, sums = _kernel(self), aligned(self.sums_shape, self.dtype)
        scratch = aligned((team.size, *self.scratch_shape), self.dtype)
        given = displacement, phases, table, load
        run = team.job(self.layout.grid[0], lambda n: kernel.on(forces, sums, scratch[n], *given))

        def summed(count: int | None = None) -> list[float]:
            run()
            return sums[:count].sum(axis=(1, 2), dtype=np.float64).tolist()

        return summed

    @property
    def lanes(self) -> int:
        return self.layout.lanes_of(self.dtype)

    @property
    def entries(self) -> int:
        return self.layout.components * len(self.layout.grid)

    @property
    def sums_shape(self) -> tuple[int, ...]:
        # Each row has sums of its own, so that they do not depend on the threads.
        count = 1 + self.entries if self.is_loaded else 1
        return count, self.layout.grid[0] * self.layout.rows, self.lanes

    @property
    def scratch_shape(self) -> tuple[int, ...]:
        """Room for a row of stress, and for what waits for the next row and the next plane."""
        return self.entries + self.layout.components * (self.layout.rows + 3), self.layout.shape[-1]


@remembered
def _kernel(stencil: Stencil) -> Kernel:
    def write(code: Code, *arguments: Any) -> None:
        *arrays, start, stop = arguments
        _Writer(stencil, code, *arrays).planes(start, stop)

    kinds = *[stencil.dtype] * 4, np.uint8, stencil.dtype, stencil.dtype, int, int
    return compiled(write, *kinds, lanes=stencil.lanes)


@dataclass(frozen=True)
class _Writer:
    stencil: Stencil
    code: Code
    forces: Memory
    sums: Memory
    scratch: Memory
    displacement: Memory
    phases: Memory
    table: Memory
    load: Memory

    def planes(self, start: Value, stop: Value) -> None:
        # The plane and the row before the first only fill the scratch. Their other results land
        # on the first one's, which then overwrites them.
        layout = self.stencil.layout
        (_, plane_stride, row_stride), planes, rows = layout.strides, layout.grid[0], layout.rows
        sideways = len(layout.grid) - 2  # In 2-D there is no neighbouring row.
        for plane in self.code.between(start - 1, stop):
            for count in self.code.range(rows + sideways):
                row = count - sideways
                corners = [
                    (plane + (planes + up)) % planes * plane_stride
                    + (row + (rows + over)) % rows * row_stride
                    for up, over in itertools.product((0, 1), range(1 + sideways))
                ]
                to_plane, to_row = plane.at_least(start), row.at_least(0)
                self._stress_row(corners, to_plane * rows + to_row)
                self._push_row(self.forces + to_plane * plane_stride + to_row * row_stride, count)

    def _stress_row(self, corners: list[Value], number: Value) -> None:
        stencil, size = self.stencil, self.stencil.layout.grid[-1]
        count, rows, lanes = stencil.sums_shape
        last = (size - 1) // lanes * lanes

        def terms(column: Value | int, inside: int | None = None) -> list[Value]:
            gradient = self._gradient(corners, column, inside)
            stress = stencil.law(self._constants(corners[0] + column, inside), gradient)
            entries = _flat(stress)
            for place in set(self._stress_places):
                (self._scratch_row(place) + column).store(entries[place])
            return [dot(entries, _flat(gradient)), *entries][:count]

        totals = terms(last, inside=size - last)
        if last:
            totals = [
                a + b for a, b in zip(totals, self.code.sums(last, terms, lanes), strict=True)
            ]
        for n, total in enumerate(totals):
            (self.sums + (number + n * rows) * lanes).store(total)

    def _gradient(self, corners: list[Value], column: Value | int, inside: int | None) -> Rows:
        # In a row's last vector, only so many lanes are `inside`, and then the row starts over.
        layout, lanes, gradient = self.stencil.layout, self.stencil.lanes, []
        for component in range(layout.components):
            values = []
            for corner in corners:
                line = self.displacement + component * layout.strides[0] + corner
                here = (line + column).load()
                if inside:
                    order = [n if n < inside else lanes for n in range(1, lanes + 1)]
                    values += [here, here.lanes(order, line.load())]
                else:
                    values += [here, (line + column + 1).load()]
            gradient.append(self._per_step(_derivatives(values)))
        if not self.stencil.is_loaded:
            return gradient
        return [
            [entry + (self.load + (i * len(row) + j)).repeated() for j, entry in enumerate(row)]
            for i, row in enumerate(gradient)
        ]

    def _constants(self, voxel: Value, inside: int | None) -> list[Value]:
        (count, phases), lanes = self.stencil.table_shape, self.stencil.lanes
        found = [
            (self.phases + voxel).look_up(self.table + n * phases, phases) for n in range(count)
        ]
        if not inside:
            return found
        return [
            one.lanes([n if n < inside else lanes for n in range(lanes)], one * 0) for one in found
        ]

    def _push_row(self, forces: Memory, count: Value) -> None:
        layout, lanes = self.stencil.layout, self.stencil.lanes
        size, dims = layout.grid[-1], len(layout.grid)

        def push(column: Value | int, *, is_first: bool = False) -> None:
            pairs = {}
            for place in set(self._stress_places):
                line = self._scratch_row(place)
                here = (line + column).load()
                if is_first:  # Behind it lies the row's end.
                    end = (line + (size - 1)).repeated()
                    pairs[place] = here, here.lanes([lanes, *range(lanes - 1)], end)
                else:
                    pairs[place] = here, (line + (column - 1)).load()
            for component in range(layout.components):
                *others, (here, behind) = (
                    pairs[place] for place in self._stress_places[component * dims :][:dims]
                )
                *across, total = self._per_step([*(a + b for a, b in others), behind - here])
                waiting = self._scratch_row(self.stencil.entries + component * (layout.rows + 3))
                waiting, width = waiting + column, layout.shape[-1]
                if dims == 3:
                    total = _exchange(waiting, total - across[1], total + across[1])
                    across[0] = _exchange(waiting + width, across[0], across[0])
                force = _exchange(
                    waiting + (count + 2) * width, total - across[0], total + across[0]
                )
                (forces + component * layout.strides[0] + column).store(force)

        push(0, is_first=True)
        if size > lanes:
            for column in self.code.range(size - lanes, lanes):
                push(column + lanes)

    @property
    def _stress_places(self) -> list[int]:
        """The scratch row of each entry. A square stress is symmetric."""
        components, dims = self.stencil.layout.components, len(self.stencil.layout.grid)
        pairs = itertools.product(range(components), range(dims))
        return [min(i, j) * dims + max(i, j) for i, j in pairs]

    def _scratch_row(self, number: int) -> Memory:
        return self.scratch + number * self.stencil.layout.shape[-1]

    def _per_step(self, parts: list[Value]) -> list[Value]:
        steps = self.stencil.steps or [1] * len(parts)
        return [part * (1 / step) for part, step in zip(parts, steps, strict=True)]


def _derivatives(corners: list[Value]) -> list[Value]:
    """Return a voxel's derivatives, from its diagonals. The corners are in C's order."""
    if len(corners) == 4:
        a, b = corners[3] - corners[0], corners[2] - corners[1]
        return [a + b, a - b]
    a, b, c, d = (corners[7 - n] - corners[n] for n in range(4))
    near, far = a + b, c + d
    return [near + far, near - far, (a - b) + (c - d)]


def _exchange(waiting: Memory, own: Value, for_next: Value) -> Value:
    """Add what the neighbour before has left, and leave the next one its share."""
    total = own + waiting.load()
    waiting.store(for_next)
    return total


def _flat(rows: Rows) -> list[Value]:
    return [entry for row in rows for entry in row]


class Filter:
    """A change of each wave of one float32 field, in place, times the number of voxels.

    A wave's vector is a product of the `factors` of each axis, which are shaped (entry, frequency).
    Entry a must be odd in the frequency along axis a, and even in the others. Reading component a
    at the opposite frequency along that axis then makes Hartley's waves act as Fourier's do.
    """

    def __init__(
        self,
        field: np.ndarray,
        layout: Layout,
        factors: Sequence[np.ndarray],
        response: Response,
        constant: float,
        team: Team,
    ) -> None:
        transforms = [hartley(size, layout.lanes) for size in layout.grid]
        count, strip = math.prod(layout.grid[:-1]), _VECTORS * layout.lanes
        panel_size = layout.shape[-1] * layout.components * strip
        room = max(panel_size, *(transform.scratch_size for transform in transforms))
        scratch = aligned((team.size, 2, room), np.float32)
        # The last row is repeated to fill the last strip.
        rows = np.minimum(np.arange(padded(count, strip)), count - 1)
        frequencies = np.unravel_index(rows, layout.grid[:-1])
        shared = math.prod(factor[:, k] for factor, k in zip(factors, frequencies, strict=False))
        products = np.zeros(len(rows), np.float32)
        arguments = (
            field,
            _row_starts(layout, frequencies),
            np.ascontiguousarray(shared, np.float32),
            np.append(factors[-1].T, constant).astype(np.float32),
            products,
            transforms[-1].table,
        )
        kernel = _row_kernel(layout, response, transforms[-1])
        along_rows = team.job(len(rows) // strip, lambda n: kernel.on(*arguments, *scratch[n]))

        def along(axis: int) -> Callable[[], None]:
            own, (slab, stride) = transforms[axis], layout.strides[axis : axis + 2]
            across = math.prod([*layout.grid[axis + 1 : -1], layout.shape[-1]]) // layout.lanes
            return team.job(
                field.size // slab * across,
                lambda n: own.kernel.on(field, own.table, scratch[n, 0], stride, slab, across),
            )

        outer = [along(axis) for axis in range(len(layout.grid) - 1)]
        self._passes, self._products = [*reversed(outer), along_rows, *outer], products[:count]

    def __call__(self) -> float:
        """Filter the field, and return the product of the field before with the field after."""
        for one_pass in self._passes:
            one_pass()
        return float(self._products.sum(dtype=np.float64))


def _row_starts(layout: Layout, frequencies: Sequence[np.ndarray]) -> np.ndarray:
    """Return where each row starts, shaped (component, row)."""
    starts = np.zeros((layout.components, len(frequencies[0])), np.int64)
    for component, axis in itertools.product(range(layout.components), range(len(frequencies))):
        own = frequencies[axis] * _sign(layout, component, axis) % layout.grid[axis]
        starts[component] += own * layout.strides[1 + axis]
    return starts + np.arange(layout.components)[:, None] * layout.strides[0]


def _sign(layout: Layout, component: int, axis: int) -> int:
    return -1 if layout.components > 1 and component == axis else 1


@remembered
def _row_kernel(layout: Layout, response: Response, transform: Hartley) -> Kernel:
    kinds = np.float32, np.int64, *[np.float32] * 6, int, int
    return compiled(partial(_write_rows, layout, response, transform), *kinds, lanes=layout.lanes)


def _write_rows(
    layout: Layout,
    response: Response,
    transform: Hartley,
    code: Code,
    field: Memory,
    starts: Memory,
    shared: Memory,
    own: Memory,
    products: Memory,
    table: Memory,
    scratch: Memory,
    panel: Memory,
    start: Value,
    stop: Value,
) -> None:
    """Filter along the last axis. A strip of rows stays in `panel`, as columns, until finished."""
    lanes, size, dims = layout.lanes, layout.grid[-1], len(layout.grid)
    strip, across = _VECTORS * lanes, _VECTORS * layout.components
    rows, stride = padded(math.prod(layout.grid[:-1]), strip), across * lanes

    def copy(first: Value, *, to_panel: bool) -> None:
        for vector in code.range(across):
            offsets = starts + vector // _VECTORS * rows + first + vector % _VECTORS * lanes
            lines = [field + (offsets + lane).index() for lane in range(lanes)]
            for point in code.range(size, lanes):
                in_field = [line + point for line in lines]
                in_panel = [panel + (point + n) * stride + vector * lanes for n in range(lanes)]
                sources, targets = (in_field, in_panel) if to_panel else (in_panel, in_field)
                values = transposed([source.load() for source in sources])
                for target, value in zip(targets, values, strict=True):
                    target.store(value)

    def respond(row: Value, column: Memory) -> None:
        factors = [(shared + row + entry * rows).load() for entry in range(dims)]
        constant = (own + size * dims).repeated()

        def terms(k: Value) -> list[Value]:
            wave = [factor * (own + k * dims + n).repeated() for n, factor in enumerate(factors)]
            places = [
                column + (k * _sign(layout, part, dims - 1) + size) % size * stride + part * strip
                for part in range(layout.components)
            ]
            before = [place.load() for place in places]
            after = response(before, wave, dot(wave, wave).inverse(), constant)
            for place, value in zip(places, after, strict=True):
                place.store(value)
            return [dot(before, after)]

        (products + row).store(*code.sums(size, terms))

    for index in code.between(start, stop):
        copy(index * strip, to_panel=True)
        code.call(transform.kernel, panel, table, scratch, stride, 0, across, 0, across)
        for offset in code.range(strip, lanes):
            respond(index * strip + offset, panel + offset)
        code.call(transform.kernel, panel, table, scratch, stride, 0, across, 0, across)
        copy(index * strip, to_panel=False)


@remembered
def turning(dtype: type, lanes: int) -> Kernel:
    """Compile `direction = weights[0] * improved + weights[1] * direction`."""

    def write(
        code: Code, direction: Memory, improved: Memory, weights: Memory, start: Value, stop: Value
    ) -> None:
        new, old = weights.repeated(), (weights + 1).repeated()
        for n in code.between(start * lanes, stop * lanes, lanes):
            value = (improved + n).load().converted(direction.element)
            (direction + n).store(new * value + old * (direction + n).load())

    return compiled(write, dtype, np.float32, dtype, int, int, lanes=lanes)


@remembered
def advancing(dtype: type, lanes: int) -> Kernel:
    """Compile `solution += step * direction; residual -= step * response`, with a float32 copy."""

    def write(
        code: Code,
        solution: Memory,
        direction: Memory,
        residual: Memory,
        response: Memory,
        copy: Memory,
        steps: Memory,
        start: Value,
        stop: Value,
    ) -> None:
        step = steps.repeated()
        for n in code.between(start * lanes, stop * lanes, lanes):
            (solution + n).add(step * (direction + n).load())
            left = (residual + n).load() - step * (response + n).load()
            (residual + n).store(left)
            (copy + n).store(left)

    return compiled(write, *[dtype] * 4, np.float32, dtype, int, int, lanes=lanes)
