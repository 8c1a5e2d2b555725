"""A cell: one combination of a sweep's settings."""

import hashlib
import re
from dataclasses import dataclass, fields


@dataclass(frozen=True)
class Cell:
    dataset: str
    stage: str
    engine: str
    samples: int
    chunks: int
    workers: int
    threads: int = 1
    device: str = "cpu"
    nodes: int = 1
    gpus: int = 0
    layout: str = "rechunked"
    memory_limit: str | None = None
    worker_saturation: str = "1.1"  # as text, since JSON has no infinity
    work_stealing: bool = True
    site: str = "local"

    @property
    def name(self) -> str:
        """Axes at their defaults are left out, so that a new axis renames nothing."""
        parts = [slug(self.site, "site"), slug(self.dataset), self.stage, self.engine]
        parts += [f"n{self.samples}", f"c{self.chunks}", f"w{self.workers}"]
        for axis in AXES[AXES.index("threads") :]:
            if (value := getattr(self, axis)) != getattr(Cell, axis):
                parts.append(f"{axis}-{value}".replace(".", "p"))
        return "_".join(parts)

    @property
    def check(self) -> str | None:
        """The name of the check that a cluster's nodes must pass first."""
        if self.site == "local":
            return None
        return f"{slug(self.site, 'site')}_{'gpu' if self.gpus else self.engine}"

    @property
    def workers_by_node(self) -> list[int]:
        """As even as they can be, with the fuller nodes first."""
        return [len(range(node, self.workers, self.nodes)) for node in range(self.nodes)]

    @property
    def cores_per_node(self) -> int:
        return self.workers_by_node[0] * self.threads


AXES = [field.name for field in fields(Cell) if field.name != "site"]


def slug(name: str, kind: str = "dataset") -> str:
    """`name` as part of a path. Different names stay different, even where case is ignored."""
    plain = re.sub(r"[^a-z0-9_]+", "-", name.lower()).strip("-")[:40]
    if plain == name:
        return name
    return f"{plain or kind}-{hashlib.sha256(name.encode()).hexdigest()[:6]}"
