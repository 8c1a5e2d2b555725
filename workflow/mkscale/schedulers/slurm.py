"""Slurm, with or without its accounting database."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from mkscale.config.units import clock_time
from mkscale.schedulers.base import (
    PAST_MEMORY,
    PAST_WALLTIME,
    JobState,
    Order,
    Phase,
    Scheduler,
    TryLater,
    batches,
    is_here,
    user_name,
)

_KILLED = {
    "TIMEOUT": PAST_WALLTIME,
    "OUT_OF_MEMORY": PAST_MEMORY,
    "CANCELLED": "was cancelled",
    "PREEMPTED": "was preempted",
    "NODE_FAIL": "lost a node",
    "BOOT_FAIL": "lost a node",
    "DEADLINE": "missed its deadline",
}
# Why a job is pending, where no other job's end can change that.
_NEVER = re.compile(
    r"Partition(TimeLimit|NodeLimit|Config)|BadConstraints|Invalid(Account|QOS)|\w+NotAllowed"
    r"|DependencyNeverSatisfied|JobHoldMaxRequeue|.*launch.failed.*|MaxMemPerLimit"
    r"|(QOS|Assoc)Max\w+Per(Job|Node)\w*|QOSMin\w+"
)


class Slurm(Scheduler):
    title = "Slurm"
    commands = ("sbatch", "squeue", "scancel")
    _job_id = r"\d+(?:;\S+)?"  # with --clusters, the cluster's name follows
    _queue_full = r"(Max|Grp)Submit|temporarily un|job queue full"
    _server_down = (
        r"Unable to contact|timed out|Zero Bytes|Connection (refu|reset|fail)|standby mode"
    )

    def _flags(self, order: Order, log: Path) -> list[str]:
        names = [f"--job-name={order.name}", f"--output={log}"]
        return ["--parsable", *names, *self.resources(order)]

    def resources(self, order: Order) -> list[str]:
        demand = order.demand
        values = {
            "nodes": demand.nodes,
            "ntasks-per-node": 1,
            "cpus-per-task": demand.cores,
            "mem": self.site.request_memory and f"{demand.memory_mb}M",
            "gres": demand.gpus and f"gpu:{demand.gpus}",
            "time": clock_time(demand.minutes),
            "partition": order.queue,
            "account": self.site.account,
        }
        flags = [f"--{flag}={value}" for flag, value in values.items() if value]
        return [*flags, *["--exclusive"] * order.exclusive]

    def states(self, ids: Sequence[str]) -> dict[str, JobState]:
        states: dict[str, JobState] = {}
        for cluster, numbers in _by_cluster(ids):
            mine = ["--all", "--states=all", f"--user={user_name()}", *cluster]
            listed = _parse(
                self._ask("squeue", "--noheader", "--format=%i|%T|%r|%P|%j", *mine).stdout
            )
            listed |= self._history([n for n in numbers if n not in listed], cluster)
            states |= {job: listed.get(n, JobState(Phase.UNKNOWN)) for n, job in numbers.items()}
        return states

    def _history(self, numbers: Sequence[str], cluster: Sequence[str]) -> dict[str, JobState]:
        """squeue forgets a job five minutes after its end."""
        states: dict[str, JobState] = {}
        columns = "--format=JobID,State,Reason,Partition,JobName"
        form = ["--noheader", "--parsable2", "--allocations", columns]
        for batch in batches(numbers):
            with suppress(TryLater):
                jobs = f"--jobs={','.join(batch)}"
                states |= _parse(self._ask("sacct", *form, jobs, *cluster).stdout)
        # The database can hold a lost job as running for ever.
        ended = (Phase.SUCCEEDED, Phase.FAILED, Phase.KILLED)
        return {number: state for number, state in states.items() if state.phase in ended}

    def find(self, name: str) -> list[str]:
        mine = ["--all", f"--user={user_name()}", f"--name={name}"]
        lines = self._ask("squeue", "--noheader", "--format=%i|%Z", *mine).stdout.splitlines()
        return [
            job for job, _, folder in (line.partition("|") for line in lines) if is_here(folder)
        ]

    def cancel(self, ids: Sequence[str]) -> None:
        for cluster, numbers in _by_cluster(ids):
            for batch in batches(list(numbers)):
                self._cancel([*cluster, *batch])

    def queues(self) -> list[str]:
        return self._ask("sinfo", "--all", "--noheader", "--format=%R").stdout.split()

    def version(self) -> str:
        return self._ask("sbatch", "--version").stdout.strip()

    def _environment(self) -> Mapping[str, str]:
        """Without what would hide jobs from squeue, or pass an enclosing job's shape on."""
        unwanted = re.compile(r"(SQUEUE|SCANCEL)_.*|SLURM_(?!CONF|CLUSTERS$|JWT$).*")
        return {name: value for name, value in os.environ.items() if not unwanted.fullmatch(name)}


def _by_cluster(ids: Sequence[str]) -> Iterator[tuple[list[str], dict[str, str]]]:
    """The flag that names each cluster, and its jobs' ids by their numbers."""
    clusters: dict[str, dict[str, str]] = defaultdict(dict)
    for job in ids:
        number, _, cluster = job.partition(";")
        clusters[cluster][number] = job
    for cluster, numbers in clusters.items():
        yield [f"--clusters={cluster}"] * bool(cluster), numbers


def _parse(reply: str) -> dict[str, JobState]:
    rows = re.findall(r"^(\d+)\|([A-Z_]+)[^|\n]*\|(.*?)\|(.*?)\|(.*)$", reply, re.MULTILINE)
    return {number: _state(*fields) for number, *fields in rows}


def _state(state: str, reason: str, partitions: str, name: str) -> JobState:
    if state == "COMPLETED":
        return JobState(Phase.SUCCEEDED, name)
    if state == "FAILED":
        return JobState(Phase.FAILED, name, f"failed ({reason})")
    if state in _KILLED:
        return JobState(Phase.KILLED, name, _KILLED[state])
    # Of several partitions, the reason is that of only one.
    never = _NEVER.fullmatch(reason) and "," not in partitions
    if never or state in ("SPECIAL_EXIT", "RESV_DEL_HOLD"):
        return JobState(Phase.STUCK, name, f"{state}, {reason}")
    if state == "PENDING" or state.startswith("REQUEUE"):
        return JobState(Phase.WAITING, name, "" if reason == "None" else reason)
    return JobState(Phase.RUNNING, name)
