"""The solver's kernels: the stencil, single voxels, the Fourier filter and the vector updates."""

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

Rows = list[list[Value]]  # by component, and then by mode
Mode = tuple[int, ...]  # the axes along which a voxel's corners are subtracted, and not summed
# It gets a wave's amplitudes, its factor for each mode and a constant, and gives new amplitudes.
Response = Callable[[list[Value], list[Value], Value], list[Value]]

BLOCK = 1024  # The length of a vector of unknowns is a multiple of this.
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
    """The voxels' modes, a material law and the divergence, in one pass over a periodic grid.

    A row of voxels gets its stress from the corners around it. That stress then pushes on those
    corners, and what belongs to the next row or the next plane waits in a small scratch array.
    """

    layout: Layout
    law: Callable[[Sequence[Value], Rows], Rows]
    table_shape: tuple[int, ...]  # (constant, phase)
    modes: tuple[tuple[Mode, float], ...]  # each with its scale, and those of one axis first
    dtype: type
    ends_in_void: bool  # whether each row does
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
        return self.layout.components * len(self.modes)

    @property
    def sums_shape(self) -> tuple[int, ...]:
        # Each row has sums of its own, so that they do not depend on the threads.
        count = 1 + self.layout.components * len(self.layout.grid) if self.is_loaded else 1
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
            plain = _flat([row[: len(stencil.layout.grid)] for row in stress])
            return [dot(entries, _flat(gradient)), *plain][:count]

        # The stress of a void that is alone in its vector stays 0, as the scratch began.
        is_idle = stencil.ends_in_void and 0 < last == size - 1
        parts = [] if is_idle else [terms(last, inside=size - last)]
        if last:
            parts.append(self.code.sums(last, terms, lanes))
        totals = [sum(rest, first) for first, *rest in zip(*parts, strict=True)]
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
            found = _modes(values)
            gradient.append([found[mode] * scale for mode, scale in self.stencil.modes])
        if self.stencil.is_loaded:
            for n, (i, j) in enumerate(np.ndindex(layout.components, len(layout.grid))):
                gradient[i][j] += (self.load + n).repeated()
        return gradient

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
        size, dims, modes = layout.grid[-1], len(layout.grid), self.stencil.modes

        def push(column: Value | int, *, is_first: bool = False) -> None:
            for component in range(layout.components):
                # These are summed along the row. The axis of the row drops out of their modes.
                parts: dict[Mode, Value] = {}
                places = self._stress_places[component * len(modes) :]
                for (mode, scale), place in zip(modes, places, strict=False):
                    line = self._scratch_row(place)
                    here = (line + column).load()
                    if is_first:  # Behind it lies the row's end.
                        end = (line + (size - 1)).repeated()
                        behind = here.lanes([lanes, *range(lanes - 1)], end)
                    else:
                        behind = (line + (column - 1)).load()
                    rest = tuple(axis for axis in mode if axis < dims - 1)
                    part = (here + behind if rest == mode else behind - here) * scale
                    parts[rest] = parts.get(rest, here * 0) + part
                waiting = self._scratch_row(self.stencil.entries + component * (layout.rows + 3))
                waiting, width = waiting + column, layout.shape[-1]
                total, across = parts[()], parts[0,]
                if dims == 3:
                    total = _exchange(waiting, total, parts[1,])
                    across = _exchange(waiting + width, across, parts.get((0, 1), across * 0))
                force = _exchange(waiting + (count + 2) * width, total, across)
                (forces + component * layout.strides[0] + column).store(force)

        push(0, is_first=True)
        if size > lanes:
            for column in self.code.range(size - lanes, lanes):
                push(column + lanes)

    @property
    def _stress_places(self) -> list[int]:
        """The scratch row of each entry. A square stress is symmetric."""
        components, count = self.stencil.layout.components, len(self.stencil.modes)
        return [min(i, j) * count + max(i, j) for i, j in np.ndindex(components, count)]

    def _scratch_row(self, number: int) -> Memory:
        return self.scratch + number * self.stencil.layout.shape[-1]


