"""One worker process. It reads its settings from its input, and ends when that closes."""

import ctypes
import faulthandler
import gc
import json
import os
import sys
import threading
from importlib import import_module
from pathlib import Path
from typing import Any

from mkscale.factory_names import make_importable
from mkscale.measure.credentials import Credentials
from mkscale.measure.pool import WorkerSettings

# The warm-up would import these anyway, while the client could only wait.
_USED_BY_TASKS = {
    "spectral": ["data.store", "model.matrix", "model.projection", "compute.kernels.compiler"],
    "pymks": ["data.store", "engines.pymks"],
}


def _end_with_input(wrapped: bool) -> None:
    while os.read(sys.stdin.fileno(), 1):
        pass
    if wrapped:
        ctypes.PyDLL(None).exit(0)  # a profiler collects its last records in C's exit handlers
    os._exit(0)


def _next_order() -> dict[str, Any]:
    if not (line := sys.stdin.buffer.readline()):
        sys.exit()
    return json.loads(line)


def main() -> None:
    faulthandler.enable()  # so that the log shows where it crashed
    factory = _next_order()["factory"]
    make_importable(factory)
    gc.disable()
    from mkscale.measure.servers import run_worker

    for module in _USED_BY_TASKS.get(factory, []):
        import_module(f"mkscale.{module}")
    gc.freeze()  # no collection need walk through all that was imported
    gc.enable()
    order = _next_order()
    given = order["settings"]
    settings = WorkerSettings(**given | {"credentials": Credentials(**given["credentials"])})
    threading.Thread(target=_end_with_input, args=(bool(settings.wrapper),), daemon=True).start()
    run_worker(settings, order["host"], Path(order["scratch"]))
    threading.Event().wait()


if __name__ == "__main__":
    main()
