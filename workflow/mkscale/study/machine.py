"""What this machine can run."""

import math
import os
from collections.abc import Callable
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

from mkscale.compute.gpus import Gpus, granted
from mkscale.study.axes import Cell

OPTIONAL_PACKAGES = {"pymks": ("pymks", "dask_ml", "pkg_resources")}


@dataclass(frozen=True)
class Machine:
    cores: int
    missing_engines: frozenset[str] = frozenset()
    gpus: Callable[[], Gpus] = Gpus  # a function, since asking takes a second

    @classmethod
    def here(cls, cores: int | None = None, *, other_python: bool = False) -> "Machine":
        """`cores` is the user's own limit. Nothing is known of another Python's packages."""
        missing = frozenset(
            engine
            for engine, packages in OPTIONAL_PACKAGES.items()
            if not other_python and not all(map(find_spec, packages))
        )
        return cls(min(usable_cores(), cores or usable_cores()), missing, granted)

    def obstacle(self, cell: Cell) -> str | None:
        """Why the cell cannot run on this machine alone."""
        if cell.nodes > 1:
            return f"needs {cell.nodes} nodes, but a local run has one"
        return self.node_obstacle(cell, cell.workers)

    def node_obstacle(self, cell: Cell, workers: int) -> str | None:
        """Why this machine cannot hold that many of the cell's workers."""
        if cell.gpus and workers and (obstacle := self.gpus().obstacle(cell.gpus, workers)):
            return obstacle
        needed = workers * cell.threads
        too_few = f"needs {needed} cores (workers × threads), but this run has {self.cores}"
        return self.missing_engine(cell) or (too_few if needed > self.cores else None)

    def missing_engine(self, cell: Cell) -> str | None:
        if cell.engine in self.missing_engines:
            return f"engine {cell.engine} is not installed (extra '{cell.engine}', on Python 3.11)"
        return None


def usable_cores() -> int:
    """The cores that affinity, a CPU quota and Slurm's allocation leave to this process."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    quotas = cpu_quotas(Path("/sys/fs/cgroup"), Path("/proc/self/cgroup"))
    return min([cores or 1, *quotas, *_counts("SLURM_CPUS_ON_NODE")])


def physical_cores(cpus: Path = Path("/sys/devices/system/cpu")) -> int:
    """How many cores lie behind the CPUs that this process may use, each a hardware thread."""
    if not hasattr(os, "sched_getaffinity"):
        return usable_cores()
    threads = os.sched_getaffinity(0)
    return len({_text(cpus / f"cpu{n}/topology/thread_siblings_list") or n for n in threads})


def batch_cores() -> list[int]:
    """What an enclosing PBS or Grid Engine job says it has, which neither need enforce.

    mkscale's own jobs ignore this, since it can be less than the request that they made.
    """
    jobs = {"PBS_JOBID": "NCPUS", "JOB_ID": "NSLOTS"}
    return [count for job, name in jobs.items() if job in os.environ for count in _counts(name)]


def _counts(variable: str) -> list[int]:
    value = os.environ.get(variable, "")
    return [int(value)] if value.isdigit() else []


def cpu_quotas(root: Path, membership: Path) -> list[int]:
    """The whole cores granted by each of this process's control groups, of version 1 or 2."""
    groups = [Path(line[4:]) for line in _text(membership).splitlines() if line.startswith("0::/")]
    folders = [root, *(root / folder for group in groups for folder in (group, *group.parents))]
    limits = [_text(folder / "cpu.max").split() for folder in folders]
    limits.append([_text(root / f"cpu/cpu.cfs_{name}_us").strip() for name in ("quota", "period")])
    return [
        max(1, math.floor(int(limit[0]) / int(limit[1])))
        for limit in limits
        if len(limit) == 2 and limit[0].isdigit()
    ]


def _text(path: Path) -> str:
    try:
        return path.read_text()
    except OSError:
        return ""
