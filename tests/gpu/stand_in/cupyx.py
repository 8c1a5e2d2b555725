import numpy as np


def empty_pinned(shape, dtype):
    return np.full(shape, 77, str(dtype).rpartition(".")[2])
