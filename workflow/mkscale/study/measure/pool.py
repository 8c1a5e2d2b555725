"""The worker processes of one node, and the launcher that starts them on other nodes."""

import ctypes
import faulthandler
import gc
import json
import os
import subprocess
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass
from importlib import import_module
from pathlib import Path
from typing import Any, Self

from mkscale.compute.machine import granted
from mkscale.errors import MkscaleError
from mkscale.study.axes import make_importable
from mkscale.study.machine import find_program, node_name
from mkscale.study.measure.network import Credentials

_THREAD_VARIABLES = [
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "BLIS_NUM_THREADS",
    "GOTO_NUM_THREADS",
    "VECLIB_MAXIMUM_THREADS",
    "NUMEXPR_NUM_THREADS",
    "NUMBA_NUM_THREADS",
]


def cell_environment(threads: int) -> dict[str, str]:
    return {
        # A worker's parallelism is its Dask threads. Each library keeps to the one that calls it.
        **dict.fromkeys(_THREAD_VARIABLES, "1"),
        "ZARR_THREADING__MAX_WORKERS": str(threads),
        # Dask's own 64 kB hands memory back so eagerly that page faults cost more than the FFTs.
        "MALLOC_TRIM_THRESHOLD_": str(2**28),
        # Above a batch of samples. Larger buffers, such as a chunk's, would linger in the heap.
        "MALLOC_MMAP_THRESHOLD_": str(2**24),
    }


# Starts an agent on every node of a job, through the site's launcher.


# The worker processes of one node. worker_process.py is the other side.


WRAPPER_SECONDS = 600  # for a profiler to write its report

Process = subprocess.Popen[bytes]


@dataclass(frozen=True)
class WorkerSettings:
    scheduler: str  # its address, whose protocol says whether the credentials are used
    credentials: Credentials
    threads: int
    memory_limit: int | None
    gpus: int = 0  # of this node, which its workers share
    wrapper: Sequence[str] = ()  # a command to start each one under; {worker} is filled in
    factory: str = ""  # of the cell's engine


class Workers:
    """They start at once, and import while they wait for `connect`. Leaving the context ends them.

    They have no nanny, whose restart would pass a rerun off as one slow run.
    """

    def __init__(
        self, count: int, gpus: int = 0, wrapper: Sequence[str] = (), factory: str = ""
    ) -> None:
        environments = granted().shared_out(gpus, count) if gpus else [{}] * count
        self._wrapper = wrapper
        self.processes = [_start(wrapper, index, own) for index, own in enumerate(environments)]
        self._send({"factory": factory})

    def connect(self, settings: WorkerSettings, host: str, scratch: Path) -> None:
        # A command line would show the key to everyone.
        self._send({"settings": asdict(settings), "host": host, "scratch": str(scratch)})

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        try:
            if self._wrapper and not failure:
                _let_finish(self.processes, self._wrapper[0])
        finally:
            for process in self.processes:
                with process:
                    process.kill()

    def _send(self, order: dict[str, Any]) -> None:
        for process in self.processes:
            assert process.stdin is not None
            with suppress(BrokenPipeError):  # Waiting for the workers will report that.
                process.stdin.write(json.dumps(order).encode() + b"\n")


@contextmanager
def running_workers(
    count: int, settings: WorkerSettings, host: str, scratch: Path, started: Workers | None = None
) -> Iterator[list[Process]]:
    with started or Workers(count, settings.gpus, settings.wrapper, settings.factory) as workers:
        workers.connect(settings, host, scratch)
        yield workers.processes


def _start(wrapper: Sequence[str], index: int, environment: dict[str, str]) -> Process:
    words = [word.replace("{worker}", f"{node_name()}-{index}") for word in wrapper]
    words[:1] = [find_program(name, "gpu_wrapper in the config") for name in words[:1]]
    paths = {"PYTHONPATH": os.pathsep.join(sys.path)}
    command = [*words, sys.executable, "-P", "-m", "mkscale.study.measure.pool"]
    return subprocess.Popen(command, 0, stdin=subprocess.PIPE, env=os.environ | paths | environment)


def _let_finish(processes: list[Process], name: str) -> None:
    for process in processes:
        assert process.stdin is not None
        process.stdin.close()
    try:
        statuses = [process.wait(WRAPPER_SECONDS) for process in processes]
    except subprocess.TimeoutExpired:
        raise MkscaleError(f"{name} had not ended {WRAPPER_SECONDS} s after its worker.") from None
    if any(statuses):
        raise MkscaleError(f"{name} ended with the statuses {statuses}. Its report says why.")


# One worker process. It reads its settings from its input, and ends when that closes.


# The warm-up would import these anyway, while the client could only wait.
_USED_BY_TASKS = {
    "spectral": ["io.store", "model.pca_solver", "model.features", "compute.kernels.compiler"],
    "pymks": ["io.store", "study.engines.pymks"],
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
    from mkscale.study.measure.cluster import run_worker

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
