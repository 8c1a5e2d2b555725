"""Lines for the head of a job script."""

import math

from mkscale.config.site import Site
from mkscale.schedulers.base import Order
from mkscale.schedulers.pbs import Pbs
from mkscale.schedulers.slurm import Slurm
from mkscale.study.demands import Demand

# One run in twenty passes its interval's upper end, and a job that passes its request is lost.
_MARGIN = 1.25
_START_MINUTES = 5


def request_lines(
    seconds: float,
    memory_bytes: int | None,
    most_bytes: int | None,
    cores: int,
    nodes: int,
    gpus: int,
) -> tuple[list[str], list[str]]:
    """For Slurm and for PBS. The bytes are of all nodes; `cores` and `gpus` are for each."""
    megabytes = 256 * math.ceil(_MARGIN * (memory_bytes or 0) / nodes / 2**28)
    if most_bytes:
        megabytes = min(megabytes, most_bytes // nodes // 2**20)
    minutes = _START_MINUTES + math.ceil(_MARGIN * seconds / 60)
    order = Order("", Demand(megabytes, minutes, cores, nodes, gpus))
    plain = {"name": "any", "request_memory": bool(memory_bytes)}
    slurm = Slurm(Site.parse({"scheduler": "slurm", **plain})).resources(order)
    pbs = Pbs(Site.parse({"scheduler": "pbs", **plain})).resources(order)
    return [f"#SBATCH {flag}" for flag in slurm], [f"#PBS -l {request}" for request in pbs]
