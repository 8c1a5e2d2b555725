"""What each job that prepares data is given."""

import json
import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from mkscale.config.study import MATERIAL_KEYS, Model
from mkscale.study import demands
from mkscale.study.axes import Cell, slug
from mkscale.study.datasets import DatasetInfo
from mkscale.study.hashing import code_hash, content_hash, digest
from mkscale.study.layout import Layout

# About ten seconds of solving: little to lose to an interruption, and much beside start-up.
_LABEL_VOXELS = 50 * 51**3
_MOST_LABELS = 2000


@dataclass(frozen=True)
class Job:
    """One output, and all that it depends on."""

    output: Path
    modules: tuple[str, ...]
    settings: Mapping[str, Any]
    needs: Mapping[str, "Job | list[Job]"] = field(default_factory=dict)
    extras: Mapping[str, Any] = field(default_factory=dict)  # passed on, but shaping no result
    demand: demands.Demand | None = None  # a cheap job has none, and stays off the queue
    cell: Cell | None = None

    @cached_property
    def upstream(self) -> list["Job"]:
        groups = [need if isinstance(need, list) else [need] for need in self.needs.values()]
        return [job for group in groups for job in group]

    @cached_property
    def fingerprint(self) -> str:
        """Changes with the settings, the code or anything upstream, but not with paths."""
        upstream = [job.fingerprint for job in self.upstream]
        return digest([self.settings, code_hash(*self.modules), upstream])

    def spec(self, layout: Layout, **more: Any) -> str:
        """All that the job's command is told, as JSON."""
        inputs = {name: str(job.output) for name, job in self.needs.items() if isinstance(job, Job)}
        paths = {"inputs": inputs, "stamp": str(layout.stamp(self.output))}
        identity = {"code_hash": code_hash(*self.modules), "fingerprint": self.fingerprint}
        return json.dumps({**self.settings, **self.extras, **more, **paths, **identity})


class DatasetJobs:
    def __init__(self, info: DatasetInfo, model: Model, layout: Layout) -> None:
        self.info, self.model, self.layout = info, model, layout
        self.slug = slug(info.name)

    @cached_property
    def structures(self) -> Job:
        dataset, output = self.info.settings, self.layout.structures(self.slug)
        if dataset.synthesize:
            recipe, demand = dataset.synthesize.model_dump(), demands.synthesis(self.info)
            return Job(output, ("mkscale.jobs.synthesize",), recipe, demand=demand)
        assert self.info.source is not None
        settings = {
            **dataset.model_dump(include={"key", "tile", "threshold", "phases"}),
            "shape": self.info.shape,
            "content": content_hash(list(self.info.source.files.values())),
        }
        extras = self._reading
        demand = demands.ingestion(self.info)
        return Job(output, ("mkscale.jobs.ingest",), settings, extras=extras, demand=demand)

    @property
    def _reading(self) -> dict[str, Any]:
        """How a job opens the source."""
        dataset, target = self.info.settings, self.info.settings.target
        return dataset.model_dump(include={"source", "key", "tile"}) | {
            "shape": self.info.shape,
            "other_keys": [target.key] if target and target.key else [],
            "table": target.table if target else None,
        }

    @cached_property
    def labels(self) -> list[Job]:
        target = self.info.settings.target
        if not (target and target.property):
            return []
        material = target.model_dump(include={*MATERIAL_KEYS[target.property], "axis"})
        size = min(_MOST_LABELS, max(1, _LABEL_VOXELS // math.prod(self.info.grid)))
        return [
            Job(
                self.layout.labels(self.slug, part),
                ("mkscale.jobs.label",),
                {"property": target.property, "material": material}
                | {"rows": [start, min(start + size, self.info.samples)]},
                {"structures": self.structures},
                demand=demands.labelling(self.info, size),
            )
            for part, start in enumerate(range(0, self.info.samples, size))
        ]

    @cached_property
    def targets(self) -> Job | None:
        target = self.info.settings.target
        if target is None:
            return None
        settings: dict[str, Any] = {"target_key": target.key, "column": target.column}
        extras = self._reading
        if target.table:
            settings["content"] = content_hash([Path(target.table)])
            settings["files"] = digest(list(self.info.source.files)) if self.info.source else None
        if self.labels:
            settings["parts"] = len(self.labels)
            extras["labels"] = str(self.labels[0].output.parent)
        needs: dict[str, Job | list[Job]] = {"structures": self.structures, "labels": self.labels}
        output = self.layout.targets(self.slug)
        return Job(output, ("mkscale.jobs.targets",), settings, needs, extras)

    def rechunked(self, samples: int, chunks: int) -> Job:
        return Job(
            self.layout.rechunked(self.slug, samples, chunks),
            ("mkscale.jobs.rechunk",),
            {"samples": samples, "chunks": chunks},
            {"structures": self.structures},
            demand=demands.rechunking(self.info, samples, chunks),
        )

    def reference(self, samples: int) -> Job:
        return Job(
            self.layout.reference(self.slug, samples),
            ("mkscale.jobs.reference",),
            {"samples": samples, "held_out": self.info.held_out, "model": self.model.model_dump()},
            self.labelled_structures,
            demand=demands.reference(self.info, self.model, samples),
        )

    @property
    def labelled_structures(self) -> dict[str, Job]:
        return {"structures": self.structures} | ({"targets": self.targets} if self.targets else {})
