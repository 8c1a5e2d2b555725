"""The arguments and config that a run was started with, and what it passes on to its jobs.

An executor starts Snakemake again in each job, without the profile, and by then the config may
have been edited. So a run hands its jobs a file with the site, the config and the datasets' sizes.
"""

import io
import json
import os
import re
import shlex
import sys
from argparse import Namespace
from collections.abc import Iterator, Mapping
from contextlib import chdir, contextmanager, redirect_stderr, suppress
from dataclasses import asdict, dataclass, replace
from functools import cache, cached_property
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote

import filelock
import humanfriendly
import yaml
from snakemake.cli import parse_args
from snakemake.utils import update_config
from snakemake_interface_executor_plugins.registry import ExecutorPluginRegistry

from mkscale.errors import InputError, MkscaleError, describe_os_error
from mkscale.files import read_json, replacing, write_json
from mkscale.snakemake_api import default_config
from mkscale.study.config import Config
from mkscale.study.datasets import DatasetInfo, describe_datasets
from mkscale.study.layout import CACHE, RESULTS_VARIABLE, Layout
from mkscale.study.plan import Plan
from mkscale.study.provenance import PACKAGE, digest
from mkscale.study.schema import ConfigError, check_config_file, param_value, scalar_nodes
from mkscale.study.site import Site, read_site, site_as_typed
from mkscale.study.snakemake_api.executor import qsub_site, site_file
from snakemake_executor_plugin_mkscale import STARTED_IN

VARIABLE = "MKSCALE_RUNS"  # the path of each study's file
# A site's setup may activate another environment, so Snakemake's own is noted before it.
CONDA_VARIABLE = "MKSCALE_CONDA"
_TIMES_CELLS = re.compile(r"^all$|whole_study$|(^|/)cells/[^/]+/")


@cache
def given_arguments() -> Namespace | None:
    """Return Snakemake's arguments with the profiles', which a Snakefile cannot see otherwise.

    Under Snakemake's API there are none.
    """
    if "snakemake" not in Path(sys.argv[0]).parts[-2:]:
        return None
    with redirect_stderr(io.StringIO()), suppress(SystemExit), chdir(STARTED_IN):
        return Namespace(**vars(parse_args(sys.argv[1:])[1]))
    return None


def is_lenient(settings: Any) -> bool:
    """Return whether --rerun-triggers keeps the results whose settings or code have changed."""
    return not any(trigger.name == "PARAMS" for trigger in settings.rerun_triggers)


@dataclass(frozen=True)
class Invocation:
    """A run's config, executor and site, as plain values that it can hand to its jobs."""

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
        """Read Snakemake's command line, in the process that the user started."""
        config = {key: value for key, value in config.items() if key != "user"}
        if not (given := given_arguments()):
            return cls(config)
        executor, lenient = given.executor or "local", is_lenient(given)
        if ExecutorPluginRegistry().get_plugin(executor).common_settings.local_exec:
            may_redraw = bool(given.targets) and not any(map(_TIMES_CELLS.search, given.targets))
            return cls(config, may_redraw=may_redraw, lenient=lenient)
        path = vars(given).get("mkscale_site")
        path = path if isinstance(path, str | Path) else None
        if executor == "mkscale":
            qsub_site(path)  # A dry run makes no executor that would refuse it.
        if not path:
            return cls(config, executor, lenient=lenient)
        scheduler = read_site(path := site_file(path)).scheduler
        if executor == "slurm" and scheduler != "slurm":
            raise InputError(f"{path} is for {scheduler}, but the executor is slurm. Change one.")
        return cls(config, executor, site_as_typed(path), lenient=lenient)

    @classmethod
    def of_parent(cls, index: int) -> "Invocation":
        """Read what the run that sent this job handed over, for the study of that number."""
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
    """The file that a run leaves for its jobs.

    It is named for its content, so that the jobs of a like run that was killed stay valid.
    """

    def __init__(self, run: Invocation, plan: Plan, check_token: str) -> None:
        facts = {name: vars(info) | {"settings": None} for name, info in plan.datasets.items()}
        handed = replace(run, given_datasets=facts, skipped=plan.skipped, check_token=check_token)
        # JSON has no infinity, which the schema takes as text too.
        self._content = json.loads(json.dumps(asdict(handed)), parse_constant=str)
        self._study = digest([run.config.model_dump(), facts])
        self._path = plan.layout.stamps / "runs" / f"{self._study}.{digest(self._content)}.json"

    def announce(self, index: int) -> None:
        """Put the file's path in the environment, which Snakemake passes on to each job."""
        earlier = os.environ.get(VARIABLE, "").split(":")[:index]
        os.environ[VARIABLE] = ":".join([*earlier, quote(os.fsencode(self._path))])

    def write(self, *, alone: bool) -> None:
        """Write the file. A run that is `alone` calls off the waiting jobs of other configs."""
        for path in self._path.parent.glob("*.json") if alone else []:
            if not path.name.startswith(self._study):
                path.unlink()
        write_json(self._path, "run", self._content)


