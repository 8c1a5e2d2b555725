"""The arrays that public functions take: checking and moving them, and keeping Dask lazy."""

import math
import sys
import warnings
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from mkscale.errors import InputError

Array: TypeAlias = Any  # NumPy, Dask, CuPy, or another library of the array API standard


def is_dask(x: object) -> bool:
    return hasattr(x, "__dask_graph__")


def is_cupy(x: object) -> bool:
    return "cupy" in sys.modules and isinstance(x, sys.modules["cupy"].ndarray)


def is_on_device(x: object) -> bool:
    """Return whether `x` is computed on in its own library, and not as a NumPy array."""
    if isinstance(x, np.ndarray | np.generic):
        return False
    immutable = type(x).__module__.startswith("jax")
    return is_cupy(x) or (hasattr(x, "__array_namespace__") and not immutable)


def to_host(x: Array) -> np.ndarray:
    if is_cupy(x):
        return sys.modules["cupy"].asnumpy(x)
    return np.array(np.from_dlpack(x, device="cpu")) if is_on_device(x) else np.asarray(x)


def computed(x: Array) -> np.ndarray:
    """Return `x` as a NumPy array, wherever it is and whether or not it is lazy."""
    return to_host(x.compute() if is_dask(x) else x)


def placed_like(values: Array, x: Array) -> Array:
    """Return `values` in the library of `x`, and on its device."""
    if not is_on_device(x):
        return to_host(values)
    if is_on_device(values):
        return values
    if is_cupy(x):
        with sys.modules["cupy"].cuda.Device(x.device.id):
            return sys.modules["cupy"].asarray(values)
    return x.__array_namespace__().asarray(values, device=x.device)


class MixedGrids:
    """Structures of different sizes. `shape` is as if all had the grid of the largest."""

    def __init__(self, structures: Sequence[Array]) -> None:
        self.parts = [as_structures(one[None, ...]) for one in structures]
        if len({part.ndim for part in self.parts}) > 1:
            raise InputError("x holds both 2-D and 3-D structures. Give one kind.")
        self.shape = (len(self.parts), *max((one.shape for one in structures), key=math.prod))
        self.ndim = len(self.shape)

    def __getitem__(self, rows: Any) -> Array:
        chosen = np.arange(len(self.parts))[rows]
        if not chosen.ndim:
            return self.parts[chosen][0, ...]
        return as_samples([self.parts[row][0, ...] for row in chosen])


def parts_of(x: Array) -> list[Array]:
    """Return the samples of `x` in order, as arrays of one grid each."""
    return x.parts if isinstance(x, MixedGrids) else [x]


def joined(parts: Sequence[Array]) -> Array:
    """Return the results for the `parts_of` some samples as one array."""
    return parts[0] if len(parts) == 1 else np.concatenate(parts)  # Dask and CuPy take it over.


def as_samples(x: Array) -> Array:
    """Do as `as_structures` does, but also take a list of structures of different sizes."""
    if isinstance(x, list | tuple) and x and all(hasattr(one, "shape") for one in x):
        return MixedGrids(x) if _is_mixed(x) else as_structures(np.stack(x))
    return x if isinstance(x, MixedGrids) else as_structures(x)


def _is_mixed(x: Array) -> bool:
    return isinstance(x, list | tuple) and len({getattr(one, "shape", ()) for one in x}) > 1


def as_structures(x: Array) -> Array:
    """Check `x`, and return it as a (samples, *grid) array whose blocks hold whole samples."""
    if _is_mixed(x):
        raise InputError("x holds structures of different sizes. Pass each alone, as x[i][None].")
    if isinstance(x, np.ma.MaskedArray) and x.mask.any():
        raise InputError(
            "x is a masked array, whose mask would be lost. Fill it, or for two_point, pass "
            "x.data and mask=~x.mask."
        )
    if not (is_dask(x) or is_on_device(x)):
        x = np.asarray(x)
    if x.ndim not in (3, 4) or 0 in x.shape:
        raise InputError(
            f"x must be shaped (samples, *grid) with a 2-D or 3-D grid, but its shape is "
            f"{x.shape}. Reshape flat samples, and pass a single structure as x[None]."
        )
    if getattr(x.dtype, "kind", "u") not in "buif":
        raise InputError(f"x must hold phase indices 0, 1, …, but its type is {x.dtype}.")
    if not is_dask(x):
        return x
    if np.isnan(x.shape).any():
        raise InputError("x has chunks of unknown size. Call x.compute_chunk_sizes() first.")
    from mkscale.compute.dask_internals import cluster_of, empty_block

    if is_cupy(empty_block(x)):
        from mkscale.compute.cuda.backend import let_cupy_travel_on

        let_cupy_travel_on(cluster_of(x))
    return x.rechunk((tuple(rows for rows in x.chunks[0] if rows), *x.shape[1:]))


