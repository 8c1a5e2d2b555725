"""Dask's own way to send a CuPy array needs numba or RMM. Without those, it is pickled."""

import sys
from contextlib import suppress
from functools import cache
from importlib import import_module
from typing import Any


def let_cupy_travel() -> None:
    """For a process that may have to send one. Receiving needs nothing."""
    if sys.modules.get("distributed"):
        _make_serializer_optional()


def let_cupy_travel_on(client: Any) -> None:
    """A worker can be asked for a block of the user's before it has run any task of ours."""
    let_cupy_travel()
    if client and not client.asynchronous:
        client.run(let_cupy_travel)


@cache
def _make_serializer_optional() -> None:
    from distributed.protocol import dask_deserialize, dask_serialize

    def register() -> None:
        with suppress(ImportError):
            import_module("distributed.protocol.cupy")

    for dispatch in (dask_serialize, dask_deserialize):
        dispatch.register_lazy("cupy", register)
