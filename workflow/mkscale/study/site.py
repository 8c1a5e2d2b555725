"""A cluster's settings: the site.yaml of a profile. Docstrings become profiles/README.md."""

import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import yaml
from pydantic import AfterValidator, BeforeValidator, model_validator

from mkscale.errors import InputError
from mkscale.study.config import Axes, SiteName
from mkscale.study.schema import (
    Axis,
    Command,
    ConfigError,
    KeyProblem,
    Location,
    Megabytes,
    Minutes,
    Seconds,
    Section,
    Text,
    listed,
    param_value,
    read_yaml_tree,
)

PLACEHOLDERS = ("nodes", "cores", "gpus", "memory_mb", "memory_mb_per_core")
_PLACEHOLDER = re.compile(r"\{(\w*)\}")
_ONLY_FOR = {
    "group": ("pbs", "sge"),
    "patience": ("pbs", "sge"),
    "select": ("pbs",),
    "use_select": ("pbs",),
    "parallel_environment": ("sge",),
    "multi_node_environment": ("sge",),
}
# Each starts one process on every node of the job, free to use all of that node's cores.
_LAUNCHERS = {
    "slurm": "srun --nodes={nodes} --ntasks={nodes} --ntasks-per-node=1 --whole --cpu-bind=none "
    "--kill-on-bad-exit=1",
    "pbs": "pbsdsh --",
    "sge": "mpirun -np {nodes} --map-by ppr:1:node --bind-to none",
}


def _known_placeholders(text: str) -> str:
    for name in set(_PLACEHOLDER.findall(text)) - set(PLACEHOLDERS):
        known = ", ".join(f"{{{known}}}" for known in PLACEHOLDERS)
        raise ValueError(f"has {{{name}}}, but only these are filled in: {known}")
    return text


