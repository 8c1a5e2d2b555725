"""Watches the processes of one node: their memory and load, and each worker's life and limit."""

import os
import signal
import time
from collections.abc import Collection, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from mkscale.errors import MkscaleError
from mkscale.measure.load import CpuSeconds, cpu_seconds
from mkscale.measure.memory import PeakMemory, stat_fields
from mkscale.measure.network import node_name

TICK_SECONDS = 0.05


class OverLimit(Exception):
    """A worker held more than the cell's memory_limit. That is a result, and no error."""


class WorkerDied(MkscaleError):
    """A worker process ended in the middle of a cell."""


def worker_died(status: int | None) -> WorkerDied:
    return WorkerDied(f"A worker {how_it_ended(status)}")


def how_it_ended(status: int | None) -> str:
    """Describe a process's end on this node, from its status as `subprocess` gives it."""
    where = f"on {node_name()}"
    if status is None or status >= 0:
        return f"ended {where}{'' if status is None else f', with status {status}'}. See the log."
    if status == -signal.SIGKILL:
        return (
            f"was killed by SIGKILL {where}. If the machine or the job ran out of memory, use more "
            "chunks or fewer workers, or set memory_limit to record that as a result."
        )
    return f"died of signal {-status} ({signal.strsignal(-status)}) {where}. See the log."


class Reading(NamedTuple):
    """Of one node, since the reading began. It travels as a plain list."""

    peak_bytes: int
    most_bytes: int  # in the whole cell so far, the untimed parts too
    cpu: CpuSeconds

    @classmethod
    def of(cls, sent: Sequence[Any]) -> "Reading":
        return cls(sent[0], sent[1], CpuSeconds(*sent[2]))

    def plus(self, other: "Reading") -> "Reading":
        """With a reading of other processes on the same node."""
        cpu = self.cpu._replace(own=self.cpu.own + other.cpu.own)
        return Reading(self.peak_bytes + other.peak_bytes, self.most_bytes + other.most_bytes, cpu)


class NodeWatch:
    """Covers this process and its descendants, but for those under `apart`."""

    def __init__(self, worker_limit: int | None, apart: Collection[int] = ()) -> None:
        self._limit, self._apart, self._most = worker_limit, apart, 0
        self.watch([])

    def watch(self, worker_pids: Sequence[int]) -> None:
        self._workers, self._timing = worker_pids, False
        self._memory = PeakMemory(os.getpid(), self._apart)

    def start_reading(self) -> None:
        self._memory, self._timing = PeakMemory(os.getpid(), self._apart), True
        self._cpu = cpu_seconds(self._memory.tree.processes.values())

    def reading(self) -> Reading:
        self._timing, cpu = False, cpu_seconds(self._memory.tree.processes.values())
        return Reading(self._memory.peak, self._most, cpu.since(self._cpu))

    def check(self) -> None:
        self._memory.sample()
        self._most = max(self._most, self._memory.peak)
        for pid in self._workers:
            if not (held := self._memory.held_by(pid)):
                raise worker_died(_status_of(pid))
            if self._limit and held > self._limit:
                when = "in the timed work" if self._timing else "while getting ready or scoring"
                amounts = f"{held / 1e6:.0f} MB, over its limit of {self._limit / 1e6:.0f} MB"
                raise OverLimit(f"a worker held {amounts}, {when}")


def _status_of(pid: int) -> int | None:
    """Read how a process ended, which Linux shows until its parent has waited for it."""
    with suppress(OSError, IndexError):
        for _ in range(100):  # It loses its memory first.
            fields = stat_fields(pid)
            if fields[0] == b"Z":
                return os.waitstatus_to_exitcode(int(fields[49]))
            time.sleep(TICK_SECONDS)
    return None
