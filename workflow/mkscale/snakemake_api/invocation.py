"""Where a run is to send its jobs, and how it tells them what it knows.

An executor starts Snakemake again in each job, without the profile, and by then the config may
have been edited. So a run hands its jobs a file with the site, the config and the datasets' sizes.
"""

import json
import os
import re
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote

from snakemake_interface_executor_plugins.registry import ExecutorPluginRegistry

from mkscale.config.site import Site, read_site, site_as_typed
from mkscale.config.study import Config
from mkscale.errors import InputError
from mkscale.files import read_json, write_json
from mkscale.snakemake_api.executor import NO_SITE, site_file
from mkscale.snakemake_api.internals import given_arguments
from mkscale.snakemake_api.reruns import heeds_changes
from mkscale.study.datasets import DatasetInfo, describe_datasets
from mkscale.study.hashing import digest
from mkscale.study.layout import Layout
from mkscale.study.plan import Plan

VARIABLE = "MKSCALE_RUNS"  # the path of each study's file
_TIMES_CELLS = re.compile(r"^all$|whole_study$|(^|/)cells/[^/]+/")


@dataclass(frozen=True)
class Invocation:
    given_config: Mapping[str, Any]
    executor: str | None = None  # that of a cluster
    given_site: Mapping[str, Any] | None = None
    may_redraw: bool = False  # it names its targets, and no cell is among them
    lenient: bool = False  # it keeps results whose settings or code have changed
    # What the run has worked out, which only its jobs are given.
    given_datasets: Mapping[str, Mapping[str, Any]] | None = None
    skipped: Mapping[str, str] | None = None
    check_token: str | None = None

    @classmethod
    def of_arguments(cls, config: Mapping[str, Any]) -> "Invocation":
        config = {key: value for key, value in config.items() if key != "user"}
        if not (given := given_arguments()):
            return cls(config)
        executor, lenient = given.executor or "local", not heeds_changes(given)
        if ExecutorPluginRegistry().get_plugin(executor).common_settings.local_exec:
            may_redraw = bool(given.targets) and not any(map(_TIMES_CELLS.search, given.targets))
            return cls(config, may_redraw=may_redraw, lenient=lenient)
        if not isinstance(vars(given).get("mkscale_site"), str | Path):
            if executor == "mkscale":
                raise InputError(NO_SITE)
            return cls(config, executor, lenient=lenient)
        path = site_file(given.mkscale_site)
        scheduler = read_site(path).scheduler
        if executor == "slurm" and scheduler != "slurm":
            raise InputError(f"{path} is for {scheduler}, but the executor is slurm. Change one.")
        if executor == "mkscale" and scheduler == "slurm":
            executor = "slurm"  # to which ours hands over
        return cls(config, executor, site_as_typed(path), lenient=lenient)

    @classmethod
    def of_parent(cls, index: int) -> "Invocation":
        """That of the run which sent this job, for the workflow's study of that number."""
        paths = os.environ.get(VARIABLE, "").split(":")
        if index >= len(paths) or not (path := Path(unquote(paths[index]))).is_file():
            raise InputError("This job was sent by an earlier run, with another config. It ends.")
        content = read_json(path, "run")
        return cls(*(content[name] for name in cls.__annotations__))

    @property
    def is_job(self) -> bool:
        return self.given_datasets is not None

    @cached_property
    def config(self) -> Config:
        return Config.parse(self.given_config)

    @cached_property
    def site(self) -> Site | None:
        if self.given_site:
            return Site.parse(self.given_site)
        return Site.of_executor(self.executor, self.config.site) if self.executor else None

    def datasets(self, layout: Layout) -> dict[str, DatasetInfo]:
        if self.given_datasets is None:
            return describe_datasets(self.config, layout)
        return {
            name: DatasetInfo(
                **{**facts, "settings": self.config.datasets[name], "grid": tuple(facts["grid"])}
            )
            for name, facts in self.given_datasets.items()
        }


class Handover:
    """The file is named for its content, so that jobs of a like run that was killed stay valid."""

    def __init__(self, run: Invocation, plan: Plan, check_token: str) -> None:
        facts = {name: vars(info) | {"settings": None} for name, info in plan.datasets.items()}
        handed = replace(run, given_datasets=facts, skipped=plan.skipped, check_token=check_token)
        # JSON has no infinity, which the schema takes as text too.
        self._content = json.loads(json.dumps(asdict(handed)), parse_constant=str)
        self._study = digest([run.config.model_dump(), facts])
        self._path = plan.layout.stamps / "runs" / f"{self._study}.{digest(self._content)}.json"

    def announce(self, index: int) -> None:
        earlier = os.environ.get(VARIABLE, "").split(":")[:index]
        os.environ[VARIABLE] = ":".join([*earlier, quote(os.fsencode(self._path))])

    def write(self, *, alone: bool) -> None:
        """If no other run is alive, any job that still waits with another config is called off."""
        for path in self._path.parent.glob("*.json") if alone else []:
            if not path.name.startswith(self._study):
                path.unlink()
        write_json(self._path, "run", self._content)
