"""The supervisor, which runs a cell in a child process and watches its time and memory.

The watching shares no interpreter with the work, so it neither waits for the work's global lock
nor takes it.
"""

import faulthandler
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
from mkscale.study.machine import node_name
from mkscale.study.measure.nodes import Nodes
from mkscale.study.measure.watch import (
    TICK_SECONDS,
    NodeReading,
    NodeWatch,
    OverLimit,
    WorkerDied,
    adopt_orphans,
    how_it_ended,
)

_NEWS_SECONDS = 3  # in which the scheduler misses a worker that has died


@dataclass(frozen=True)
class Measurement:
    """How a supervised cell ended, and what its child handed over."""

    status: str  # ok, timeout or out_of_memory
    reason: str | None = None
    result: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def timed_out(cls, timeout: float) -> "Measurement":
        return cls("timeout", f"not finished within its timeout of {timeout:g} s")


class Link:
    """The child's connection to the supervisor. Each call waits until the supervisor has acted."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    def start_nodes(self, scheduler: str) -> None:
        """Have every node start its workers, in a cell that has several nodes."""
        self._ask("start_nodes", scheduler)

    def stop_nodes(self) -> None:
        self._ask("stop_nodes")

    @contextmanager
    def watching(self, worker_pids: list[int]) -> Iterator[None]:
        """Require these workers, and each node's own, to stay alive and under the limit."""
        self._ask("watch", worker_pids)
        try:
            yield
        finally:
            self._ask("unwatch", [])

    def start_reading(self) -> None:
        self._ask("start_reading")

    def readings(self) -> dict[str, NodeReading]:
        """Return each node's reading since `start_reading`, by the node's name."""
        return dict(self._ask("reading"))

    def tell_of_lost(self, tasks: list[str]) -> None:
        """Name the tasks of a worker that has gone. Any thread may, since nothing is answered."""
        self._connection.send(("lost", tasks))

    def finish(self, result: dict[str, Any]) -> None:
        self._ask("finish", result)

    def _ask(self, request: str, payload: object = None) -> Any:
        self._connection.send((request, payload))
        return self._connection.recv()


def supervise(
    work: Callable[[Link], None],
    *,
    timeout: float | None = None,
    worker_limit: int | None = None,
    nodes: Nodes | None = None,
) -> Measurement:
    """Run `work` until it calls `finish` or passes a limit. No process outlives this call."""
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe()
    child = context.Process(target=_in_child, args=(work, theirs))
    child.start()
    theirs.close()
    group = child.pid
    assert group is not None
    lost: list[list[str]] = []  # the tasks of each worker that the scheduler has missed
    try:
        return _watch(ours, timeout, worker_limit, nodes, lost)
    except WorkerDied as death:
        with suppress(EOFError, ConnectionError):
            while not lost and ours.poll(_NEWS_SECONDS):
                if (message := ours.recv())[0] == "lost":
                    lost.append(message[1])
        tasks = f" Its tasks were {', '.join(lost[0][:3])}." if lost and lost[0] else ""
        raise MkscaleError(f"{death}{tasks}") from None
    except OverLimit as passed:
        return Measurement("out_of_memory", str(passed))
    except (EOFError, ConnectionError):
        child.join(_NEWS_SECONDS)
        raise MkscaleError(f"The cell crashed: its client {how_it_ended(child.exitcode)}") from None
    finally:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(group, signal.SIGKILL)
        child.kill()
        child.join()


def _watch(
    connection: Connection,
    timeout: float | None,
    worker_limit: int | None,
    nodes: Nodes | None,
    lost: list[list[str]],
) -> Measurement:
    """Sample the nodes at every tick, and serve the child's requests, until the cell ends."""
    start = time.monotonic()
    # Some launchers start this node's agent as their own child, and it reports for itself.
    here = NodeWatch(worker_limit, apart=[nodes.launcher.pid] if nodes else [])
    watching = True
    payload: Any
    while True:
        asked = connection.poll(TICK_SECONDS)
        if nodes and watching:
            nodes.check()  # first, since a node's trouble also makes the child fail
        request, payload = connection.recv() if asked else (None, None)
        if request == "error":
            raise MkscaleError(payload)
        if request == "lost":
            lost.append(payload)
            continue
        here.check()
        if request == "finish":
            return Measurement("ok", result=payload)
        if timeout and time.monotonic() - start > timeout:
            return Measurement.timed_out(timeout)
        if request:
            watching = watching and request != "unwatch"
            connection.send(_serve(request, payload, here, nodes))


def _serve(request: str, payload: Any, here: NodeWatch, nodes: Nodes | None) -> object:
    """Act on one of `Link`'s requests, here and on any other nodes, and return the answer."""
    is_for_all = request in ("watch", "start_reading", "reading")
    answers = nodes.ask(request) if nodes and is_for_all else {}
    match request:
        case "start_nodes" if nodes:
            nodes.start_workers(payload)
        case "stop_nodes" if nodes:
            nodes.stop_workers()
        case "watch" | "unwatch":
            here.watch(payload)
        case "start_reading":
            here.start_reading()
        case "reading":
            readings = {name: NodeReading.of(sent) for name, sent in answers.items()}
            own, agents = here.reading(), readings.get(node_name())
            return readings | {node_name(): agents.plus(own) if agents else own}
    return None


def _in_child(work: Callable[[Link], None], connection: Connection) -> None:
    os.setpgid(0, 0)  # one signal then ends this process and all of its workers
    adopt_orphans()
    faulthandler.enable()
    threading.Thread(target=_end_with_parent, daemon=True).start()
    try:
        work(Link(connection))
    except MkscaleError as error:
        connection.send(("error", str(error)))


def _end_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os.killpg(0, signal.SIGKILL)
