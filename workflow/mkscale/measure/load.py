"""How much of a cell's cores went to others: to other processes, or to the hypervisor."""

import os
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil


class CpuSeconds(NamedTuple):
    """Summed over the CPUs that this process may use."""

    passed: float
    busy: float  # with anything, stolen time too
    own: float  # with the watched processes

    def since(self, start: "CpuSeconds") -> "CpuSeconds":
        return CpuSeconds(*(now - then for now, then in zip(self, start, strict=True)))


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
    """None where the system counts no time, as in some sandboxes."""
    passed, busy, own = map(sum, zip(*nodes, strict=True))
    return min(1.0, max(0.0, (busy - own) / passed)) if passed > 0 else None
