"""Noticing that `x` holds a file's stored values, such as 0 and 255, and not phase indices."""

import warnings
from collections.abc import Sequence

from mkscale.compute.arrays import Array, check_phase_indices, computed, is_dask
from mkscale.compute.base import namespace_of
from mkscale.errors import InputError

# Few structures have this many phases, and it is safe to say that none has the second number.
_MANY_PHASES, _TOO_MANY_PHASES = 32, 64
_REMEDY = (
    "read_structures turns stored values and grey levels into indices; or for an array, pass "
    "x > threshold."
)


def check_indices(
    correlations: Sequence[tuple[int, int]], occur: Sequence[bool], highest: int, *, whole: bool
) -> None:
    """`occur` says for each correlation whether any pair of voxels has its phases.

    Unless the samples are the `whole` of `x`, others may have the phase 0 that these lack.
    """
    absent = [pair for pair, found in zip(correlations, occur, strict=True) if not found]
    start = f"x holds the value {highest}"
    if highest >= _MANY_PHASES:
        for pair in absent:
            if highest >= _TOO_MANY_PHASES and (whole or pair != (0, 0)):
                raise InputError(
                    f"{start}, but no voxels with the phases {pair} that correlations asks for, so "
                    f"its values are not phase indices 0, 1, …. {_REMEDY}"
                )
        warnings.warn(
            f"{start}, which is hardly a phase index 0, 1, …. Only voxels that equal a phase in "
            f"correlations are counted. {_REMEDY}",
            stacklevel=2,
        )
    elif highest > 1 and (skipped := [a for a, b in absent if a == b < highest]):
        warnings.warn(
            f"{start}, but no phase {skipped[0]}, whose statistics are therefore zero. Phase "
            f"indices count 0, 1, …. {_REMEDY}",
            stacklevel=2,
        )


def count_phases(x: Array) -> int:
    """One more than the highest index, and at least two. It reads a Dask array."""
    if is_dask(x):
        import dask.array as da

        lowest, highest = ends = computed(da.stack([x.min(), x.max()]))
    else:
        xp = namespace_of(x)
        lowest, highest = ends = computed(xp.stack([xp.min(x), xp.max(x)]))
    check_phase_indices(ends)
    start = f"x holds the value {int(highest)}, which is hardly a phase index 0, 1, …."
    if highest >= _TOO_MANY_PHASES:
        raise InputError(f"{start} {_REMEDY}")
    if highest >= _MANY_PHASES:
        warnings.warn(f"{start} {_REMEDY}", stacklevel=3)
    elif lowest > 0 and highest > 1:
        warnings.warn(f"x holds no phase 0, but indices count 0, 1, …. {_REMEDY}", stacklevel=3)
    return max(2, int(highest) + 1)
