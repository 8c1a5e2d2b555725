"""CuPy arrays travel pickled.

Dask's own way needs RMM or numba.cuda, which may be missing, or crash with a newer driver or NumPy.
"""

import sys
from typing import Any, NoReturn

import numpy as np


def let_cupy_travel() -> None:
    """Prepare a process that may have to send a CuPy array. Receiving one needs nothing."""
    if sys.modules.get("distributed"):
        from distributed.protocol import dask_deserialize, dask_serialize

        # Dask would import its own way on meeting any of CuPy's types, and may have done so.
        for dispatch in (dask_serialize, dask_deserialize):
            dispatch.register_lazy("cupy", _register)
        if "cupy" in sys.modules:
            _register()


def let_cupy_travel_on(client: Any) -> None:
    """A worker can be asked for a block of the user's before it has run any task of ours."""
    let_cupy_travel()
    if client and not client.asynchronous:
        client.run(let_cupy_travel)


def _register() -> None:
    import cupy
    from distributed.protocol import dask_deserialize, dask_serialize

    dask_serialize.register(cupy.ndarray, _decline)
    dask_deserialize.register(cupy.ndarray, _receive)


def _decline(array: Any) -> NoReturn:
    raise NotImplementedError  # Dask then tries its next serialiser, which is pickle.


def _receive(header: dict[str, Any], frames: list[Any]) -> Any:
    """Rebuild an array that an unprepared process has sent in Dask's own way."""
    import cupy

    layout = {"shape": header["shape"], "dtype": header["typestr"], "strides": header["strides"]}
    return cupy.asarray(np.ndarray(buffer=frames[0], **layout))
