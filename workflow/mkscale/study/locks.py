"""The locks that keep the runs of a study, and their jobs, out of each other's way."""

import atexit
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from mkscale.errors import InputError
from mkscale.files import lock_at, naming, unless_in_use
from mkscale.study.layout import Layout


def claim_results(layout: Layout, outputs: Iterable[Path]) -> bool:
    """Keep other working folders out of the results until this process ends.

    Returns whether it is the only run. Snakemake's own locks keep apart the runs of one folder.
    """
    signs = ("stamps", "cells/*/record.json", "datasets/*/structures.zarr")
    if not any(any(layout.root.glob(sign)) for sign in signs):
        for output in filter(Path.exists, [*outputs, *layout.tables, layout.report]):
            raise InputError(
                f"{output} exists, though no study has run in {layout.root}, and would be "
                "overwritten. Move it, or give this study another results_dir."
            )
    # Each run has a lock, and beside it a note of its working folder.
    own, here = layout.stamps / "locks" / f"{os.urandom(4).hex()}.run", os.fsencode(Path.cwd())
    with naming(own):
        (lock := lock_at(own.with_suffix(".lock"))).acquire()
        atexit.register(lock.release)
        own.write_bytes(here)
    alone = True
    for note in set(own.parent.glob("*.run")) - {own}:
        with unless_in_use(note.with_suffix(".lock")) as has_ended:
            if has_ended or not note.exists():
                note.unlink(missing_ok=True)
                continue
        if (folder := note.read_bytes()) != here:
            lock.release()
            raise InputError(
                f"{layout.root} is in use by a run in {os.fsdecode(folder)}. "
                "Wait for it, or give this study another results_dir."
            )
        alone = False
    return alone


@contextmanager
def only_writer(path: Path) -> Iterator[bool]:
    """Hold a job's lock. Yields whether another job had it first, as one of a killed run may."""
    with unless_in_use(path) as is_ours:
        if is_ours:
            yield False
            return
    print("Waiting for another job that is making the same file.", flush=True)
    with lock_at(path):
        yield True
