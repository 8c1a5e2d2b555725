"""Where a study's files are. Rules pass wildcards such as "{cell}" for the names."""

from pathlib import Path

# Planning's own notes sit with Snakemake's, so that a dry run writes nothing among the results.
CACHE = Path(".snakemake/mkscale")


class Layout:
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

    def trace(self, cell: str) -> Path:
        return self.root / "cells" / cell / "trace"

    def figure(self, figure: str, suffix: str = "png") -> Path:
        return self.figures / f"{figure}.{suffix}"

    def stamp(self, output: Path) -> Path:
        return self.stamps / f"{'.'.join(output.relative_to(self.root).parts)}.json"

    def old_stamp(self, output: Path) -> Path:
        """Where version 1 of the stamp is."""
        return self.stamp(output).with_suffix(".txt")

    def check(self, name: str, token: str) -> Path:
        """It exists once the check of this name has passed."""
        return self.stamps / "checks" / f"{name}.{token}.txt"

    def lock(self, output: Path) -> Path:
        return self.stamps / "locks" / self.stamp(output).with_suffix(".lock").name

    def log(self, rule: str, name: str) -> Path:
        return self.root / "logs" / rule / f"{name}.log"

    def owned(self) -> list[Path]:
        """Everything that a study may overwrite."""
        folders = [self.root / name for name in ("datasets", "cells", "logs", "stamps")]
        return [*folders, self.figures, self.report, *self.tables]
