"""What this machine can run."""

import math
import os
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

from mkscale.study.axes import Cell

_OPTIONAL_PACKAGES = {"pymks": ("pymks", "dask_ml", "pkg_resources")}


@dataclass(frozen=True)
class Machine:
    cores: int
    missing_engines: frozenset[str] = frozenset()

    @classmethod
    def here(cls, cores: int | None = None, *, conda: bool = False) -> "Machine":
        """`cores` is the user's own limit. Under conda, each engine brings its packages."""
        missing = frozenset(
            engine
            for engine, packages in _OPTIONAL_PACKAGES.items()
            if not conda and not all(map(find_spec, packages))
        )
        return cls(min(usable_cores(), cores or usable_cores()), missing)

    def obstacle(self, cell: Cell) -> str | None:
        """Why the cell cannot run here as asked."""
        if cell.device != "cpu":
            return "this version of mkscale runs only CPU cells"
        if cell.nodes > 1:
            return f"needs {cell.nodes} nodes, but a local run has one"
        if cell.engine in self.missing_engines:
            return f"engine {cell.engine} is not installed (extra '{cell.engine}', on Python 3.11)"
        if cell.workers * cell.threads > self.cores:
            return (
                f"needs {cell.workers * cell.threads} cores (workers × threads), "
                f"but this run has {self.cores}"
            )
        return None


def usable_cores() -> int:
    """The cores that affinity and a container's CPU quota leave to this process."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min([cores or 1, *cpu_quotas(Path("/sys/fs/cgroup"), Path("/proc/self/cgroup"))])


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
