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
    site: str = "local"

    @property
    def name(self) -> str:
        """Axes at their defaults are left out, so that a new axis renames nothing."""
        parts = [self.site, slug(self.dataset), self.stage, self.engine]
        parts += [f"n{self.samples}", f"c{self.chunks}", f"w{self.workers}"]
        for axis in ("threads", "device", "nodes", "gpus", "layout", "memory_limit"):
            if (value := getattr(self, axis)) != getattr(Cell, axis):
                parts.append(f"{axis}-{value}")
        return "_".join(parts)


AXES = [field.name for field in fields(Cell) if field.name != "site"]


def slug(name: str) -> str:
    """`name` as part of a path. Different names stay different, even where case is ignored."""
    plain = re.sub(r"[^a-z0-9_]+", "-", name.lower()).strip("-")[:40]
    if plain == name:
        return name
    return f"{plain or 'dataset'}-{hashlib.sha256(name.encode()).hexdigest()[:6]}"