def warn_of_lone_cube(x: Array) -> None:
    """Warn of a cube, which a public function cannot tell from a stack of as many squares."""
    if x.ndim == 3 and len(set(x.shape)) == 1 and x.shape[0] > 1:
        warnings.warn(
            f"x has the shape {x.shape}, so it is taken as {x.shape[0]} samples in 2-D. If it is "
            "one volume, pass x[None].",
            stacklevel=3,
        )


def check_phase_indices(block: np.ndarray) -> None:
    if block.dtype.kind in "bu":
        return
    wrong = block < 0
    if block.dtype.kind == "f":
        wrong |= ~np.isfinite(block) | (block != np.floor(block))
    if wrong.any():
        raise InputError(
            f"x must hold phase indices 0, 1, …, but it holds {block[wrong][0]}. "
            "Apply a threshold to grey levels first, as in x > 0.5 or in read_structures."
        )


def volume_fractions(x: np.ndarray, phases: int) -> np.ndarray:
    """Return the share of each phase in each sample, shaped (samples, phases)."""
    counts = [[np.count_nonzero(sample == phase) for phase in range(phases)] for sample in x]
    return np.array(counts) / x[0].size


def lazily_for(x: Array, function: Callable[..., Any]) -> Callable[..., Any]:
    """Return the function, which is delayed if `x` is a Dask array."""
    return sys.modules["dask"].delayed(function) if is_dask(x) else function


def map_samples(
    function: Callable[..., np.ndarray],
    x: Array,
    shape: tuple[int, ...],
    *further: Any,
    dtype: type = np.float64,
) -> Array:
    """Apply `function`, which makes an array of `shape` from each sample in a block.

    It also gets the `further` arguments, which may be lazy if `x` is. The result is in the library
    of `x`, and on its device.
    """
    if isinstance(x, MixedGrids):
        return joined([map_samples(function, one, shape, *further, dtype=dtype) for one in x.parts])
    if not is_dask(x):
        return placed_like(function(x, *further), x)
    from mkscale.compute.dask_internals import empty_block

    # Dask fuses a step with the reading before it only if the step drops no axis, so results
    # keep the input's axes, at length 1, until the end.
    padding = (1,) * (x.ndim - 1 - len(shape))
    new_axes = range(x.ndim, 1 + len(shape))
    result = x.map_blocks(
        _apply,
        _for_tasks(function, x),
        shape + padding,
        *further,
        chunks=(x.chunks[0], *shape, *padding),
        new_axis=list(new_axes) or None,
        token=getattr(function, "__name__", type(function).__name__.lower()),
        meta=placed_like(np.empty((0,) * (1 + len(shape + padding)), dtype), empty_block(x)),
    )
    if not padding:
        return result
    import dask.array as da

    # Indexing would do the same, but have every worker import `dask.array`.
    kept, meta = tuple(range(1 + len(shape))), empty_block(result).reshape((0,) * (1 + len(shape)))
    return da.blockwise(_unpadded, kept, result, tuple(range(result.ndim)), meta=meta)


def beside(x: Array, table: np.ndarray) -> Array:
    """Return a table with a row for each sample, such that `map_samples` splits it as `x`."""
    if not is_dask(x):
        return table
    import dask.array as da

    padded = table.reshape(*table.shape, *(1,) * (x.ndim - 2))
    return da.from_array(padded, chunks=(x.chunks[0], *padded.shape[1:]))


def _unpadded(nested: Any) -> Array:
    """Drop the padding axes of a block, which Dask wraps in a list for each of them."""
    return _unpadded(nested[0])[..., 0] if isinstance(nested, list) else nested


def _for_tasks(function: Callable[[np.ndarray], np.ndarray], x: Array) -> Any:
    """Return `function` as one key that tasks share, so a worker fetches a large model once.

    But Dask sends up to two tasks for each thread to the worker that holds their input, and
    leaves the other workers idle. So few tasks each get a copy instead.
    """
    from dask.delayed import delayed

    from mkscale.compute.dask_internals import cluster_of

    client = cluster_of(x)
    if client and not client.asynchronous and x.npartitions <= 2 * sum(client.nthreads().values()):
        return function
    return delayed(function, traverse=False)


def _apply(
    block: np.ndarray, function: Callable[..., np.ndarray], shape: tuple[int, ...], *further: Any
) -> np.ndarray:
    return placed_like(function(block, *further), block).reshape(len(block), *shape)
