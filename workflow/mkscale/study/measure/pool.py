"""The worker processes of one node. Run as a program, this module is one of them."""

import ctypes
import faulthandler
import gc
import os
import pickle
import subprocess
import sys
import threading
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Any, Self

from mkscale.compute.machine import granted
from mkscale.errors import MkscaleError
from mkscale.study.cells import engine_kind, make_importable
from mkscale.study.machine import THREAD_VARIABLES, find_program, node_name
from mkscale.study.measure.network import Access

WORKER_MODULE = "mkscale.study.measure.pool"
WRAPPER_SECONDS = 600  # for a profiler to write its report
# The warm-up would import these anyway, while the client could only wait.
_USED_BY_TASKS = {
    "spectral": ["io.store", "model.pca_solver", "model.features", "compute.kernels.compiler"],
    "pymks": ["io.store", "study.engines.pymks"],
}


def cell_environment(threads: int) -> dict[str, str]:
    """Return the variables that every process of a cell gets, whichever engine it runs."""
    return {
        # A worker's parallelism is its Dask threads. Each library keeps to the one that calls it.
        **dict.fromkeys(THREAD_VARIABLES, "1"),
        "ZARR_THREADING__MAX_WORKERS": str(threads),
        # Dask's own 64 kB hands memory back so eagerly that page faults cost more than the FFTs.
        "MALLOC_TRIM_THRESHOLD_": str(2**28),
        # Above a batch of samples. Larger buffers, such as a chunk's, would linger in the heap.
        "MALLOC_MMAP_THRESHOLD_": str(2**24),
    }


@dataclass(frozen=True)
class WorkerSettings:
    """What all workers of a cell have in common."""

    threads: int
    memory_limit: int | None
    gpus: int = 0  # of each node, which its workers share
    wrapper: Sequence[str] = ()  # a command to start each one under; {worker} is filled in
    factory: str = ""  # of the cell's engine


class Workers:
    """Worker processes, which import while they wait for `connect`, and end with the context.

    They have no nanny, whose restart would pass a rerun off as one slow run.
    """

    def __init__(self, count: int, settings: WorkerSettings, access: Access, scratch: Path) -> None:
        environments = granted().shared_out(settings.gpus, count) if settings.gpus else [{}] * count
        self._wrapper = settings.wrapper
        self.processes = [self._start(index, own) for index, own in enumerate(environments)]
        self._send((settings, access, scratch))  # A command line would show the key to everyone.

    def connect(self, scheduler: str) -> None:
        self._send(scheduler)

    def ended(self) -> list[int]:
        """Return the exit status of each worker that has ended."""
        return [process.returncode for process in self.processes if process.poll() is not None]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        try:
            if self._wrapper and not failure:
                self._wait_for_wrappers()
        finally:
            for process in self.processes:
                with process:
                    process.kill()

    def _start(self, index: int, own: dict[str, str]) -> "subprocess.Popen[Any]":
        words = [word.replace("{worker}", f"{node_name()}-{index}") for word in self._wrapper]
        if words:
            words[0] = find_program(words[0], "gpu_wrapper in the config")
        environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)} | own
        command = [*words, sys.executable, "-P", "-m", WORKER_MODULE]
        return subprocess.Popen(command, bufsize=0, stdin=subprocess.PIPE, env=environment)

    def _send(self, message: object) -> None:
        for process in self.processes:
            assert process.stdin is not None
            with suppress(BrokenPipeError):  # Waiting for the workers will report that.
                process.stdin.write(pickle.dumps(message))

    def _wait_for_wrappers(self) -> None:
        name = self._wrapper[0]
        for process in self.processes:
            assert process.stdin is not None
            process.stdin.close()
        try:
            statuses = [process.wait(WRAPPER_SECONDS) for process in self.processes]
        except subprocess.TimeoutExpired:
            late = f"{name} had not ended {WRAPPER_SECONDS} s after its worker."
            raise MkscaleError(late) from None
        if any(statuses):
            raise MkscaleError(f"{name} ended with the statuses {statuses}. Its report says why.")


def _be_worker() -> None:
    """Read the settings and the scheduler's address from the input, and work until it closes."""
    faulthandler.enable()  # so that the log shows where it crashed
    settings, access, scratch = _receive()
    make_importable(settings.factory)
    gc.disable()
    from mkscale.study.measure.cluster import run_worker

    for module in _USED_BY_TASKS.get(engine_kind(settings.factory), []):
        import_module(f"mkscale.{module}")
    gc.freeze()  # no collection need walk through all that was imported
    gc.enable()
    scheduler = _receive()
    threading.Thread(target=_end_with_input, args=(bool(settings.wrapper),), daemon=True).start()
    run_worker(scheduler, settings, access, scratch)
    threading.Event().wait()


def _receive() -> Any:
    try:
        return pickle.load(sys.stdin.buffer)
    except EOFError:
        sys.exit()


def _end_with_input(wrapped: bool) -> None:
    while os.read(sys.stdin.fileno(), 1):
        pass
    if wrapped:
        ctypes.PyDLL(None).exit(0)  # a profiler collects its last records in C's exit handlers
    os._exit(0)


if __name__ == "__main__":
    _be_worker()
