"""The worker processes of one node. worker_process.py is the other side."""

import json
import os
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Self

from mkscale.compute.gpus import granted
from mkscale.errors import MkscaleError
from mkscale.measure.credentials import Credentials
from mkscale.measure.network import node_name
from mkscale.measure.nodes.launch import find_program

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
    command = [*words, sys.executable, "-P", "-m", "mkscale.measure.worker_process"]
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
