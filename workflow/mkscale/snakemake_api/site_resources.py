"""What site.yaml adds to a job's request, as the resources that its executor takes."""

import os
import shlex
from collections.abc import Mapping
from typing import Any

from mkscale.config.site import Site, filled_in
from mkscale.schedulers.slurm import as_resources
from mkscale.study.demands import Demand


def site_resources(
    site: Site, demand: Demand, changes: Mapping[str, Any], *, timed: bool = False
) -> dict[str, Any]:
    """`changes` are those of the site's overrides. Only what is `timed` needs a node to itself."""
    queue = changes.get("queue") or site.queue_for(demand.gpus)
    flags = site.flags_for(demand.gpus, changes.get("flags"))
    resources: dict[str, Any] = {"cpus_per_task": demand.cores} if timed else {}
    if site.scheduler == "slurm":
        named = {"slurm_account": site.account, "slurm_partition": queue}
        resources |= {name: value for name, value in named.items() if value}
        return resources | _slurm_resources(site, demand, flags, timed)
    named = {"account": site.account, "queue": queue, "exclusive": int(timed and site.exclusive)}
    resources |= {name: value for name, value in named.items() if value}
    return resources | ({"qsub_extra": shlex.join(flags)} if flags or "flags" in changes else {})


def _slurm_resources(site: Site, demand: Demand, flags: list[str], timed: bool) -> dict[str, Any]:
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
    given = as_resources(flags)
    if demand.gpus:
        # The plugin's `gpu` counts those of all nodes, and does not spread them evenly.
        resources |= {"gpu": None, "tasks_per_gpu": 0}
        gres = str(given.get("gres", ""))
        if site.request_gpus and "gpu" not in given and "gpu" not in gres:
            if gres:  # the plugin takes only one, but Slurm has another flag for GPUs
                given["slurm_extra"] = (
                    f"{given.get('slurm_extra', '')} --gpus-per-node={demand.gpus}".strip()
                )
            else:
                given["gres"] = f"gpu:{demand.gpus}"
    return resources | given
