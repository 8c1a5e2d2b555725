"""Slurm's server, and site.yaml's flags as resources of the Snakemake plugin that sends jobs."""

import argparse
import math
import re
import shlex
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from functools import cache, cached_property, partial
from typing import Any

from mkscale.errors import InputError
from mkscale.study.schedulers.base import Server, TryLater, fewer_jobs, user_name
from mkscale.study.site import filled_in

Resources = dict[str, int | str]

PREEMPTED_FOR_GOOD = "ERROR"  # The plugin fails a job of this state, which Slurm itself lacks.


class Slurm(Server):
    title = "Slurm"
    commands = ("sbatch", "squeue", "scancel")
    _gone: frozenset[str] = frozenset()  # the preempted jobs that have left the queue

    def queues(self) -> list[str]:
        return self._ask("sinfo", "--all", "--noheader", "--format=%R").stdout.split()

    def version(self) -> str:
        return self._ask("sbatch", "--version").stdout.strip()

    def site_faults(self) -> Iterator[str]:
        yield from super().site_faults()
        try:
            as_resources(filled_in(self.site.all_flags, 1, 1, 1, 1))
        except InputError as error:
            yield str(error)

    def silence(self) -> str | None:
        """Return a message if the controller does not answer."""
        try:
            self._ask("squeue", "--noheader", "--name=mkscale")
        except TryLater as error:
            return f"Slurm does not answer: {error}. Run this on a login node, or try again later."
        return None

    def over_limit(self, message: str, name: str) -> str | None:
        """Reword a refusal for a limit of submitted jobs, given the `name` of this run's."""
        if not (limit := re.search(r"\w+SubmitJob\w*Limit", message)):
            return None
        with suppress(TryLater):
            queued = self._ask("squeue", "--noheader", "--all", f"--name={name}", "--format=%i")
            return f"The job was refused for {limit[0]}. {fewer_jobs(len(queued.stdout.split()))}"
        return None

    def cancel_named(self, name: str) -> None:
        with suppress(TryLater):
            self._run(["scancel", f"--name={name}"])

    @cached_property
    def has_accounting(self) -> bool:
        try:
            self._ask("sacct", "--noheader", "--allocations", "--starttime=now")
        except TryLater:
            return False
        return True

    def for_the_plugin(self, states: dict[str, str]) -> dict[str, str]:
        """Rename the final states that the plugin does not know, and so would wait on for ever.

        sacct says "CANCELLED by 1000". A preempted job has ended unless Slurm has requeued it.
        """
        states = {job: state.partition(" ")[0] for job, state in states.items()}
        preempted = {job for job, state in states.items() if state == "PREEMPTED"}
        if unsure := preempted - self._gone:
            clusters = ["--clusters=all"] if self.has_accounting else []
            asked = ["--noheader", "--all", f"--user={user_name()}", "--format=%A %i", *clusters]
            with suppress(TryLater):
                self._gone |= unsure - set(self._ask("squeue", *asked).stdout.split())
        return states | dict.fromkeys(preempted & self._gone, PREEMPTED_FOR_GOOD)


def _megabytes(size: str) -> int:
    if not (found := re.fullmatch(r"(\d+)([KMGT]?)B?", size.upper())):
        raise ValueError(size)
    return math.ceil(int(found[1]) * 1024 ** "KMGT".index(found[2] or "M") / 1024)


def _minutes(time: str) -> int:
    """Read M, M:S, H:M:S, D-H, D-H:M or D-H:M:S as Slurm does. 0 leaves it to the partition."""
    if time.upper() in ("UNLIMITED", "INFINITE"):
        return 0
    days, dash, rest = time.rpartition("-")
    parts = list(map(int, rest.split(":")))
    if not dash and len(parts) < 3:  # It starts with the minutes.
        parts.insert(0, 0)
    hours, minutes, seconds = [*parts, 0, 0][:3]
    return (int(days or 0) * 24 + hours) * 60 + minutes + min(seconds, 1)


def _gpu_count(request: str) -> int:
    """Count the GPUs of a request such as 2, a100:2 or a100:1,v100:1."""
    return sum(int(part.rpartition(":")[2]) for part in request.split(","))


def _gpus(request: str) -> str:
    _gpu_count(request)  # which refuses a malformed one
    return request


# The flags that the plugin refuses in slurm_extra, by the resource that it takes in their place.
_RESERVED: dict[str, tuple[str, Callable[[str], int | str]]] = {
    "slurm_account": ("--account -A", str),
    "slurm_partition": ("--partition -p", str),
    "clusters": ("--clusters -M", str),
    "constraint": ("--constraint -C", str),
    "qos": ("--qos -q", str),
    "gres": ("--gres", str),
    "gpu": ("--gpus -G", _gpus),
    "mem_mb": ("--mem", _megabytes),
    "mem_mb_per_cpu": ("--mem-per-cpu", _megabytes),
    "runtime": ("--time -t", _minutes),
    "nodes": ("--nodes -N", int),
    "tasks": ("--ntasks -n", int),
    "tasks_per_gpu": ("--ntasks-per-gpu", int),
    "cpus_per_task": ("--cpus-per-task -c", int),
    "cpus_per_gpu": ("--cpus-per-gpu", int),
}
# The plugin sets these itself, and has no resource for them.
_ITS_OWN = ["--job-name", "-J", "--output", "-o", "--error", "-e", "--export", "--comment", "-D"]
_GPU_FLAGS = ("--gpus-per-node", "--gpus-per-task", "--gpus-per-socket")
# Slurm takes one request for each of these, whichever resource or flag makes it.
_SUBJECTS = {
    **dict.fromkeys(["gpu", "gpu_gres", *_GPU_FLAGS], "gpus"),
    **dict.fromkeys(["mem", "mem_mb", "mem_mb_per_cpu", "--mem-per-gpu"], "memory"),
    **dict.fromkeys(["cpus_per_task", "cpus_per_gpu"], "cores"),
}
# All that the plugin accepts as the resources `gres` and `gpu_model`.
_PLAIN_GRES = re.compile(r"\w+(:[\w.]+)?(:\d+[TGM]?)?", re.ASCII)
_PLAIN_MODEL = re.compile(r"[\w.]*", re.ASCII)


