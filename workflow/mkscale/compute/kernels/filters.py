"""Transforming a field, changing each of its waves, and transforming it back, all in place."""

import itertools
import math
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from mkscale.compute.kernels.compiler import Code, Kernel, Memory, Value, compiled, remembered
from mkscale.compute.kernels.hartley import Hartley, hartley
from mkscale.compute.kernels.layout import Layout
from mkscale.compute.kernels.vectors import aligned, dot, padded, transposed
from mkscale.compute.threads import Team

# It gets a wave's amplitudes, its vector, 1/|vector|² and a constant, and gives the new amplitudes.
Response = Callable[[list[Value], list[Value], Value, Value], list[Value]]

_VECTORS = 2  # of rows, which are turned into columns together


class Filter:
    """It works on one float32 field, and multiplies it by the number of voxels too.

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
        """Gives the product of the field before with the field after."""
        for one_pass in self._passes:
            one_pass()
        return float(self._products.sum(dtype=np.float64))


def _row_starts(layout: Layout, frequencies: Sequence[np.ndarray]) -> np.ndarray:
    """Shaped (component, row)."""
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
    """A strip of rows goes to the `panel` as columns, and stays there until it is finished."""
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
