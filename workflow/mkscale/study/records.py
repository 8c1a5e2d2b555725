"""A cell's record: what was asked, on what, and what was measured."""

from pathlib import Path
from typing import Any, TypeAlias

from mkscale.files import read_json

Record: TypeAlias = dict[str, Any]


def current_record(path: Path, fingerprint: str) -> Record | None:
    """The record at `path`, unless there is none or it is of other settings, data or code."""
    if not path.exists():
        return None
    record = read_json(path, "record")
    return record if record["fingerprint"] == fingerprint else None
