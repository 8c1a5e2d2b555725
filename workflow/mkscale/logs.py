"""Reading the end of a job's log."""

import os
from pathlib import Path

_TAIL_BYTES = 2**18  # after a scheduler's last words, Snakemake prints whole commands


def tail(log: Path) -> str:
    try:
        with log.open("rb") as file:
            file.seek(max(0, file.seek(0, os.SEEK_END) - _TAIL_BYTES))
            return file.read().decode(errors="replace").strip()
    except OSError:
        return ""


def last_error(log: Path) -> str | None:
    errors = [line for line in tail(log).splitlines() if line.startswith("Error: ")]
    return errors[-1].removeprefix("Error: ") if errors else None
