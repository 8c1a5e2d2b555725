"""Reading the end of a job's log."""

import os
from pathlib import Path

_TAIL_BYTES = 2**18  # after a scheduler's last words, Snakemake prints whole commands
# They enclose the traceback of a user's factory.
TRACEBACK_START, TRACEBACK_END = "--- The engine's code failed:", "---"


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


def last_traceback(log: Path) -> str | None:
    _, found, rest = tail(log).rpartition(f"{TRACEBACK_START}\n")
    return rest.partition(f"\n{TRACEBACK_END}\n")[0] if found else None
