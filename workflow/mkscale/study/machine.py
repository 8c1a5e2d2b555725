"""What this machine can run."""

from collections.abc import Callable
from dataclasses import dataclass
from importlib.util import find_spec

from mkscale.compute.machine import Gpus, granted, usable_cores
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