def _modes(corners: list[Value]) -> dict[Mode, Value]:
    """Return a voxel's modes from its corners, in C's order. Only those in use are compiled."""
    diagonals = [(corners[-1 - n], corners[n]) for n in range(len(corners) // 2)]
    rises, sums = [a - b for a, b in diagonals], [a + b for a, b in diagonals]
    if len(corners) == 4:
        return {(0,): rises[0] + rises[1], (1,): rises[0] - rises[1], (0, 1): sums[0] - sums[1]}
    (a, b, c, d), (e, f, g, h) = rises, sums
    return {
        (0,): (a + b) + (c + d),
        (1,): (a + b) - (c + d),
        (2,): (a - b) + (c - d),
        (0, 1): (e + f) - (g + h),
        (0, 2): (e - f) + (g - h),
        (1, 2): (e - f) - (g - h),
        (0, 1, 2): (a - b) - (c - d),
    }


def _exchange(waiting: Memory, summed: Value, subtracted: Value) -> Value:
    """Add what the neighbour before has left, and leave the next one its share."""
    total = summed - subtracted + waiting.load()
    waiting.store(summed + subtracted)
    return total


def _flat(rows: Rows) -> list[Value]:
    return [entry for row in rows for entry in row]


@remembered
def single_voxels(dtype: type, lanes: int, size: int, corners: int) -> Kernel:
    """Compile the forces of listed voxels, each of which has `size` unknowns and a matrix.

    An unknown is the sum of `load` and of two `values`, and its force is added to both places.
    `sums` gets the total forces, and then a vector of the energy. The work is in float64, since a
    rounded matrix would resist a rigid motion.
    """
    width = padded(size, lanes)

    def write(
        code: Code,
        forces: Memory,
        values: Memory,
        places: Memory,
        phases: Memory,
        matrices: Memory,
        load: Memory,
        scratch: Memory,
        sums: Memory,
        count: Value,
    ) -> None:
        for voxel in code.range(count):
            own, matrix = (
                places + voxel * (2 * size),
                matrices + (phases + voxel).index() * size * width,
            )
            found = [load.load() * 0] * (width // lanes)
            for n in range(size):
                pair = (values + (own + 2 * n + m).index() for m in (0, 1))
                value = sum(
                    (one.repeated().converted(load.element) for one in pair), (load + n).repeated()
                )
                if n % corners == 0:  # A large shift of the whole voxel would only add rounding.
                    first = value
                value -= first
                (scratch + width + n).single.store(value.lanes([0]))
                row = matrix + n * width
                found = [
                    so_far + value * (row + m * lanes).load() for m, so_far in enumerate(found)
                ]
            for m, force in enumerate(found):
                (scratch + m * lanes).store(force)
                (sums + m * lanes).add(force)
            for n, m in np.ndindex(size, 2):
                (forces + (own + 2 * n + m).index()).single.add((scratch + n).single.load())
            given = [(scratch + width + m * lanes).load() for m in range(len(found))]
            (sums + width).add(dot(found, given))

    kinds = dtype, dtype, np.int64, np.uint8, *[np.float64] * 4, int
    return compiled(write, *kinds, lanes=lanes)


class Filter:
    """A change of each wave of one float32 field, in place, times the voxels of a period.

    A wave's modes are products of the `factors` of each axis, which are shaped (mode, frequency).
    `signs` are those of each component's mirror image along each axis, and none if it is periodic.
    Then the derivative along axis a is odd in that frequency alone. Reading component a at the
    opposite frequency along that axis makes Hartley's waves act as Fourier's do.
    """

    def __init__(
        self,
        field: np.ndarray,
        layout: Layout,
        factors: Sequence[np.ndarray],
        signs: Sequence[Sequence[int]],
        response: Response,
        constant: float,
        team: Team,
    ) -> None:
        transforms = [hartley(size, layout.lanes, bool(signs)) for size in layout.grid]
        tables = [
            np.stack([transform.tables[own[axis] if signs else 0] for own in signs or [()]])
            for axis, transform in enumerate(transforms)
        ]
        flips = layout.components > 1 and not signs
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
            _row_starts(layout, frequencies, flips),
            np.ascontiguousarray(shared, np.float32),
            np.append(factors[-1].T, constant).astype(np.float32),
            products,
            tables[-1],
        )
        kernel = _row_kernel(
            layout, response, transforms[-1], len(factors[0]), len(tables[-1]), flips
        )
        along_rows = team.job(len(rows) // strip, lambda n: kernel.on(*arguments, *scratch[n]))

        def along(axis: int, part: np.ndarray, table: np.ndarray) -> Callable[[], None]:
            own, (slab, stride) = transforms[axis], layout.strides[axis : axis + 2]
            across = math.prod([*layout.grid[axis + 1 : -1], layout.shape[-1]]) // layout.lanes
            return team.job(
                part.size // slab * across,
                lambda n: own.kernel.on(part, table, scratch[n, 0], stride, slab, across),
            )

        outer = [
            along(axis, part, table)
            for axis, own in enumerate(tables[:-1])
            for part, table in zip(field.reshape(len(own), -1), own, strict=True)
        ]
        self._passes, self._products = [*reversed(outer), along_rows, *outer], products[:count]

    def __call__(self) -> float:
        """Filter the field, and return the product of the field before with the field after."""
        for one_pass in self._passes:
            one_pass()
        return float(self._products.sum(dtype=np.float64))


def _row_starts(layout: Layout, frequencies: Sequence[np.ndarray], flips: bool) -> np.ndarray:
    """Return where each row starts, shaped (component, row)."""
    starts = np.zeros((layout.components, len(frequencies[0])), np.int64)
    for component, axis in np.ndindex(layout.components, len(frequencies)):
        own = frequencies[axis] * (-1 if flips and component == axis else 1) % layout.grid[axis]
        starts[component] += own * layout.strides[1 + axis]
    return starts + np.arange(layout.components)[:, None] * layout.strides[0]


@remembered
def _row_kernel(layout: Layout, *settings: Any) -> Kernel:
    kinds = np.float32, np.int64, *[np.float32] * 6, int, int
    return compiled(partial(_write_rows, layout, *settings), *kinds, lanes=layout.lanes)


def _write_rows(
    layout: Layout,
    response: Response,
    transform: Hartley,
    modes: int,
    tables: int,
    flips: bool,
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

    def transform_panel() -> None:
        each, table_size = across // tables, max(one.size for one in transform.tables.values())
        for n in range(tables):
            arguments = table + n * table_size, scratch, stride, 0, across, n * each, (n + 1) * each
            code.call(transform.kernel, panel, *arguments)

    def respond(row: Value, column: Memory) -> None:
        factors = [(shared + row + mode * rows).load() for mode in range(modes)]
        constant = (own + size * modes).repeated()

        def terms(k: Value) -> list[Value]:
            wave = [factor * (own + k * modes + n).repeated() for n, factor in enumerate(factors)]
            places = [column + k * stride + part * strip for part in range(layout.components)]
            if flips:
                places[-1] = column + (k * -1 + size) % size * stride + (dims - 1) * strip
            before = [place.load() for place in places]
            after = response(before, wave, constant)
            for place, value in zip(places, after, strict=True):
                place.store(value)
            return [dot(before, after)]

        (products + row).store(*code.sums(size, terms))

    for index in code.between(start, stop):
        copy(index * strip, to_panel=True)
        transform_panel()
        for offset in code.range(strip, lanes):
            respond(index * strip + offset, panel + offset)
        transform_panel()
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
def smoothing(dtype: type, lanes: int) -> Kernel:
    """Compile `improved += weights * residual`, and each block's sum of that times `residual`."""

    def write(code: Code, *arguments: Any) -> None:
        improved, residual, weights, sums, start, stop = arguments

        def terms(first: Value, offset: Value) -> list[Value]:
            left = (residual + first + offset).load()
            change = left * (weights + first + offset).load().converted(residual.element)
            (improved + first + offset).add(change)
            return [change * left]

        for block in code.between(start, stop):
            (sums + block * lanes).store(*code.sums(BLOCK, partial(terms, block * BLOCK), lanes))

    return compiled(write, np.float32, dtype, np.float32, dtype, int, int, lanes=lanes)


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
