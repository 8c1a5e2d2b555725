"""The commands and replies of PBS Pro and OpenPBS, with job history on or off."""

import re
from collections.abc import Sequence
from pathlib import Path

from mkscale.study.schedulers.base import (
    PAST_MEMORY,
    PAST_WALLTIME,
    JobState,
    Order,
    Phase,
    Scheduler,
    TryLater,
    batches,
    ended_with,
    is_same_path,
    message_of,
    options,
    user_name,
)
from mkscale.units import clock_time

_FINISHED, _UNKNOWN = 35, 153  # qstat's exit statuses, which leave its other answers valid
_LIMITS = {-29: PAST_WALLTIME, -27: PAST_MEMORY, -26: PAST_MEMORY}


class Pbs(Scheduler):
    title = "PBS"
    commands = ("qsub", "qstat", "qdel")
    _job_id = r"\d+(?:\.\S+)?"
    _queue_full = r"would exceed|Maximum number of jobs"
    _server_down = r"n.t connect|Connection (refused|reset|timed)|Communication fail|End of File"
    _has_history = False

    def _flags(self, order: Order, log: Path) -> list[str]:
        return options(
            ("-N", order.name),
            ("-j", "oe"),
            ("-o", log),
            *(("-l", request) for request in self._resources(order)),
            ("-q", order.queue),
            ("-A", order.account),
            ("-W", self.site.group and f"group_list={self.site.group}"),
        )

    def _resources(self, order: Order) -> list[str]:
        site, count = self.site, 1 if self.site.use_select else order.nodes
        sizes = [f"ncpus={count * order.cores}"]
        if site.request_memory and order.memory_mb:
            sizes.append(f"mem={count * order.memory_mb}mb")
        if site.request_gpus and order.gpus:  # even 0 is refused where it is not defined
            sizes.append(f"ngpus={count * order.gpus}")
        requests = [",".join(sizes)]
        if site.use_select:
            more = [part.strip(":") for part in order.fill(site.select or "") if part]
            if order.ranks and "mpiprocs" not in (site.select or ""):
                more.append(f"mpiprocs={order.ranks}")
            requests = [":".join([f"select={order.nodes}", *sizes, *more])]
        # Without scatter, two chunks may share a node.
        place = ["scatter"] if order.nodes > 1 and site.use_select else []
        place += ["exclhost"] if order.exclusive else []
        if place:
            requests.append(f"place={':'.join(place)}")
        if order.minutes:
            requests.append(f"walltime={clock_time(order.minutes)}")
        return requests

    def states(self, ids: Sequence[str]) -> dict[str, JobState]:
        found: dict[str, JobState] = {}
        for batch in batches(ids):
            found |= self._qstat(batch)
        # qsub and qstat need not spell the server's name alike.
        numbers = {job: job.partition(".")[0] for job in ids}
        return {job: found[number] for job, number in numbers.items() if number in found}

    def _qstat(self, ids: Sequence[str]) -> dict[str, JobState]:
        # The JSON form drops jobs or is invalid, depending on the version, so this reads text.
        # Without history, -x answers nothing at all, so it is used only once PBS has suggested it.
        asks_history = self._has_history
        reply = self._run(["qstat", *(["-x"] if asks_history else []), "-f", "-w", *ids])
        said = f"{reply.stderr}\n{reply.stdout}"
        found = {number: _state(job) for number, job in _jobs(reply.stdout).items()}
        # PBS itself complains on standard error. A site's caching qstat uses standard output.
        for text, phase in ((reply.stderr, Phase.UNKNOWN), (reply.stdout, Phase.UNLISTED)):
            found |= dict.fromkeys(re.findall(r"Unknown Job Id:? (\d+)", text), JobState(phase))
        if finished := re.findall(r"(\d+)\S* Job has finished", said):
            found |= dict.fromkeys(
                finished, JobState(Phase.UNKNOWN if asks_history else Phase.RUNNING)
            )
        self._has_history = (asks_history or bool(finished)) and "not configured to" not in said
        if reply.returncode not in (0, _FINISHED, _UNKNOWN) and not found:
            raise TryLater(message_of(reply))
        return found

    def find(self, name: str, log: Path) -> list[str]:
        ids = self._ask("qselect", "-N", name, "-u", user_name()).stdout.split()
        reply = ids and self._ask("qstat", "-f", "-w", *ids, fine=(0, _FINISHED, _UNKNOWN)).stdout
        # The output's path is the only one that PBS shows unescaped. A host's name precedes it.
        jobs = _jobs(reply or "").items()
        ours = [n for n, job in jobs if is_same_path(job["Output_Path"].partition(":")[2], log)]
        return [job for job in ids if job.partition(".")[0] in ours]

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
        return _final_state(name, job.get("Exit_status"), comment)
    if state == "M" and job.get("substate") == "92":  # it has ended on another server
        return JobState(Phase.UNKNOWN)
    failed_to_start = "too many failed attempts" in comment or "p" in job.get("Hold_Types", "")
    if (state == "Q" and "Can Never Run" in comment) or (state == "H" and failed_to_start):
        return JobState(Phase.STUCK, name, comment)
    if state in ("R", "E", "B", "S", "U"):
        return JobState(Phase.RUNNING, name)
    return JobState(Phase.WAITING, name, "held" if state == "H" else comment)


def _final_state(name: str, status: str | None, comment: str) -> JobState:
    if status is None:
        return JobState(Phase.KILLED, name, "was deleted before it started")
    if int(status) in _LIMITS:
        return JobState(Phase.KILLED, name, _LIMITS[int(status)])
    if deleted := re.search(r"terminated( by \S+)", comment):
        return JobState(Phase.KILLED, name, f"was deleted{deleted[1]}")
    if int(status) < 0:
        return JobState(Phase.KILLED, name, f"was ended with status {status} ({comment})")
    return ended_with(int(status), name)
