"""PBS Pro and OpenPBS, with job history on or off."""

import re
from collections.abc import Sequence
from pathlib import Path

from mkscale.config.units import clock_time
from mkscale.schedulers.base import (
    PAST_MEMORY,
    PAST_WALLTIME,
    JobState,
    Order,
    Phase,
    Scheduler,
    batches,
    ended_with,
    options,
    user_name,
)

_FINISHED, _UNKNOWN = 35, 153  # qstat's exit statuses, which leave its other answers valid
_LIMITS = {-29: PAST_WALLTIME, -27: PAST_MEMORY, -26: PAST_MEMORY}


class Pbs(Scheduler):
    title = "PBS"
    commands = ("qsub", "qstat", "qdel")
    _job_id = r"\d+(?:\.\S+)?"
    _queue_full = r"would exceed|Maximum number of jobs"
    _server_down = r"n.t connect|Connection (refused|reset|timed)|Communication fail|End of File"

    def _flags(self, order: Order, log: Path) -> list[str]:
        return options(
            ("-N", order.name),
            ("-j", "oe"),
            ("-o", log),
            *(("-l", request) for request in self.resources(order)),
            ("-q", order.queue),
            ("-A", self.site.account),
            ("-W", self.site.group and f"group_list={self.site.group}"),
        )

    def resources(self, order: Order) -> list[str]:
        demand, site = order.demand, self.site
        chunk = [
            f"select={demand.nodes}:ncpus={demand.cores}",
            site.request_memory and f"mem={demand.memory_mb}mb",
            demand.gpus and f"ngpus={demand.gpus}",  # even 0 is refused where it is not defined
            *order.fill(site.select or ""),
        ]
        # Without scatter, two chunks may share a node.
        place = ":".join(["scatter"] * (demand.nodes > 1) + ["excl"] * order.exclusive)
        select = ":".join(str(part).strip(":") for part in chunk if part)
        return [select, *[f"place={place}"] * bool(place), f"walltime={clock_time(demand.minutes)}"]

    def states(self, ids: Sequence[str]) -> dict[str, JobState]:
        states: dict[str, JobState] = {}
        for batch in batches(ids):
            # Without history, -x answers nothing at all, so it is used only where PBS suggests it.
            found, finished = self._qstat(batch)
            if finished:
                found |= dict.fromkeys(finished, JobState(Phase.UNKNOWN))
                found |= self._qstat(finished, "-x")[0]
            states |= found
        return states

    def _qstat(self, ids: Sequence[str], *flags: str) -> tuple[dict[str, JobState], list[str]]:
        """As text, since the JSON form drops jobs or is invalid, depending on the version."""
        reply = self._ask("qstat", *flags, "-f", "-w", *ids, fine=(0, _FINISHED, _UNKNOWN))
        found = {number: _state(job) for number, job in _jobs(reply.stdout).items()}
        unknown = re.findall(r"Unknown Job Id (\d+)", reply.stderr)
        found |= dict.fromkeys(unknown, JobState(Phase.UNKNOWN))
        finished = set(re.findall(r"(\d+)\S* Job has finished", reply.stderr))
        # qsub and qstat need not spell the server's name alike.
        numbers = {job: job.partition(".")[0] for job in ids}
        states = {job: found[number] for job, number in numbers.items() if number in found}
        return states, [job for job, number in numbers.items() if number in finished]

    def find(self, name: str) -> list[str]:
        ids = self._ask("qselect", "-N", name, "-u", user_name()).stdout.split()
        reply = ids and self._ask("qstat", "-f", "-w", *ids, fine=(0, _FINISHED, _UNKNOWN)).stdout
        # The output's path is the only one that PBS shows unescaped.
        outputs = {number: job["Output_Path"] for number, job in _jobs(reply or "").items()}
        here = f":{Path.cwd()}/.snakemake/"
        return [job for job in ids if here in outputs.get(job.partition(".")[0], "")]

    def queues(self) -> list[str]:
        return re.findall(r"^Queue: (\S+)", self._ask("qstat", "-Q", "-f").stdout, re.MULTILINE)

    def version(self) -> str:
        return self._ask("qstat", "--version").stdout.strip()


def _jobs(reply: str) -> dict[str, dict[str, str]]:
    _, *parts = re.split(r"^Job Id: (\d+).*$", reply.replace("\n\t", ""), flags=re.MULTILINE)
    return {
        number: dict(reversed(re.findall(r"^    (\S+) = (.*)$", text, re.MULTILINE)))
        for number, text in zip(parts[::2], parts[1::2], strict=True)
        if "job_state" in text
    }


def _state(job: dict[str, str]) -> JobState:
    name, state, comment = job.get("Job_Name", ""), job["job_state"], job.get("comment", "")
    if state in ("F", "X"):
        return _ending(name, job.get("Exit_status"), comment)
    if state == "M" and job.get("substate") == "92":  # it has ended on another server
        return JobState(Phase.UNKNOWN)
    failed_to_start = "too many failed attempts" in comment or "p" in job.get("Hold_Types", "")
    if (state == "Q" and "Can Never Run" in comment) or (state == "H" and failed_to_start):
        return JobState(Phase.STUCK, name, comment)
    if state in ("R", "E", "B", "S", "U"):
        return JobState(Phase.RUNNING, name)
    return JobState(Phase.WAITING, name, "held" if state == "H" else comment)


def _ending(name: str, status: str | None, comment: str) -> JobState:
    if status is None:
        return JobState(Phase.KILLED, name, "was deleted before it started")
    if int(status) in _LIMITS:
        return JobState(Phase.KILLED, name, _LIMITS[int(status)])
    if deleted := re.search(r"terminated( by \S+)", comment):
        return JobState(Phase.KILLED, name, f"was deleted{deleted[1]}")
    if int(status) < 0:
        return JobState(Phase.KILLED, name, f"was ended with status {status} ({comment})")
    return ended_with(int(status), name)
