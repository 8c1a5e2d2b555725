"""Peak memory of a tree of processes, read from outside them."""

import os
import re
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

import psutil

_HIGH_WATER = re.compile(rb"VmHWM:\s*(\d+) kB")


class PeakMemory:
    """The most that a process and its descendants have held since this was made.

    Each `sample` reads and resets the kernel's high-water marks, so no spike is too short to be
    seen. Pages that processes share are found once, at the start, since that takes 10 to 30 ms
    for each process and stalls it.
    """

    def __init__(self, root: int, apart: Collection[int] = ()) -> None:
        """The children named in `apart` do not count, nor do their descendants."""
        top = psutil.Process(root)
        self.processes = [top]
        for child in top.children():
            if child.pid not in apart:
                with suppress(psutil.NoSuchProcess):
                    self.processes += [child, *child.children(recursive=True)]
        self._counted_again = sum(map(_shared_bytes, self.processes))
        self.peak = 0
        self.sample()
        self.peak = 0  # that sample held the marks from before

    def sample(self) -> dict[int, int]:
        """The most that each process held since the last call. One that has ended holds 0."""
        held = {process.pid: _recent_high(process) for process in self.processes}
        self.peak = max(self.peak, sum(held.values()) - self._counted_again)
        return held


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
