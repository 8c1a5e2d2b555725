"""What `mkscale advise` is asked, and what it answers."""

from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Question:
    samples: int
    chunks: int | None = None
    workers: int | None = None
    deadline: float | None = None
    max_cores: int | None = None
    max_memory: int | None = None
    cores_per_node: int | None = None


@dataclass
class Advice:
    """What cannot be known is None. Without `seconds` there is no advice, and `notes` say why."""

    samples: int
    chunks: int | None = None
    workers: int | None = None
    threads: int | None = None
    nodes: int | None = None
    seconds: float | None = None
    seconds_low: float | None = None
    seconds_high: float | None = None
    peak_memory_bytes: int | None = None
    peak_memory_bytes_low: int | None = None
    peak_memory_bytes_high: int | None = None
    core_hours: float | None = None
    efficiency: float | None = None
    baseline_workers: int | None = None
    extrapolation: dict[str, float] | None = None
    terms: dict[str, float] | None = None
    time_error: float | None = None
    memory_error: float | None = None
    slurm: list[str] | None = None
    pbs: list[str] | None = None
    was_run: bool | None = None  # at this very size
    basis: str | None = None
    ties: list[dict[str, int]] = field(default_factory=list)
    settings: dict[str, Any] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    run_next: list[dict[str, int]] = field(default_factory=list)
