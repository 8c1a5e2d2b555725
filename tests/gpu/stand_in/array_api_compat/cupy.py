import cupy
from array_api_strict import *  # noqa: F403


def empty(shape, dtype, device):
    return cupy.empty(shape, dtype)


def zeros(shape, dtype, device):
    values = cupy.empty(shape, dtype)
    values[...] = 0
    return values
