"""The paths of a study's files, and the locks that keep runs and jobs out of each other's way."""

import atexit
import os
import shutil
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeAlias

from mkscale.errors import InputError
from mkscale.files import lock_at, naming, replacing, unless_in_use

# Planning's own notes sit with Snakemake's, so that a dry run writes nothing among the results.
CACHE = Path(".snakemake/mkscale")
RESULTS_VARIABLE = "MKSCALE_RESULTS"  # tells a job the root of its layout

Spec: TypeAlias = dict[str, Any]  # a job's settings, its options, and its "inputs" by name


class Layout:
    """The paths in a results folder, which the rules spell out too."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self.stamps, self.figures = root / "stamps", root / "figures"
        self.runs, self.summary = root / "runs.csv", root / "summary.csv"
        self.profile, self.traces = root / "profile.csv", root / "traces.csv"
        self.scaling, self.model = root / "scaling.csv", root / "model.csv"
        self.study, self.report = root / "study.json", root / "report.html"
        derived = [self.profile, self.traces, self.scaling, self.model]
        self.tables = [self.runs, self.summary, *derived, self.study]

    # A store is known to Snakemake by its small header. Snakemake checksums small files, so
    # touching one reruns nothing, and a store appears whole, so its header vouches for it.
    def structures(self, dataset: str) -> Path:
        return self.root / "datasets" / dataset / "structures.zarr/zarr.json"

    def rechunked(self, dataset: str, samples: int | str, chunks: int | str) -> Path:
        return self.root / "datasets" / dataset / f"rechunked/n{samples}_c{chunks}.zarr/zarr.json"

    def labels(self, dataset: str, part: int | str) -> Path:
        return self.root / "datasets" / dataset / f"labels/{part}.json"

    def targets(self, dataset: str) -> Path:
        return self.root / "datasets" / dataset / "targets.json"

    def reference(self, dataset: str, samples: int | str, variant: str = "") -> Path:
        return self.root / "datasets" / dataset / f"reference/n{samples}{variant}.json"

    def record(self, cell: str) -> Path:
        return self.root / "cells" / cell / "record.json"

    def holdout(self, cell: str) -> Path:
        return self.root / "cells" / cell / "holdout.csv"

    def spares(self, output: Path) -> Path:
        """Return the folder where a packed job keeps copies of its outputs, made as it starts."""
        return self.stamps / "spares" / self.stamp(output).stem

    def has_spare(self, output: Path) -> bool:
        return (self.spares(output) / output.name).exists()

    def has_failed(self, output: Path) -> bool:
        """Return whether a packed job has started, but not finished."""
        return self.spares(output).exists() and not self.has_spare(output)

    def trace(self, cell: str) -> Path:
        return self.root / "cells" / cell / "trace"

    def figure(self, figure: str, suffix: str = "png") -> Path:
        return self.figures / f"{figure}.{suffix}"

    def stamp(self, output: Path) -> Path:
        return self.stamps / f"{'.'.join(output.relative_to(self.root).parts)}.json"

    def check(self, name: str, token: str) -> Path:
        """Return the file that exists once the check of this name has passed."""
        return self.stamps / "checks" / f"{name}.{token}.txt"

    def lock(self, output: Path) -> Path:
        return self.stamps / "locks" / self.stamp(output).with_suffix(".lock").name

    def log(self, rule: str, name: str) -> Path:
        return self.root / "logs" / rule / f"{name}.log"

    def derived(self) -> Iterator[Path]:
        """Yield the first output of each finished job that reads other results."""
        data = [self.labels("*", "*"), self.targets("*"), self.rechunked("*", "*", "*")]
        rest = [self.reference("*", "*"), self.record("*"), self.summary, self.figure("*")]
        for pattern in [*data, *rest, self.report]:
            yield from self.root.glob(str(pattern.relative_to(self.root)))

    def owned(self) -> list[Path]:
        """Return everything that a study may overwrite."""
        folders = [self.root / name for name in ("datasets", "cells", "logs", "stamps")]
        return [*folders, self.figures, self.report, *self.tables]


def input_of(spec: Spec, name: str) -> Path:
    """Return the path of a job's one input of this name."""
    return Path(spec["inputs"][name][0])


def keep_spares(layout: Layout, outputs: Sequence[Path]) -> None:
    for path in outputs:
        _copy(path, layout.spares(outputs[0]) / path.name)


def restore_spares(layout: Layout, outputs: Sequence[Path]) -> bool:
    """Put back the outputs that a job finished before its pack failed, and say if it had."""
    spares = layout.spares(outputs[0])
    if not all((spares / path.name).exists() for path in outputs):
        return False
    for path in outputs:
        if not path.exists():
            _copy(spares / path.name, path)
    return True


def _copy(source: Path, target: Path) -> None:
    with replacing(target) as partial:
        shutil.copyfile(source, partial)


def claim_results(layout: Layout, outputs: Iterable[Path]) -> bool:
    """Keep other working folders out of the results until this process ends.

    Return whether this is the only run. Snakemake's own locks keep apart the runs of one folder.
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
    """Hold a job's lock, and yield whether another job had it first, as a killed run's may."""
    with unless_in_use(path) as is_ours:
        if is_ours:
            yield False
            return
    print("Waiting for another job that is making the same file.", flush=True)
    with lock_at(path):
        yield True
