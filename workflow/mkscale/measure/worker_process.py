"""One worker process. It reads its settings from its input, and ends when that closes."""

import ctypes
import gc
import json
import os
import sys
import threading
from pathlib import Path

from mkscale.measure.credentials import Credentials
from mkscale.measure.pool import WorkerSettings


def _end_with_input(wrapped: bool) -> None:
    while os.read(sys.stdin.fileno(), 1):
        pass
    if wrapped:
        ctypes.PyDLL(None).exit(0)  # a profiler collects its last records in C's exit handlers
    os._exit(0)


def main() -> None:
    order = json.loads(sys.stdin.buffer.readline())
    given = order["settings"]
    settings = WorkerSettings(**given | {"credentials": Credentials(**given["credentials"])})
    threading.Thread(target=_end_with_input, args=(bool(settings.wrapper),), daemon=True).start()
    gc.disable()
    from mkscale.measure.servers import run_worker  # slow, and the input may close meanwhile

    gc.freeze()  # no collection need walk through all that was imported
    gc.enable()
    run_worker(settings, order["host"], Path(order["scratch"]))
    threading.Event().wait()


if __name__ == "__main__":
    main()
