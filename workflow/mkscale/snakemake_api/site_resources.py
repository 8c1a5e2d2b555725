"""What site.yaml adds to a job's request, as the resources that its executor takes."""

import os
import re
import shlex
from collections.abc import Collection, Mapping
from typing import Any

from mkscale.config.site import Site, filled_in
from mkscale.schedulers.slurm import as_resources
from mkscale.study.demands import Demand

# Shares of a GPU, and GPUs in --tres-per-task.
_OTHER_GPU_REQUEST = re.compile(r"\b(mps|shard):|tres-per-task=.*gpu")
_EXCLUSIVE_QSUB = re.compile(r"place=\S*excl|(-l ?|,)excl(usive)?(=(true|1))?(?![\w=])", re.I)


def site_resources(
    site: Site,
    demand: Demand,
    changes: Mapping[str, Any],
    own: Collection[str] = (),
    *,
    timed: bool = False,
) -> dict[str, Any]:
    """`changes` are those of the site's overrides, and `own` names what --set-resources gives.

    Only what is `timed` needs a node to itself.
    """
    queue = changes.get("queue") or site.queue_for(demand.gpus)
    flags = site.flags_for(demand.gpus, changes.get("flags"))
    resources: dict[str, Any] = {"cpus_per_task": demand.cores} if timed else {}
    if site.scheduler == "slurm":
        named = {"slurm_account": site.account, "slurm_partition": queue}
        resources |= {name: value for name, value in named.items() if value}
        return resources | _slurm_resources(site, demand, flags, own, timed)
    named = {"account": site.account, "queue": queue, "exclusive": int(timed and site.exclusive)}
    resources |= {name: value for name, value in named.items() if value}
    return resources | ({"qsub_extra": shlex.join(flags)} if flags or "flags" in changes else {})


def _slurm_resources(
    site: Site, demand: Demand, flags: list[str], own: Collection[str], timed: bool
) -> dict[str, Any]:
    flags = filled_in(flags, demand.nodes, demand.cores, demand.gpus, demand.memory_mb)
    resources: dict[str, Any] = {}
    if timed:
        # Without the key `mpi`, the plugin would confine the cell in a step of its own.
        resources |= {"mpi": "srun" if demand.nodes > 1 else "", "tasks": demand.nodes}
        hinted = any(flag.startswith(("--hint", "--threads-per-core")) for flag in flags)
        if not (hinted or {"SLURM_HINT", "SBATCH_HINT"} & os.environ.keys()):
            flags.append("--threads-per-core=1")  # a worker gets a core, not a hardware thread
        if site.exclusive:
            flags.append("--exclusive")
    if demand.gpus:
        # The plugin's `gpu` counts those of all nodes, and does not spread them evenly.
        resources |= {"gpu": None, "tasks_per_gpu": 0}
        if site.request_gpus:
            resources["gres"] = None  # a default could be a second request
            if not any(_OTHER_GPU_REQUEST.search(flag) for flag in flags):
                flags.insert(0, f"--gres=gpu:{demand.gpus}")  # the site's own request replaces it
        if "cpus_per_gpu" in own:
            resources["cpus_per_task"] = None  # which the plugin would prefer
    return resources | as_resources(flags, own, gpus=demand.gpus, nodes=demand.nodes)


def is_exclusive(site: Site | None, resources: Mapping[str, Any]) -> bool | None:
    """Say whether a job's resources ask for whole nodes. Without a known scheduler, return None."""
    if not site or str(site.scheduler) == "unknown":
        return None
    if site.scheduler == "slurm":  # --exclusive=user still shares nodes among one's own jobs
        return "--exclusive" in str(resources.get("slurm_extra")).split()
    by_flag = _EXCLUSIVE_QSUB.search(str(resources.get("qsub_extra")))
    return bool(resources.get("exclusive") or by_flag)
