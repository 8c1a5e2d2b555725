"""Runs a cell in a child process, and watches its time and memory from outside.

The watching shares no interpreter with the work, so it neither waits for the work's global lock
nor takes it.
"""

import multiprocessing
import os
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from multiprocessing.connection import Connection
from typing import Any

from mkscale.errors import MkscaleError
from mkscale.measure.memory import PeakMemory

TICK_SECONDS = 0.05


@dataclass(frozen=True)
class Outcome:
    status: str
    reason: str | None = None
    result: dict[str, Any] = field(default_factory=dict)


class Link:
    """The child's end of the conversation. Each call waits until the supervisor has acted."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    @contextmanager
    def watching(self, worker_pids: list[int]) -> Iterator[None]:
        """Meanwhile, these processes must stay alive and under the limit."""
        self._ask("watch", worker_pids)
        try:
            yield
        finally:
            self._ask("watch", [])

    def start_peak(self) -> None:
        self._ask("start_peak")

    def read_peak(self) -> int:
        return int(self._ask("read_peak"))

    def finish(self, result: dict[str, Any]) -> None:
        self._ask("finish", result)

    def _ask(self, request: str, payload: object = None) -> Any:
        self._connection.send((request, payload))
        return self._connection.recv()


def supervise(
    work: Callable[[Link], None], *, timeout: float | None = None, worker_limit: int | None = None
) -> Outcome:
    """Run `work` until it calls `finish` or passes a limit. No process outlives this call."""
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe()
    child = context.Process(target=_in_child, args=(work, theirs))
    child.start()
    theirs.close()
    group = child.pid
    assert group is not None
    try:
        return _watch(ours, timeout, worker_limit)
    except (EOFError, ConnectionError):
        raise MkscaleError("The cell crashed; any cause that it gave is above.") from None
    finally:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(group, signal.SIGKILL)
        child.kill()
        child.join()


def _watch(connection: Connection, timeout: float | None, worker_limit: int | None) -> Outcome:
    start = time.monotonic()
    memory = PeakMemory(os.getpid())
    workers: list[int] = []
    timing = False
    payload: Any
    while True:
        request, payload = connection.recv() if connection.poll(TICK_SECONDS) else (None, None)
        if request == "error":
            raise MkscaleError(payload)
        held = memory.sample()
        for pid in workers:
            if not held.get(pid):
                raise MkscaleError(
                    "A worker died. If the machine ran out of memory, use more chunks or fewer "
                    "workers, or set memory_limit to record that as a result."
                )
            if worker_limit and held[pid] > worker_limit:
                when = "in the timed work" if timing else "while getting ready or scoring"
                amounts = f"{held[pid] / 1e6:.0f} MB, over its limit of {worker_limit / 1e6:.0f} MB"
                return Outcome("out_of_memory", f"a worker held {amounts}, {when}")
        if request == "finish":
            return Outcome("ok", result=payload)
        if timeout and time.monotonic() - start > timeout:
            return Outcome("timeout", f"not finished within its timeout of {timeout:g} s")
        if request == "watch":
            workers = payload
        if request in ("watch", "start_peak"):
            memory = PeakMemory(os.getpid())
        if request:
            timing = request == "start_peak"
            connection.send(memory.peak)


def _in_child(work: Callable[[Link], None], connection: Connection) -> None:
    os.setpgid(0, 0)  # one signal then ends this process and all of its workers
    threading.Thread(target=_end_with_parent, daemon=True).start()
    try:
        work(Link(connection))
    except MkscaleError as error:
        connection.send(("error", str(error)))


def _end_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os.killpg(0, signal.SIGKILL)