def filled_in(words: Iterable[str], nodes: int, cores: int, gpus: int, memory_mb: int) -> list[str]:
    """Return the words with a job's sizes in place of their placeholders."""
    sizes = nodes, cores, gpus, memory_mb, -(-memory_mb // cores)
    values = dict(zip(PLACEHOLDERS, sizes, strict=True))
    return [_PLACEHOLDER.sub(lambda found: str(values[found[1]]), word) for word in words]


Lines = Annotated[list[str], BeforeValidator(listed)]
Words = Annotated[Command, AfterValidator(lambda words: list(map(_known_placeholders, words)))]
Template = Annotated[Text, AfterValidator(_known_placeholders)]
QueuedRule = Literal[
    "synthesize",
    "ingest",
    "label",
    "label_gpu",
    "rechunk",
    "reference",
    "check",
    "run_cpu",
    "run_gpu",
]


class Override(Section):
    """Another request for some rules or cells, or for every job if it names neither.

    It may exceed the caps. Later entries win, and a change reruns nothing.
    """

    rule: Axis[QueuedRule] = []
    """The rules that it is for. `check` stands for `check_node`."""
    cells: Axes | None = None
    """Axes and values, such as `{engine: pymks, samples: [6000, 8000]}`."""
    memory: Megabytes | None = None
    """The memory of each node, such as `700GB`."""
    walltime: Minutes | None = None
    """The walltime, such as `2h`."""
    queue: Text | None = None
    """The queue or partition."""
    flags: Words | None = None
    """Arguments in place of the site's `flags`."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not self._given("memory", "walltime", "queue", "flags"):
            raise ValueError("changes nothing. Give it memory, walltime, queue or flags")
        return self

    @property
    def changes(self) -> dict[str, Any]:
        return self.model_dump(exclude={"rule", "cells"}, exclude_none=True)

    def covers(self, rule: str) -> bool:
        return rule in self.rule or not self.rule


class Site(Section):
    """All that differs from one cluster to the next.

    A key without a value has its default. Values stay as typed, so the account `0123` needs no
    quotes. As schedulers count it, 1GB is 1024MB.

    In flags, `select` and the parallel environments, `{nodes}` is filled in, and so are each node's
    `{cores}`, `{gpus}`, `{memory_mb}` and `{memory_mb_per_core}`. A `launcher` can have the first
    three.
    """

    scheduler: Annotated[Literal["slurm", "pbs", "sge"], BeforeValidator(lambda v: str(v).lower())]
    """`pbs` is PBS Pro or OpenPBS, and `sge` is Grid Engine."""
    name: SiteName
    """The site's name, which starts each cell's and fills the tables' column `site`."""
    account: Text | None = None
    """The account to charge."""
    group: Text | None = None
    """PBS: `-W group_list=`. Grid Engine: `-g`, which only some sites' `qsub` has."""
    queue: Text | None = None
    """The queue or partition."""
    gpu_queue: Text | None = None
    """The queue of GPU jobs, if it is another."""
    setup: Lines = []
    """Shell lines, such as `module load`, before each job's command. One that fails ends the
    job."""
    python: Annotated[Location, AfterValidator(os.path.expandvars)] | None = None
    """The jobs' Python, if not the submitting one. `python` means the one that `setup` activates.
    It needs mkscale's dependencies, but not mkscale."""
    exclusive: bool = False
    """Whether cells get whole nodes, which steadies their times. Other jobs still share."""
    request_memory: bool = True
    """Whether requests state their memory."""
    request_gpus: bool = True
    """Set it to false where the queue alone gives the GPUs."""
    max_memory: Megabytes | None = None
    """A cap on the estimates for a node, such as `180GB`. A dry run names each job that it cuts."""
    max_walltime: Minutes | None = None
    """The same for the walltime, such as `24h`."""
    pack: Minutes | None = None
    """A walltime such as `4h`. Cells of one size then run in turn, in jobs of at most that long."""
    flags: Words = []
    """More arguments for `sbatch` or `qsub`."""
    gpu_flags: Words = []
    """More for GPU jobs only."""
    select: Template | None = None
    """PBS: more for each chunk, such as `model=rome`."""
    use_select: bool = True
    """PBS: false asks with `-l ncpus=,mem=,ngpus=`, for all nodes together."""
    parallel_environment: Template | None = None
    """Grid Engine: the environment for several cores of one node."""
    multi_node_environment: Template | None = None
    """Grid Engine: the one for several nodes. Each must get the same slots, which fixed allocation
    rules promise and `$round_robin` does not. `mpi_{cores}` picks among `mpi_1`, `mpi_2`, …"""
    launcher: Words = []
    """What starts a process on every node, by default `srun` (Slurm 20.11), `pbsdsh` or
    `mpirun`."""
    interface: Text | None = None
    """The network between a cell's nodes, such as `ib0`. By default, that of the hostname."""
    startup_timeout: Seconds = 300.0
    """The longest wait for the nodes, and again for their workers: seconds, or such as `5m`."""
    patience: Seconds = 6 * 3600.0
    """PBS and Grid Engine: the longest wait for a silent server: seconds, or such as `6h`."""
    overrides: Annotated[list[Override], BeforeValidator(listed)] = []
    """A list of overrides."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        for key in self._given(*_ONLY_FOR):
            if self.scheduler not in _ONLY_FOR[key]:
                raise KeyProblem(key, f"applies only to {' and '.join(_ONLY_FOR[key])}. Remove it")
        if any("{memory_mb" in word for word in self.launcher):
            raise KeyProblem("launcher", "can have only {nodes}, {cores} and {gpus} filled in")
        if self.pack and self.max_walltime and self.pack > self.max_walltime:
            raise KeyProblem("pack", "is longer than max_walltime. Lower it")
        if self.select and not self.use_select:
            raise KeyProblem("select", "needs use_select. Ask for that under flags instead")
        return self

    @classmethod
    def of_executor(cls, executor: str, name: str | None) -> Self:
        """Return all that is known of a cluster whose profile has no site.yaml."""
        scheduler = "slurm" if executor == "slurm" else "unknown"
        return cls.model_construct(scheduler=scheduler, name=name or executor)

    @property
    def spans_nodes(self) -> bool:
        return bool(self.launcher) or self.scheduler in _LAUNCHERS

    def launch(self, nodes: int, cores: int, gpus: int) -> dict[str, Any]:
        """Return what a job needs to know to reach its other nodes."""
        words = self.launcher or _LAUNCHERS[self.scheduler].split()
        return {
            "command": filled_in(words, nodes, cores, gpus, 0),
            "interface": self.interface,
            "startup_timeout": self.startup_timeout,
        }

    def overrides_for(self, rule: str, axes: Mapping[str, Any] | None) -> dict[str, Any]:
        """Return what the overrides set for a rule and a cell's axes. Later ones win."""
        changes: dict[str, Any] = {}
        for entry in self.overrides:
            if entry.covers(rule) and (entry.cells is None or (axes and entry.cells.matches(axes))):
                changes |= entry.changes
        return changes

    @property
    def all_flags(self) -> list[str]:
        overridden = [flag for entry in self.overrides for flag in entry.flags or []]
        return [*self.flags, *self.gpu_flags, *overridden]

    def gives_gpus(self, rule: str) -> bool:
        """Return whether anything in a rule's request could get it a GPU."""
        is_asked = self.request_gpus and self.scheduler != "sge"  # which has no name for them
        is_named = "{gpus}" in " ".join([*self.flags, self.select or ""])
        is_overridden = self.overrides_for(rule, None).keys() & {"queue", "flags"}
        return bool(is_asked or is_named or self.gpu_queue or self.gpu_flags or is_overridden)

    def queue_for(self, gpus: int) -> str | None:
        return self.gpu_queue if gpus and self.gpu_queue else self.queue

    def flags_for(self, gpus: int, instead: list[str] | None = None) -> list[str]:
        return [*(self.flags if instead is None else instead), *(self.gpu_flags if gpus else [])]


def read_site(path: Path) -> Site:
    try:
        return Site.parse(site_as_typed(path))
    except ConfigError as error:
        lines = [f"{path}: {line}" for line in str(error).splitlines()]
        raise InputError("\n".join(lines)) from None


def site_as_typed(path: Path) -> dict[str, Any]:
    """Read site.yaml as text. A key without a value is left out, and so has its default."""
    given = _as_text(read_yaml_tree(path, "scheduler and name"))
    return {key: value for key, value in given.items() if value is not None}


def _as_text(node: yaml.Node, *, is_param: bool = False) -> Any:
    # YAML's own types would turn the account 0123 into 83, and the queue `on` into True.
    if isinstance(node, yaml.MappingNode):
        return {
            str(key.value): _as_text(value, is_param=is_param or key.value == "params")
            for key, value in node.value
        }
    if isinstance(node, yaml.SequenceNode):
        return [_as_text(item, is_param=is_param) for item in node.value]
    if node.tag.endswith(":null"):
        return None
    return param_value(node) if is_param else node.value or None
