"""Locks that end with their process, so that a kill leaves nothing to clear away."""

import errno
import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from mkscale.errors import InputError
from mkscale.files import naming
from mkscale.study.layout import Layout


def claim_results(layout: Layout) -> bool:
    """Keep other working folders out of the results until this process ends.

    Returns whether it is the only run. Snakemake's own locks keep apart the runs of one folder.
    """
    path, here = layout.stamps / "locks" / "run", os.fsencode(Path.cwd())
    file = _opened(path)
    if alone := _lock(file, fcntl.LOCK_EX | fcntl.LOCK_NB):
        with naming(path):
            os.ftruncate(file, 0)
            os.write(file, here)
    _lock(file, fcntl.LOCK_SH)
    if (owner := os.pread(file, 2**16, 0)) != here:
        os.close(file)
        raise InputError(
            f"{layout.root} is in use by a run in {os.fsdecode(owner)}. "
            "Wait for it, or give this study another results_dir."
        )
    return alone


@contextmanager
def only_writer(path: Path) -> Iterator[bool]:
    """Yields whether another job had the lock first, as one of a killed run may."""
    file = _opened(path)
    try:
        if waits := not _lock(file, fcntl.LOCK_EX | fcntl.LOCK_NB):
            print("Waiting for another job that is making the same file.", flush=True)
            _lock(file, fcntl.LOCK_EX)
        yield waits
    finally:
        os.close(file)


def _opened(path: Path) -> int:
    path.parent.mkdir(parents=True, exist_ok=True)
    return os.open(path, os.O_RDWR | os.O_CREAT, 0o666)


def _lock(file: int, kind: int) -> bool:
    """Some cluster file systems are mounted without locks, and a study must still run there."""
    try:
        fcntl.flock(file, kind)
    except OSError as error:
        return error.errno not in (errno.EAGAIN, errno.EACCES)
    return True
