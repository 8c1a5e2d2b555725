"""Peak memory of a tree of processes, read from outside them."""

import ctypes
import os
import re
import sys
import time
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

import psutil

_HIGH_WATER = re.compile(rb"VmHWM:\s*(\d+) kB")
_SHARING_TIME = 0.05  # the share of the time that may go to finding shared pages
_SET_CHILD_SUBREAPER = 36


def adopt_orphans() -> None:
    """Keep a descendant in this process's tree even when its parent ends, as a daemon's does."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


class ProcessTree:
    """A process and its descendants, but for the children in `apart` and theirs."""

    def __init__(self, root: int, apart: Collection[int] = ()) -> None:
        self.processes = {root: psutil.Process(root)}
        self.parents: dict[int, int] = {}
        self._seen = {root, *apart}
        self.update()

    def update(self) -> None:
        """Look only at the machine's new processes, since a node may have thousands."""
        running, parents = set(psutil.pids()), {}
        for pid in running - self._seen:
            with suppress(psutil.Error):
                parents[pid] = (process := psutil.Process(pid)), process.ppid()
        self._seen = running
        self.processes = {pid: kept for pid, kept in self.processes.items() if pid in running}
        while joining := [pid for pid, (_, parent) in parents.items() if parent in self.processes]:
            for pid in joining:
                self.processes[pid], self.parents[pid] = parents.pop(pid)

    def family(self, pid: int) -> list[int]:
        """Return that process and its descendants."""
        children = [child for child in self.processes if self.parents.get(child) == pid]
        return [pid, *(member for child in children for member in self.family(child))]


class PeakMemory:
    """The most that a tree of processes has held since this was made, however it has grown.

    Each `sample` reads and resets the kernel's high-water marks, so no spike is too short to be
    seen. Finding the pages that a process shares takes 10 to 30 ms and stalls it. So that is done
    at the start, and then only for newcomers and their parents, whose pages a fork shares.
    """

    def __init__(self, root: int, apart: Collection[int] = ()) -> None:
        self.tree = ProcessTree(root, apart)
        self._shared = {pid: _shared_bytes(one) for pid, one in self.tree.processes.items()}
        self._sharing, self._due = set[int](), 0.0
        self.peak = 0
        self.sample()
        self.peak = 0  # that sample held the marks from before

    def sample(self) -> None:
        earlier, before = set(self.tree.processes), dict(self._shared)
        self.tree.update()
        processes = self.tree.processes
        if (start := time.monotonic()) >= self._due:
            # Between vfork and exec a child seems to hold all that its parent does. So a
            # newcomer waits for its second sample, when its mark still shows its past.
            for pid in earlier - self._shared.keys():
                self._sharing |= {pid, self.tree.parents[pid]}
            self._sharing &= processes.keys()
            self._shared = {
                pid: _shared_bytes(process) if pid in self._sharing else self._shared[pid]
                for pid, process in processes.items()
                if pid in self._sharing or pid in self._shared
            }
            self._due = start + (time.monotonic() - start) / _SHARING_TIME
        self._highs = {pid: _recent_high(processes[pid]) for pid in self._shared.keys() & processes}
        # A mark may be from before the sharing ended.
        self._own = {
            pid: max(0, high - max(self._shared[pid], before.get(pid, 0)))
            for pid, high in self._highs.items()
        }
        self.peak = max(self.peak, sum(self._own.values()))

    def held_by(self, pid: int) -> int:
        """Return the most that a process and its descendants held in the last sample's time.

        It is 0 once that process has ended.
        """
        high = self._highs.get(pid, 0)
        return high and max(high, sum(self._own.get(member, 0) for member in self.tree.family(pid)))


def catches_spikes() -> bool:
    """False off Linux and in some sandboxes, where only what a sample happens to see counts."""
    return _read_and_reset_mark(os.getpid()) is not None


def _recent_high(process: psutil.Process) -> int:
    try:
        return _read_and_reset_mark(process.pid) or int(process.memory_info().rss)
    except psutil.NoSuchProcess:
        return 0


def _read_and_reset_mark(pid: int) -> int | None:
    try:
        mark = _HIGH_WATER.search(Path(f"/proc/{pid}/status").read_bytes())
        Path(f"/proc/{pid}/clear_refs").write_bytes(b"5")
    except OSError:
        return None
    return int(mark[1]) * 1024 if mark else None


def _shared_bytes(process: psutil.Process) -> int:
    """How far the resident size exceeds the process's fair share of its pages."""
    try:
        memory = process.memory_full_info()
    except psutil.Error:
        return 0
    return int(memory.rss - getattr(memory, "pss", memory.rss))
