"""Watches the processes of one node: their memory and load, and each worker's life and limit."""

import os
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

from mkscale.errors import MkscaleError
from mkscale.measure.load import CpuSeconds, cpu_seconds
from mkscale.measure.memory import PeakMemory

TICK_SECONDS = 0.05


class OverLimit(Exception):
    """A worker held more than the cell's memory_limit. That is a result, and no error."""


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
        self._cpu = cpu_seconds(self._memory.processes)

    def reading(self) -> Reading:
        self._timing, cpu = False, cpu_seconds(self._memory.processes)
        return Reading(self._memory.peak, self._most, cpu.since(self._cpu))

    def check(self) -> None:
        held = self._memory.sample()
        self._most = max(self._most, self._memory.peak)
        for pid in self._workers:
            if not held.get(pid):
                raise MkscaleError(
                    "A worker died. If the machine or the job ran out of memory, use more chunks "
                    "or fewer workers, or set memory_limit to record that as a result."
                )
            if self._limit and held[pid] > self._limit:
                when = "in the timed work" if self._timing else "while getting ready or scoring"
                amounts = f"{held[pid] / 1e6:.0f} MB, over its limit of {self._limit / 1e6:.0f} MB"
                raise OverLimit(f"a worker held {amounts}, {when}")
