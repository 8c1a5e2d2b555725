"""Watching the processes of one node from outside: their memory, their load and their lives."""

import ctypes
import os
import re
import signal
import sys
import time
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import psutil

from mkscale.errors import MkscaleError
from mkscale.study.machine import node_name

TICK_SECONDS = 0.05
_HIGH_WATER = re.compile(rb"VmHWM:\s*(\d+) kB")
_SHARING_TIME = 0.05  # the share of the time that may go to finding shared pages
_MUCH_SHARING = 32 * 2**20  # Shared pages are read at once if they may have changed by so much.
_SET_CHILD_SUBREAPER = 36
_FORKED_WITHOUT_EXEC = 0x40


class OverLimit(Exception):
    """A worker held more than the cell's memory_limit. That is a result, and no error."""


class WorkerDied(MkscaleError):
    """A worker process ended in the middle of a cell."""


class CpuSeconds(NamedTuple):
    """CPU time, summed over the CPUs that this process may use."""

    passed: float
    busy: float  # with anything, stolen time too
    own: float  # with the watched processes

    def since(self, start: "CpuSeconds") -> "CpuSeconds":
        return CpuSeconds(*(now - then for now, then in zip(self, start, strict=True)))


class NodeReading(NamedTuple):
    """One node's memory and CPU time since the reading began. It travels as a plain list."""

    peak_bytes: int
    most_bytes: int  # in the whole cell so far, the untimed parts too
    cpu: CpuSeconds

    @classmethod
    def of(cls, sent: Sequence[Any]) -> "NodeReading":
        return cls(sent[0], sent[1], CpuSeconds(*sent[2]))

    def plus(self, other: "NodeReading") -> "NodeReading":
        """Add a reading of other processes on the same node."""
        cpu = self.cpu._replace(own=self.cpu.own + other.cpu.own)
        peak, most = self.peak_bytes + other.peak_bytes, self.most_bytes + other.most_bytes
        return NodeReading(peak, most, cpu)


class NodeWatch:
    """A watch on this process and its descendants, but for those under `apart`."""

    def __init__(self, worker_limit: int | None, apart: Collection[int] = ()) -> None:
        self._limit, self._apart, self._most = worker_limit, apart, 0
        self.watch([])

    def watch(self, worker_pids: Sequence[int]) -> None:
        """Make `check` cover these workers, in place of any earlier ones."""
        self._workers, self._timing = worker_pids, False
        self._memory = PeakMemory(os.getpid(), self._apart)

    def start_reading(self) -> None:
        self._memory, self._timing = PeakMemory(os.getpid(), self._apart), True
        self._cpu = cpu_seconds(self._memory.tree.processes.values())

    def reading(self) -> NodeReading:
        self._timing, cpu = False, cpu_seconds(self._memory.tree.processes.values())
        return NodeReading(self._memory.peak, self._most, cpu.since(self._cpu))

    def check(self) -> None:
        """Take a sample, and raise if a watched worker has died or passed its limit."""
        self._memory.sample()
        self._most = max(self._most, self._memory.peak)
        for pid in self._workers:
            if not (held := self._memory.held_by(pid)):
                raise WorkerDied(f"A worker {how_it_ended(_status_of(pid))}")
            if self._limit and held > self._limit:
                when = "in the timed work" if self._timing else "while getting ready or scoring"
                amounts = f"{held / 1e6:.0f} MB, over its limit of {self._limit / 1e6:.0f} MB"
                raise OverLimit(f"a worker held {amounts}, {when}")


