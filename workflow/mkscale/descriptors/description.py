"""The table of descriptors, with a row for each sample."""

import math
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import combinations, islice
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from scipy import ndimage

from mkscale.compute import machine
from mkscale.compute.arrays import (
    Array,
    as_samples,
    check_phase_indices,
    computed,
    is_dask,
    parts_of,
    warn_of_lone_cube,
)
from mkscale.descriptors.error_bars import CHECKED_WAVES, ErrorBar, error_of_mean
from mkscale.descriptors.interfaces import area, triple_line
from mkscale.descriptors.paths import relative_path
from mkscale.descriptors.thickness import Mapper, size_counts
from mkscale.errors import InputError, require_whole
from mkscale.physics.tortuosity import crossing_pores
from mkscale.progress import bar_options
from mkscale.spacing import Sizes, Spacing

if TYPE_CHECKING:
    import pandas as pd

PERCENTILES = 10, 50, 90
_MOST_PHASES = 32  # which have 4,960 kinds of triple line
_MOST_ASPECT = 100  # of a voxel
_BYTES_SHARED, _BYTES_EACH_THREAD = 36, 20  # for each voxel, with enough for a figure
_MOST_ERROR = 0.25  # of the fraction or of the rest. Fewer than 16 particles give no bell curve.
_SAMPLES_AT_ONCE = 16  # for each thread

Row = dict[str, float]


def describe(
    x: Array, *, spacing: Sizes | None = None, outside: int | None = None
) -> "pd.DataFrame":
    """Measure each structure's fractions, interfaces, sizes, clusters and paths.

    Parameters
    ----------
    x : array of phase indices, shaped (samples, *grid)
        Or a list of structures of different sizes. A Dask array is computed a block at a time.
    spacing : float or sequence of float, optional
        The voxel's size along each grid axis, which gives lengths their unit. By default, 1.
    outside : int, optional
        The value in `x` that marks what is not specimen, such as the corners around a core.

    Returns
    -------
    pandas.DataFrame
        A row for each sample. For the phases P < Q < R, and the axes A counted from 1:

        - `fractionP`, and its standard error `fractionP_error`, which is NaN if the sample is too
          small to tell;
        - `areaPQ` of the interface and `linePQR` of the triple lines, for each unit of volume;
        - `sizeP_d10`, `sizeP_d50` and `sizeP_d90`: percentiles of the local thickness;
        - `clustersP`: how many parts the phase has, with voxels joined by their faces;
        - `percolatingP_A`: the share of the phase that joins the two faces across an axis;
        - `pathP_A`: the mean shortest path between those faces over the straight one, or inf.

    Examples
    --------
    >>> import numpy as np
    >>> import mkscale
    >>> x = np.zeros((1, 20, 10), int)
    >>> x[0, 6:11] = 1  # a layer across the first axis
    >>> row = mkscale.describe(x, spacing=2).iloc[0]
    >>> row[["fraction1", "area01", "size1_d50", "percolating1_1", "path1_2"]].round(3).tolist()
    [0.25, 0.05, 10.0, 0.0, 1.0]
    """
    import pandas as pd

    x = as_samples(x)
    warn_of_lone_cube(x)
    sides = Spacing.given(1 if spacing is None else spacing).for_grid(x.ndim - 1)
    threads = threads_for(x.shape[1:])
    if outside is not None:
        require_whole("`outside`", outside, 0)
    phases = 2
    for block in _blocks(x):
        check_phase_indices(block)
        phases = max(phases, 1 + int(block.max(initial=0, where=block != outside)))
    samples = (
        Sample(np.where(one == outside, phases, one).astype(np.uint8), phases, sides)
        for block in _blocks(x)
        for one in block
    )
    found = describe_each(samples, x.shape[0], x.shape[1:], threads)
    return pd.DataFrame(one.row for one in found)


def _blocks(x: Array) -> Iterator[np.ndarray]:
    for part in parts_of(x):
        yield from map(computed, part.blocks if is_dask(part) else [part])


class Sample(NamedTuple):
    """A structure to describe."""

    structure: np.ndarray  # of phase indices in uint8, and `phases` itself outside the specimen
    phases: int
    spacing: Spacing


class Description(NamedTuple):
    """A sample's row of descriptors, with each phase's error bar and distribution of sizes."""

    row: Row
    grid: tuple[int, ...]
    error_bars: list[ErrorBar]
    sizes: list[dict[float, int]]  # how many voxels have each local thickness


