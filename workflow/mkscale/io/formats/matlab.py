"""MATLAB files. Axes keep MATLAB's order, so A(i, j, k) is x[i - 1, j - 1, k - 1]."""

from contextlib import suppress
from pathlib import Path

import h5py
import numpy as np
from scipy.io import loadmat, matlab, whosmat

from mkscale.io.formats.base import StoredArray, Unsuitable, at_once, check_size
from mkscale.io.formats.hdf5 import open_hdf5
from mkscale.io.options import ReadOptions

_TYPES = {"double": "f8", "single": "f4", "logical": "u1"}
_TYPES |= {name: name for bits in (8, 16, 32, 64) for name in (f"int{bits}", f"uint{bits}")}


def open_mat(path: Path, options: ReadOptions) -> StoredArray:
    if h5py.is_hdf5(path):
        return open_hdf5(path, options)
    listed = {key: (shape, kind) for key, shape, kind in _variables(path) if kind in _TYPES}
    listed.pop("__function_workspace__", None)  # MATLAB keeps its objects' contents in it.
    key = options.choose_key(path, list(listed))
    name, shape, dtype = f"'{key}' in {path}", listed[key][0], np.dtype(_TYPES[listed[key][1]])
    check_size(name, shape, dtype, "Save it with -v7.3, which can be read in parts.")
    take = at_once(_load, path, key)
    return StoredArray(name, tuple(map(int, shape)), dtype, take, is_matlab=True)


def _variables(path: Path) -> list[tuple[str, tuple[int, ...], str]]:
    with suppress(TypeError):  # SciPy cannot list an object, such as a string or a table.
        return list(whosmat(path))
    check_size(str(path), [path.stat().st_size], np.dtype("u1"), "Save it with -v7.3.")
    listed = []
    with path.open("rb") as file:
        for _, variable in matlab.varmats_from_mat(file):
            with suppress(TypeError):
                listed += whosmat(variable)
    return listed


def _load(path: Path, key: str) -> np.ndarray:
    array = loadmat(path, variable_names=[key])[key]
    if not isinstance(array, np.ndarray) or array.dtype.kind == "c":
        raise Unsuitable("it is sparse or complex. Save full(A), or its real part")
    return array