def as_resources(
    flags: Sequence[str], own: Collection[str] = (), *, gpus: int = 0, nodes: int = 1
) -> Resources:
    """Turn sbatch's flags into the plugin's resources, for a job that uses `gpus` on each node.

    The last flag on a subject counts, unless the job's `own` resources settle it.
    """
    requests, others = _parsed(tuple(flags))
    settled = {_SUBJECTS.get("gpu" if name == "gres" else name) for name in own}
    last = {_SUBJECTS.get(name, name): (name, value) for name, value in requests}
    given = dict(request for subject, request in last.items() if subject not in settled)
    if "gpus" in last.keys() - settled:
        name, request = last["gpus"]
        gpus = math.ceil(_gpu_count(request) / (nodes if name == "gpu" else 1))
    if gpus and "cpus_per_gpu" in given:
        # The plugin drops it beside most requests for GPUs. Each node has one task.
        given["cpus_per_task"] = gpus * given.pop("cpus_per_gpu")
    elif not gpus and "gpus" not in settled:
        for name in ("cpus_per_gpu", "--mem-per-gpu"):  # Slurm refuses them without a GPU
            given.pop(name, None)
    extra = [*others, *_spell_gpus(given)]
    extra += [f"{flag}={given[flag]}" for flag in (*_GPU_FLAGS, "--mem-per-gpu") if flag in given]
    if "--mem-per-gpu" in given:
        given["mem_mb"] = 0  # which the plugin leaves out
    resources = {name: value for name, value in given.items() if not name.startswith("-")}
    return resources | ({"slurm_extra": shlex.join(extra)} if extra else {})


def _spell_gpus(given: dict[str, Any]) -> list[str]:
    """Rewrite a request for GPUs as the plugin's resources, or else return flags that it passes."""
    if request := given.pop("gpu_gres", None):
        if "gres" in given or not _PLAIN_GRES.fullmatch(f"gpu:{request}"):
            return [f"--gpus-per-node={request}"]
        given["gres"] = f"gpu:{request}"
    elif request := given.pop("gpu", None):
        model, _, count = request.rpartition(":")
        if not _PLAIN_MODEL.fullmatch(model):
            return [f"-G{request}"]
        given |= {"gpu": int(count), **({"gpu_model": model} if model else {})}
    return []


def left_to_the_plugin(flags: Sequence[str]) -> list[str]:
    """Return the flags that have no effect, since the plugin sets them itself."""
    given = dict(_parsed(tuple(flags))[0])
    return [flag for flag in _ITS_OWN if given.get(flag, "ALL") != "ALL"]


def asks_for_all_memory(flags: Sequence[str]) -> bool:
    return ("mem_mb", 0) in _parsed(tuple(flags))[0]


@cache
def _parsed(flags: tuple[str, ...]) -> tuple[list[tuple[str, Any]], list[str]]:
    """Return the name and value of each flag that needs care, in order, and the other flags."""
    known = _RESERVED | {flag: (flag, _gpus) for flag in _GPU_FLAGS}
    known |= {flag: (flag, str) for flag in (*_ITS_OWN, "--mem-per-gpu")}
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False, exit_on_error=False)
    for name, (spellings, kind) in known.items():
        read = partial(_requests, name, kind)
        parser.add_argument(*spellings.split(), dest="requests", action="extend", type=read)
    parser.add_argument("--parsable", action="store_true")
    try:
        given, others = parser.parse_known_args(flags)
    except argparse.ArgumentError as error:
        raise InputError(
            f"The flags in site.yaml have no valid value for {error.argument_name}. "
            "Give it as one plain value."
        ) from None
    requests = given.requests or []
    for name, value in requests:
        if name == "gres" and not _PLAIN_GRES.fullmatch(value):
            raise InputError(
                f"The flags in site.yaml have {value} in --gres, but beside GPUs, Snakemake's "
                "Slurm plugin can send only one resource, with a plain name. Set SBATCH_GRES to "
                "that instead, and ask for GPUs with --gpus-per-node={gpus}."
            )
    return requests, others


def _requests(name: str, kind: Callable[[str], Any], text: str) -> list[tuple[str, Any]]:
    """Read a flag's value. The GPUs in --gres are a request of their own."""
    if name != "gres":
        return [(name, kind(text))]
    gpus, others = [], []
    for entry in text.split(","):
        resource, *request = re.sub("^gres[/:]", "", entry).split(":")
        if resource == "gpu":
            gpus.append(":".join(request if request and request[-1].isdigit() else [*request, "1"]))
        else:
            others.append(":".join([resource, *request]))
    found = {"gpu_gres": gpus, "gres": others}
    return [(name, ",".join(entries)) for name, entries in found.items() if entries]
