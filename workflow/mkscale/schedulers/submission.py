"""A job as the scheduler gets it: one command line, and the script that it names."""

import os
import re
import shlex
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from mkscale.config.site import Site
from mkscale.files import replacing
from mkscale.schedulers.base import Order, Scheduler
from mkscale.schedulers.pbs import Pbs
from mkscale.schedulers.sge import GridEngine
from mkscale.schedulers.slurm import Slurm
from mkscale.study.axes import Cell
from mkscale.study.demands import Demand
from mkscale.study.hashing import digest

_NOTE_FAILURE = 'echo $? > "${ENDED}failed"'


def scheduler_for(site: Site) -> Scheduler:
    kinds: dict[str, type[Slurm | Pbs | GridEngine]] = {
        "slurm": Slurm,
        "pbs": Pbs,
        "sge": GridEngine,
    }
    return kinds[site.scheduler](site)


def order_for(site: Site, name: str, rule: str, demand: Demand, cell: Cell | None = None) -> Order:
    changes = site.overrides_for(rule, cell)
    queue = (demand.gpus and site.gpu_queue) or site.queue
    flags = [*changes.get("flags", site.flags), *(site.gpu_flags if demand.gpus else [])]
    exclusive = site.exclusive and cell is not None  # only what is timed needs a node to itself
    return Order(name, demand, changes.get("queue", queue), flags, exclusive)


@dataclass(frozen=True)
class Submission:
    """`folder` is a plain relative path, since each scheduler reads %, $ or : in its own way."""

    scheduler: Scheduler
    order: Order
    work: str  # shell commands
    log: Path  # where the work writes
    folder: Path
    check: "Submission | None" = None  # a job that must have succeeded first

    @cached_property
    def token(self) -> str:
        """Tells this job from an earlier one of the same name that did something else."""
        return f"{self.order.name}.{digest([self.command, self.scheduler.site.setup, self.work])}"

    @cached_property
    def command(self) -> list[str]:
        return self.scheduler.submit_command(self.order, self.script_file, self.output_file)

    @cached_property
    def script_file(self) -> Path:
        return self.folder / "scripts" / f"{self.order.name}.sh"

    @property
    def output_file(self) -> Path:
        """Holds what the set-up lines and the scheduler say."""
        return self.folder / "output" / f"{self.order.name}.txt"

    @property
    def passed_file(self) -> Path:
        """A check that has succeeded is not repeated."""
        return self.folder / "passed" / self.token

    def marker(self, ending: str) -> Path:
        """The script says how it ended, since a scheduler without history cannot."""
        return self.folder / "ended" / f"{self.token}.{ending}"

    @property
    def script(self) -> str:
        enter = f"cd {shlex.quote(str(Path.cwd()))}"
        return "\n".join(
            [
                "#!/bin/bash",
                f"{enter} || exit 1",
                f"umask {_UMASK:04o}",
                f'ENDED="$PWD"/{self.marker("")}',
                'rm -f "${ENDED}failed"',  # of a start that the scheduler has requeued
                "trap 'exit 143' TERM",
                *_setup_lines(self.scheduler.site.setup, enter),
                f"trap '{_NOTE_FAILURE}' EXIT",
                f"mkdir -p {shlex.quote(str(self.log.parent.absolute()))}",
                "set -e",
                self.work,
                "trap - EXIT",
                'touch "${ENDED}done"',
                "",
            ]
        )

    def write_script(self) -> None:
        script = os.fsencode(self.script)
        if not (self.script_file.exists() and self.script_file.read_bytes() == script):
            with replacing(self.script_file) as partial:
                partial.write_bytes(script)
                partial.chmod(0o700)


def _setup_lines(setup: list[str], enter: str) -> list[str]:
    if not setup:
        return []
    # Only a login shell is sure to have the function `module`.
    needs_modules = any(re.search(r"\b(module|ml)\s", line) for line in setup)
    return [
        *["type module &> /dev/null || source /etc/profile"] * needs_modules,
        "set -e",
        f"trap '{_NOTE_FAILURE}; echo \"Error: setup in site.yaml failed at: $BASH_COMMAND\"' EXIT",
        *setup,
        enter,
    ]


# PBS would make every result private. It can be read only by setting it.
_UMASK = os.umask(0o077)
os.umask(_UMASK)
