"""This machine's cores, GPUs and engines, and which cells it can run.

The check of a node imports this to find out what is missing, so it needs no installed package.
"""

import os
import platform
import re
import shutil
import socket
import subprocess
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict, dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from mkscale.compute.machine import Gpus, granted, physical_cores, usable_cores
from mkscale.errors import MkscaleError
from mkscale.study.cells import BUILT_IN, Cell

OPTIONAL_PACKAGES = {"pymks": ("pymks", "dask_ml", "pkg_resources")}
_THREADED = ("OMP", "OPENBLAS", "MKL", "BLIS", "GOTO", "NUMEXPR", "NUMBA")
THREAD_VARIABLES = [*(f"{name}_NUM_THREADS" for name in _THREADED), "VECLIB_MAXIMUM_THREADS"]
# A reference holds two panels of statistics at a time, and computes each again when needed.
PANEL_BYTES = 2**30
MOST_REFERENCE_SAMPLES = 20_000  # Their dense eigenproblem takes up to 10 GB.


@dataclass(frozen=True)
class Machine:
    """The cores, engines and GPUs that a run may use on one machine."""

    cores: int
    missing_engines: frozenset[str] = frozenset()
    gpus: Callable[[], Gpus] = Gpus  # a function, since asking takes a second

    @classmethod
    def here(cls, cores: int | None = None, *, other_python: bool = False) -> "Machine":
        """Return this machine, with at most `cores`. Another Python is taken to lack nothing."""
        missing = frozenset(
            engine
            for engine, packages in OPTIONAL_PACKAGES.items()
            if not other_python and not all(map(find_spec, packages))
        )
        return cls(min(usable_cores(), cores or usable_cores()), missing, granted)

    def obstacle(self, cell: Cell) -> str | None:
        """Say why the cell cannot run on this machine alone, or return None."""
        if cell.nodes > 1:
            return f"needs {cell.nodes} nodes, but a local run has one"
        return self.node_obstacle(cell, cell.workers)

    def node_obstacle(self, cell: Cell, workers: int) -> str | None:
        """Say why this machine cannot hold that many of the cell's workers, or return None."""
        if cell.gpus and workers and (obstacle := self.gpus().obstacle(cell.gpus, workers)):
            return obstacle
        needed = workers * cell.threads
        too_few = f"needs {needed} cores (workers × threads), but this run has {self.cores}"
        return self.missing_engine(cell) or (too_few if needed > self.cores else None)

    def missing_engine(self, cell: Cell) -> str | None:
        if (kind := BUILT_IN.get(cell.engine)) in self.missing_engines:
            return f"engine {cell.engine} is not installed (extra '{kind}', on Python 3.11)"
        return None


def describe_node(gpus: Gpus) -> dict[str, Any]:
    """Return what a record says of this node."""
    node = {"name": node_name(), "cpu_model": _cpu_model(), "cores": usable_cores()}
    return {**node, "physical_cores": physical_cores(), "gpus": asdict(gpus)}


def node_name() -> str:
    """Return the scheduler's name for this node, which need not be its hostname."""
    with suppress(KeyError, OSError, ValueError, IndexError):
        listed = dict.fromkeys(Path(os.environ["PBS_NODEFILE"]).read_text().split())
        return list(listed)[int(os.environ["PBS_NODENUM"])].partition(".")[0]
    return os.environ.get("SLURMD_NODENAME") or socket.gethostname().partition(".")[0]


def find_program(name: str, setting: str = "launcher in site.yaml") -> str:
    """Return the path of a program that `setting` names, or refuse it."""
    # PBS and Grid Engine reset a job's PATH, but keep the one that it was submitted with.
    paths = [os.environ.get(variable, "") for variable in ("PATH", "PBS_O_PATH", "SGE_O_PATH")]
    if found := shutil.which(name, path=os.pathsep.join(filter(None, paths))):
        return found
    if os.sep not in name and Path(name).is_file():
        raise MkscaleError(
            f"{name} is not on the PATH. For the file in this folder, write ./{name}."
        )
    if os.sep in name:
        raise MkscaleError(f"{name} is no executable file. Paths start in {Path.cwd()}.")
    raise MkscaleError(
        f"{name} is not on the job's PATH. Load it under setup in site.yaml, or change {setting}."
    )


def _cpu_model() -> str:
    with suppress(OSError):
        text = Path("/proc/cpuinfo").read_text()
        # Arm gives a part number and no name.
        if found := re.search(r"^(?:model name|CPU part)\s*:\s*(.+)$", text, re.MULTILINE):
            return found[1] if " " in found[1] else f"{platform.machine()} {found[1]}"
    with suppress(OSError, subprocess.CalledProcessError):
        command = ["sysctl", "-n", "machdep.cpu.brand_string"]  # macOS
        return subprocess.check_output(command, text=True, stderr=subprocess.DEVNULL).strip()
    return platform.machine()
