"""Slurm's jobs are sent by its own Snakemake plugin. Here is what site.yaml means to that."""

import argparse
import math
import re
import shlex
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache

from mkscale.errors import InputError
from mkscale.schedulers.commands import Server, TryLater

Resources = dict[str, int | str]


class Slurm(Server):
    title = "Slurm"
    commands = ("sbatch", "squeue", "scancel")

    def queues(self) -> list[str]:
        return self._ask("sinfo", "--all", "--noheader", "--format=%R").stdout.split()

    def version(self) -> str:
        return self._ask("sbatch", "--version").stdout.strip()

    def silence(self) -> str | None:
        """A message, if the controller does not answer."""
        try:
            self._ask("squeue", "--noheader", "--name=mkscale")
        except TryLater as error:
            return f"Slurm does not answer: {error}. Run this on a login node, or try again later."
        return None

    def cancel_named(self, name: str) -> None:
        with suppress(TryLater):
            self._run(["scancel", f"--name={name}"])

    def has_accounting(self) -> bool:
        try:
            self._ask("sacct", "--noheader", "--allocations", "--starttime=now")
        except TryLater:
            return False
        return True


def _megabytes(size: str) -> int:
    if not (found := re.fullmatch(r"(\d+)([KMGT]?)B?", size.upper())):
        raise ValueError(size)
    return math.ceil(int(found[1]) * 1024 ** "KMGT".index(found[2] or "M") / 1024)


def _minutes(time: str) -> int:
    """Slurm reads M, M:S, H:M:S, D-H, D-H:M and D-H:M:S. 0 leaves it to the partition."""
    if time.upper() in ("UNLIMITED", "INFINITE"):
        return 0
    days, dash, rest = time.rpartition("-")
    parts = list(map(int, rest.split(":")))
    hours, minutes, seconds = ([*parts, 0, 0] if dash or len(parts) == 3 else [0, *parts, 0])[:3]
    return (int(days or 0) * 24 + hours) * 60 + minutes + min(seconds, 1)


def _gpus(request: str) -> str:
    int(request.rpartition(":")[2])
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


def as_resources(flags: Sequence[str]) -> Resources:
    given, others = _parsed(tuple(flags))
    resources = {name: given[name] for name in _RESERVED if given[name] is not None}
    if "gpu" in resources:
        model, _, count = resources["gpu"].rpartition(":")
        resources |= {"gpu": int(count), **({"gpu_model": model} if model else {})}
    return resources | ({"slurm_extra": shlex.join(others)} if others else {})


def left_to_the_plugin(flags: Sequence[str]) -> list[str]:
    given, _ = _parsed(tuple(flags))
    return [flag for flag in _ITS_OWN if given[flag] not in (None, "ALL")]


@cache
def _parsed(flags: tuple[str, ...]) -> tuple[dict, list[str]]:
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False, exit_on_error=False)
    for resource, (names, kind) in _RESERVED.items():
        parser.add_argument(*names.split(), dest=resource, type=kind)
    for flag in _ITS_OWN:
        parser.add_argument(flag, dest=flag)
    parser.add_argument("--parsable", action="store_true")
    try:
        given, others = parser.parse_known_args(flags)
    except argparse.ArgumentError as error:
        raise InputError(
            f"The flags in site.yaml have an {error.message.replace('_', '')} for "
            f"{error.argument_name}. Give it as one plain value."
        ) from None
    return vars(given), others
