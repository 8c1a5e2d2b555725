"""Where a run is to send its jobs, and how it tells them what it knows.

An executor starts Snakemake again in each job, without the profile, and by then the config may
have been edited. So a run hands its jobs a file with the site, the config and the datasets' sizes.
"""

import os
from collections.abc import Mapping
from dataclasses import asdict, dataclass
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
from mkscale.study.datasets import DatasetInfo, describe_datasets
from mkscale.study.hashing import digest
from mkscale.study.layout import Layout

VARIABLE = "MKSCALE_RUNS"  # the path of each study's file


@dataclass(frozen=True)
class Invocation:
    given_config: Mapping[str, Any]
    executor: str | None  # that of a cluster
    given_site: Mapping[str, Any] | None
    given_datasets: Mapping[str, Mapping[str, Any]] | None = None

    @classmethod
    def of_arguments(cls, config: Mapping[str, Any]) -> "Invocation":
        given = given_arguments()
        config = {key: value for key, value in config.items() if key != "user"}
        plugin = given and given.executor and ExecutorPluginRegistry().get_plugin(given.executor)
        if not given or not plugin or plugin.common_settings.local_exec:
            return cls(config, None, None)
        if not isinstance(vars(given).get("mkscale_site"), str | Path):
            if given.executor == "mkscale":
                raise InputError(NO_SITE)
            return cls(config, given.executor, None)
        path = site_file(given.mkscale_site)
        scheduler = read_site(path).scheduler
        if given.executor == "slurm" and scheduler != "slurm":
            raise InputError(f"{path} is for {scheduler}, but the executor is slurm. Change one.")
        hands_over = given.executor == "mkscale" and scheduler == "slurm"
        return cls(config, "slurm" if hands_over else given.executor, site_as_typed(path))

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

    def __init__(
        self, run: Invocation, datasets: Mapping[str, DatasetInfo], layout: Layout
    ) -> None:
        facts = {name: vars(info) | {"settings": None} for name, info in datasets.items()}
        self._content = asdict(run) | {"given_datasets": facts}
        self._study = digest([run.config.model_dump(), facts])
        place = digest([run.executor, run.given_site])
        self._path = layout.stamps / "runs" / f"{self._study}.{place}.json"

    def announce(self, index: int) -> None:
        earlier = os.environ.get(VARIABLE, "").split(":")[:index]
        os.environ[VARIABLE] = ":".join([*earlier, quote(os.fsencode(self._path))])

    def write(self, *, alone: bool) -> None:
        """If no other run is alive, any job that still waits with another config is called off."""
        for path in self._path.parent.glob("*.json") if alone else []:
            if not path.name.startswith(self._study):
                path.unlink()
        write_json(self._path, "run", self._content)