def threads_for(grid: tuple[int, ...]) -> int:
    """Return how many threads have a core and the memory for samples of this grid, or refuse."""
    voxels, free = math.prod(grid), machine.free_memory()
    if (needed := voxels * (_BYTES_SHARED + _BYTES_EACH_THREAD)) > free:
        raise InputError(
            f"A sample of {'×'.join(map(str, grid))} needs about {needed / 1e9:.2f} GB to "
            f"describe, but only {free / 1e9:.2f} GB are free. Cut it into smaller samples with "
            "`tile`, or use a machine with more memory."
        )
    return min(machine.default_threads(), 1 + (free - needed) // (voxels * _BYTES_EACH_THREAD))


def describe_each(
    samples: Iterator[Sample], count: int, grid: tuple[int, ...], threads: int
) -> Iterator[Description]:
    """Describe the samples in order: large ones in turn on all threads, small ones side by side."""
    from tqdm import tqdm

    with ThreadPoolExecutor(threads) as pool, tqdm(total=count, **bar_options("Describing")) as bar:
        if math.prod(grid) >= machine.LARGE_VOXELS:
            for done, sample in enumerate(samples):

                def advance(share: float, done: int = done) -> None:
                    bar.update(done + share - bar.n)

                yield _describe_one(sample, threads, pool.map, advance)
        else:
            while batch := list(islice(samples, _SAMPLES_AT_ONCE * threads)):
                for description in pool.map(partial(machine.handed_off, _describe_one), batch):
                    bar.update()
                    yield description


def _describe_one(
    sample: Sample,
    threads: int = 1,
    mapper: Mapper = map,
    advance: Callable[[float], object] = lambda _: None,
) -> Description:
    structure, phases, spacing = _checked(sample)
    steps, every = np.array(spacing.proportions), range(phases)
    inside = None
    if (structure == phases).any():
        if not (boxes := ndimage.find_objects((structure < phases).view(np.uint8))):
            raise InputError("`outside` marks every voxel of a sample. Leave that sample out.")
        structure = np.ascontiguousarray(structure[boxes[0]])
        inside = structure < phases
    counts = [np.count_nonzero(structure == phase) for phase in every]
    volume = sum(counts) * math.prod(spacing)

    def interface(meeting: tuple[int, ...]) -> Row:
        name, measure = ("area", area) if len(meeting) == 2 else ("line", triple_line)
        size = measure(structure, meeting, spacing) if all(counts[one] for one in meeting) else 0
        return {name + "".join(map(str, meeting)): size / volume}

    tasks: list[Callable[[], Row]]
    tasks = [partial(interface, meeting) for n in (2, 3) for meeting in combinations(every, n)]
    tasks += [partial(_clusters, structure, phase) for phase in every]
    for axis in range(structure.ndim):
        between = structure if inside is None else structure[_between_faces(inside, axis)]
        tasks += [partial(_crossing, between, phase, axis, steps) for phase in every]

    error_bars = list(mapper(lambda phase: fraction_error(structure == phase, inside), every))
    sizes = [
        {size * min(spacing): count for size, count in sorted(own.items())}
        for own in size_counts(structure, phases, steps, threads, mapper)
    ]
    row = dict.fromkeys(_columns(phases, structure.ndim), math.nan)
    for phase, own in enumerate(sizes):
        row[f"fraction{phase}"] = counts[phase] / sum(counts)
        row[f"fraction{phase}_error"] = error_bars[phase].error
        below = 100 * np.cumsum(list(own.values()))
        for percentile in PERCENTILES if own else ():
            place = np.searchsorted(below, percentile * below[-1] // 100)
            row[f"size{phase}_d{percentile}"] = list(own)[place]
    for done, found in enumerate(mapper(lambda task: task(), tasks), 1):
        row |= found
        advance(done / len(tasks))
    return Description(row, structure.shape, error_bars, sizes)


def _checked(sample: Sample) -> Sample:
    if sample.phases > _MOST_PHASES:
        raise InputError(
            f"There are {sample.phases} phases, counted from 0, but at most {_MOST_PHASES} can be "
            "described. Merge some, or if these are stored values, turn them into indices."
        )
    if max(sample.spacing.proportions) > _MOST_ASPECT:
        raise InputError(
            f"Voxels of {sample.spacing} are over {_MOST_ASPECT} times as long as wide. Check "
            "`spacing`, or describe the slices one by one."
        )
    return sample


def _columns(phases: int, dims: int) -> list[str]:
    every, axes = range(phases), range(1, dims + 1)
    return [
        *(f"fraction{p}{ending}" for p in every for ending in ("", "_error")),
        *(f"area{p}{q}" for p, q in combinations(every, 2)),
        *(f"line{p}{q}{r}" for p, q, r in combinations(every, 3)),
        *(f"size{p}_d{percentile}" for p in every for percentile in PERCENTILES),
        *(f"clusters{p}" for p in every),
        *(f"{name}{p}_{axis}" for name in ("percolating", "path") for p in every for axis in axes),
    ]


def fraction_error(own: np.ndarray, inside: np.ndarray | None) -> ErrorBar:
    """Return the error bar of a phase's share of the specimen, if the sample can tell."""
    fraction = (own if inside is None else own[inside]).mean()
    found = error_of_mean(own, inside) if own.size > CHECKED_WAVES else ErrorBar()
    return found if found.error < _MOST_ERROR * min(fraction, 1 - fraction) else ErrorBar()


def _clusters(structure: np.ndarray, phase: int) -> Row:
    return {f"clusters{phase}": ndimage.label(structure == phase)[1]}


def _between_faces(inside: np.ndarray, axis: int) -> tuple[slice, ...]:
    """Return a specimen without its rough or round ends, which have under half of its section."""
    sections = np.count_nonzero(inside, tuple(set(range(inside.ndim)) - {axis}))
    wide = np.flatnonzero(sections > sections.max() / 2)
    return *[slice(None)] * axis, slice(wide[0], wide[-1] + 1)


def _crossing(structure: np.ndarray, phase: int, axis: int, steps: np.ndarray) -> Row:
    (crossing,) = crossing_pores(own := structure == phase, [axis])
    share = np.count_nonzero(crossing) / (np.count_nonzero(own) or 1)
    name = f"{phase}_{axis + 1}"
    return {f"percolating{name}": share, f"path{name}": relative_path(crossing, axis, steps)}
