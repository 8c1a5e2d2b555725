"""The job that runs probe.py on a compute node."""

import shlex
import sys
from dataclasses import replace
from pathlib import Path

from mkscale.jobs.check_node import GPU, packages_of
from mkscale.schedulers.base import Scheduler
from mkscale.schedulers.submission import Submission, order_for
from mkscale.study.demands import NODE_CHECK
from mkscale.study.hashing import digest


def node_check(
    scheduler: Scheduler, engine: str, python_prefix: str, folder: Path, *, gpu: bool = False
) -> Submission:
    site, name = scheduler.site, f"check.{'gpu' if gpu else engine}"
    demand = replace(NODE_CHECK, memory_mb=4096, gpus=1) if gpu else NODE_CHECK
    order = order_for(site, name, "check", site.fitted(demand, "check", None))
    wanted = shlex.join([*packages_of(engine), *[GPU] * gpu])
    log = folder / "output" / f"{name}.log"
    installed = sorted({found.name for entry in sys.path for found in Path(entry).glob("*-info")})
    work = [
        f"# A pass counts while the installed packages have the hash {digest(installed)}.",
        python_prefix.removesuffix("; "),
        f'"$PYTHON" -m mkscale.jobs.check_node {wanted} > {log} 2>&1',
    ]
    return Submission(scheduler, order, "\n".join(work), log, folder)
