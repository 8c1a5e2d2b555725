"""A Snakemake job as PBS or Grid Engine gets it: one command line, and the script that it names."""

import hashlib
import os
import re
import shlex
import uuid
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from mkscale.files import replacing
from mkscale.study.schedulers.base import Order, Scheduler
from mkscale.study.schedulers.pbs import Pbs
from mkscale.study.schedulers.sge import GridEngine
from mkscale.study.site import Site

# It is a plain relative path, since each scheduler reads %, $ or : in its own way.
JOBS = Path(".snakemake/mkscale/jobs")
SCHEDULERS: dict[str, type[Pbs | GridEngine]] = {"pbs": Pbs, "sge": GridEngine}
_LONGEST_NAME = 200  # PBS takes 230
_NOTE_FAILURE = 'echo $? > "${ENDED}failed"'
# A job gets this process's umask, or PBS would make every result private. Reading it sets it.
_UMASK = os.umask(0o077)
os.umask(_UMASK)


@dataclass(frozen=True)
class Submission:
    """One attempt at a job: its command line, its script and its files."""

    scheduler: Scheduler
    order: Order
    stem: str  # of its files, which no other job of this folder has
    work: str = ""  # shell commands
    token: str = field(default_factory=lambda: uuid.uuid4().hex)  # of this attempt alone

    @classmethod
    def of(cls, job: Any, scheduler: Scheduler, work: str = "") -> "Submission":
        order = order_of(job, scheduler.site)
        outputs = hashlib.sha256(os.fsencode("\0".join(sorted(job.output)))).hexdigest()[:8]
        return cls(scheduler, order, f"{order.name}.{outputs}", work)

    @property
    def command(self) -> list[str]:
        return self.scheduler.submit_command(self.order, self.script_file, self.output_file)

    @property
    def script_file(self) -> Path:
        return JOBS / f"{self.stem}.sh"

    @property
    def output_file(self) -> Path:
        """The file of what the set-up lines, the job's Snakemake and the scheduler say."""
        return JOBS / f"{self.stem}.txt"

    def marker(self, ending: str) -> Path:
        """Return the file by which the script says how it ended, as a scheduler may not."""
        return JOBS / "ended" / f"{self.token}.{ending}"

    def write_script(self) -> None:
        lines = [
            "#!/bin/bash",
            f"cd {shlex.quote(str(Path.cwd()))} || exit 1",
            f"umask {_UMASK:04o}",
            f'ENDED="$PWD"/{self.marker("")}',
            'rm -f "${ENDED}failed"',  # of a start that the scheduler has requeued
            "trap 'exit 143' TERM",
            *setup_lines(self.scheduler.site.setup, _NOTE_FAILURE),
            f"trap '{_NOTE_FAILURE}' EXIT",
            f"( {self.work} ) || exit",
            "trap - EXIT",
            'touch "${ENDED}done"\n',
        ]
        self.marker("").parent.mkdir(parents=True, exist_ok=True)
        with replacing(self.script_file) as partial:
            partial.write_bytes(os.fsencode("\n".join(lines)))
            partial.chmod(0o700)


def order_of(job: Any, site: Site) -> Order:
    """Return the order for a job of Snakemake, or for a group of them."""
    name = job.name if job.is_group() else ".".join([job.name, *job.wildcards])
    return order_for(site, name, job.threads, dict(job.resources.items()))


def order_for(site: Site, name: str, threads: int, resources: Mapping[str, Any]) -> Order:
    """Return the order for a job's resources. The site fills in what they leave open."""

    def count(resource: str, default: int = 0) -> int:
        value = resources.get(resource)
        return value if isinstance(value, int) else default  # a dry run may not know it yet

    gpus, flags = count("gpu"), resources.get("qsub_extra")
    return Order(
        re.sub(r"[^\w.-]", "-", name, flags=re.ASCII)[:_LONGEST_NAME],
        count("nodes", 1),
        count("cpus_per_task", threads),
        gpus,
        count("mem_mb"),
        count("runtime"),
        resources.get("account") or site.account,
        resources.get("queue") or site.queue_for(gpus),
        site.flags_for(gpus) if flags is None else shlex.split(flags),
        bool(resources.get("exclusive")),
        count("mpiprocs"),
    )


def setup_lines(setup: list[str], on_failure: str = ":") -> list[str]:
    """Return a site's `setup` as shell lines. One that fails ends the job, and is named."""
    if not setup:
        return []
    lines = ["MKSCALE_FOLDER=$PWD"]
    # Only a login shell is sure to have the function `module`.
    if any(re.search(r"\b(module|ml)\s", line) for line in setup):
        lines.append("type module &> /dev/null || source /etc/profile")
    return [
        *lines,
        "set -e",
        f"trap '{on_failure}; echo \"Error: setup in site.yaml failed at: $BASH_COMMAND\"' EXIT",
        *setup,
        "trap - EXIT",
        'cd "$MKSCALE_FOLDER"',
    ]
