"""Which pores join the two end faces. No others carry any flux."""

import numpy as np
from scipy import ndimage


def crossing_pores(pores: np.ndarray, axes: tuple[int, ...]) -> list[np.ndarray]:
    """For each of the `axes`, a mask of the clusters that touch both of its end faces."""
    clusters, count = ndimage.label(pores)
    masks = []
    for axis in axes:
        touches = np.zeros((2, count + 1), bool)
        for end in (0, -1):
            touches[end, np.moveaxis(clusters, axis, 0)[end]] = True
        crosses = touches[0] & touches[-1]
        crosses[0] = False  # the other phases
        masks.append(crosses[clusters])
    return masks
