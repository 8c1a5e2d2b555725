"""All that a job is told: its settings, its options, and the paths of its inputs by name."""

from pathlib import Path
from typing import Any, TypeAlias

RESULTS_VARIABLE = "MKSCALE_RESULTS"

Spec: TypeAlias = dict[str, Any]


def input_of(spec: Spec, name: str) -> Path:
    return Path(spec["inputs"][name][0])
