"""How many cores this process may use."""

import math
import os
from pathlib import Path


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


def default_threads() -> int:
    """All cores, unless told otherwise as Snakemake, Dask and job scripts tell any library."""
    return max(1, min([usable_cores(), *batch_cores(), *_counts("OMP_NUM_THREADS")]))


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
    limits = []
    for line in ["0::/", *_text(membership).splitlines()]:
        _, controllers, path = line.split(":", 2)
        group = Path(path.lstrip("/"))
        for folder in (group, *group.parents):
            if not controllers:
                limits.append(_text(root / folder / "cpu.max").split())
            elif "cpu" in controllers.split(","):
                names = "cpu.cfs_quota_us", "cpu.cfs_period_us"
                limits.append([_text(root / "cpu" / folder / name).strip() for name in names])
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