def adopt_orphans() -> None:
    """Keep a descendant in this process's tree even when its parent ends, as a daemon's does."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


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


def catches_spikes() -> bool:
    """Return whether high-water marks can be reset, as they cannot off Linux or in a sandbox."""
    return _read_and_reset_mark(os.getpid()) is not None


def cpu_seconds(processes: Iterable[psutil.Process]) -> CpuSeconds:
    cpus = psutil.cpu_times(percpu=True)
    if hasattr(os, "sched_getaffinity"):
        # psutil lists only the CPUs that are online, whose numbers may have gaps.
        numbers = re.findall(r"^cpu(\d+)", Path(psutil.PROCFS_PATH, "stat").read_text(), re.M)
        allowed = os.sched_getaffinity(0)
        cpus = [cpu for number, cpu in zip(numbers, cpus, strict=False) if int(number) in allowed]
    passed = idle = own = 0.0
    for times in (cpu._asdict() for cpu in cpus):
        # A guest's time is part of the user time too.
        passed += sum(seconds for name, seconds in times.items() if "guest" not in name)
        idle += times["idle"] + times.get("iowait", 0)
    for process in processes:
        with suppress(psutil.Error):
            own += sum(process.cpu_times()[:4])  # with the children that it has waited for
    return CpuSeconds(passed, passed - idle, own)


def foreign_load(nodes: Iterable[CpuSeconds]) -> float | None:
    """Return the share of the cores that went to other processes, or to the hypervisor.

    It is None where the system counts no time, as in some sandboxes.
    """
    passed, busy, own = map(sum, zip(*nodes, strict=True))
    return min(1.0, max(0.0, (busy - own) / passed)) if passed > 0 else None


class PeakMemory:
    """The most that a tree of processes has held since this was made, however it has grown.

    Each `sample` reads and resets the kernel's high-water marks, so no spike is too short to be
    seen. Finding the pages that a process shares takes 10 to 30 ms and stalls it. So that is done
    at the start, and then only for forks, newcomers and their parents.
    """

    def __init__(self, root: int, apart: Collection[int] = ()) -> None:
        self.tree = ProcessTree(root, apart)
        # By process id: the bytes of its resident size that are other processes' share.
        self._shared = {pid: _shared_bytes(one) for pid, one in self.tree.processes.items()}
        forks = list(filter(_is_fork, self.tree.parents))
        # Only these processes have their shared pages read again.
        self._sharing = {*forks, *(self.tree.parents[pid] for pid in forks)}
        self._mapped: dict[int, int] = {}  # their mapped bytes at the last such reading
        self.peak, self._due = 0, 0.0
        self.sample()
        self.peak = 0  # that sample held the marks from before

    def sample(self) -> None:
        """Read each process's high since the last sample, and raise `peak` to their sum."""
        # Between vfork and exec a child seems to hold all that its parent does. So a newcomer
        # waits for its second sample, when its mark still shows its past.
        earlier = set(self.tree.processes)
        self.tree.update()
        processes = self.tree.processes
        self._highs = {pid: _recent_high(processes[pid]) for pid in earlier & processes.keys()}
        for pid in self._highs.keys() - self._shared.keys():
            self._sharing |= {pid, self.tree.parents[pid]}
            self._shared[pid] = self._highs[pid] if _is_fork(pid) else 0
            if self._shared[pid] > _MUCH_SHARING:
                self._due = 0.0
        before = self._shared
        if time.monotonic() >= self._due or any(map(self._sharing_changed, self._sharing)):
            self._read_sharing()
        # A mark may be from before the sharing ended.
        self._own = {
            pid: max(0, high - max(self._shared[pid], before[pid]))
            for pid, high in self._highs.items()
        }
        self.peak = max(self.peak, sum(self._own.values()))

    def _sharing_changed(self, pid: int) -> bool:
        """Return whether a process has mapped much more, or has ended while it shared much."""
        if not self._highs.get(pid):
            return self._shared.get(pid, 0) > _MUCH_SHARING
        return _mapped_bytes(self.tree.processes[pid]) > self._mapped.get(pid, 0) + _MUCH_SHARING

    def _read_sharing(self) -> None:
        start, processes = time.monotonic(), self.tree.processes
        self._sharing = {
            pid for pid in self._sharing & self._highs.keys() if _lives(processes[pid])
        }
        self._mapped = {pid: _mapped_bytes(processes[pid]) for pid in self._sharing}
        # One that is ending keeps its size, so that all are read again once its pages are free.
        read = {pid: size for pid in self._sharing if (size := _shared_bytes(processes[pid]))}
        self._shared = {pid: self._shared[pid] for pid in self._highs} | read
        self._due = start + (time.monotonic() - start) / _SHARING_TIME

    def held_by_descendants(self) -> int:
        """Return the most that all but this process held in the last sample's time."""
        return sum(self._own.values()) - self._own[os.getpid()]

    def held_by(self, pid: int) -> int:
        """Return the most that a process and its descendants held in the last sample's time.

        It is 0 once that process has ended.
        """
        if not (high := self._highs.get(pid)):
            return 0
        return max(high, sum(self._own.get(member, 0) for member in self.tree.family(pid)))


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


def _lives(process: psutil.Process) -> bool:
    try:
        return bool(process.status() != psutil.STATUS_ZOMBIE)
    except psutil.Error:
        return False


def _stat_fields(pid: int) -> list[bytes]:
    """Return the fields of a process's `stat` file in /proc, from its state on."""
    return Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()


def _is_fork(pid: int) -> bool:
    try:
        return bool(int(_stat_fields(pid)[6]) & _FORKED_WITHOUT_EXEC)
    except (OSError, IndexError):
        return False


def _mapped_bytes(process: psutil.Process) -> int:
    """Return the resident size of a process's files and shared memory, which is quick to read."""
    try:
        return int(getattr(process.memory_info(), "shared", 0))
    except psutil.Error:
        return 0


def _shared_bytes(process: psutil.Process) -> int:
    """Return how far the resident size exceeds the process's fair share of its pages."""
    try:
        memory = process.memory_full_info()
    except psutil.Error:
        return 0
    # The two are read in turn, and it may have ended in between.
    return max(0, int(memory.rss - getattr(memory, "pss", memory.rss)))


def _status_of(pid: int) -> int | None:
    """Read how a process ended, which Linux shows until its parent has waited for it."""
    with suppress(OSError, IndexError):
        for _ in range(100):  # It loses its memory first.
            fields = _stat_fields(pid)
            if fields[0] == b"Z":
                return os.waitstatus_to_exitcode(int(fields[49]))
            time.sleep(TICK_SECONDS)
    return None