def python_command(python: str | None, layout: Layout) -> str:
    """Return shell words that start `python`, or else conda's, with this copy of mkscale."""
    conda = f'"${{{CONDA_VARIABLE}:-$CONDA_PREFIX}}/bin/python"'
    return (
        f"{RESULTS_VARIABLE}={shlex.quote(str(layout.root))} PYTHONSAFEPATH=1 "
        f"PYTHONPATH={shlex.quote(str(_import_folder()))}${{PYTHONPATH:+:$PYTHONPATH}} "
        f"{shlex.quote(python) if python else conda}"
    )


@cache
def _import_folder() -> Path:
    """Return a folder of links to mkscale and two small packages, which a job's Python may lack.

    All of site-packages would shadow that Python's libraries.
    """
    packages = [PACKAGE, Path(filelock.__file__).parent, Path(humanfriendly.__file__).parent]
    folder = (CACHE / "import" / digest(str(packages))).absolute()
    for package in packages:
        if not (folder / package.name).is_symlink():  # `scp -r` leaves a stale copy in its place.
            with replacing(folder / package.name) as link:
                link.symlink_to(package)
    return folder


def load_config(workflow: Any, config: dict[str, Any]) -> None:
    """Check the user's config files and mend their types. Only if there are none, load ours."""
    has_own = workflow.overwrite_configfiles or (
        workflow.configfiles and config.keys() & {"datasets", "sweeps"}
    )
    written: dict[str, Any] = {}
    for path in workflow.configfiles if has_own else [default_config()]:
        update_config(written, scalar_nodes(check_config_file(Path(os.path.relpath(path)))))
    if not has_own:
        workflow.configfile(str(default_config()))
    # Snakemake reads `--config results_dir=2024_06_01` as a number.
    for entry in workflow.config_settings.config_args or []:
        key, _, text = entry.partition("=")
        if key in ("results_dir", "site") and isinstance(config.get(key), int | float):
            config[key] = text
        with suppress(yaml.YAMLError):
            if node := yaml.compose(text):
                update_config(written, {key: scalar_nodes(node)})
    for study in _studies_in(written):
        for key in config.keys() & {"engines", "sweeps"}:
            config[key] = _with_typed_params(config[key], study.get(key))


def _studies_in(written: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """Yield the top of the config and each mapping under it, since a module may be given any."""
    yield written
    for value in written.values():
        if isinstance(value, dict):
            yield from _studies_in(value)


def _with_typed_params(value: Any, written: Any, *, is_param: bool = False) -> Any:
    """Return `value` with each param in the type that it was `written` in, with or without quotes.

    Snakemake gives as text every nested value of --config, and a number such as 1e-3.
    """
    if isinstance(value, dict) and isinstance(written, dict):
        return {
            key: _with_typed_params(item, written.get(key), is_param=is_param or key == "params")
            for key, item in value.items()
        }
    if isinstance(value, list) and isinstance(written, list) and len(value) == len(written):
        pairs = zip(value, written, strict=True)
        return [_with_typed_params(*pair, is_param=is_param) for pair in pairs]
    if is_param and isinstance(written, yaml.ScalarNode) and value == written.value:
        return param_value(written)
    return value


@contextmanager
def stopping_on_errors(workflow: Any) -> Iterator[None]:
    """End the run with just the message of a user's mistake, which Snakemake would bury."""
    try:
        yield
    except ConfigError as error:
        files = ", ".join(os.path.relpath(path) for path in workflow.configfiles) or "config"
        source = files + (" with --config" if workflow.config_settings.config else "")
        sys.exit("\n".join(f"{source}: {line}" for line in str(error).splitlines()))
    except MkscaleError as error:
        sys.exit(f"Error: {error}")
    except OSError as error:
        sys.exit(f"Error: {describe_os_error(error) or error}")
