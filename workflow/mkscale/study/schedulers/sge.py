"""The commands and replies of Grid Engine."""

import fnmatch
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from xml.etree import ElementTree

from mkscale.study.schedulers.base import (
    PAST_MEMORY,
    PAST_WALLTIME,
    JobState,
    Order,
    Phase,
    Scheduler,
    TryLater,
    ended_with,
    is_same_path,
    options,
    user_name,
)
from mkscale.units import clock_time

# h_vmem limits address space, of which each Python process reserves 0.6 to 0.8 GB unused.
_RESERVED_MB = 1024


class GridEngine(Scheduler):
    title = "Grid Engine"
    commands = ("qsub", "qstat", "qdel")
    _job_id = r"\d+"
    _queue_full = r"only \d+ jobs are allowed"
    _server_down = r"commlib error|unable to (contact|send message to) qmaster|failed receiving gdi"

    def _flags(self, order: Order, log: Path) -> list[str]:
        site = self.site
        several = order.nodes > 1
        environment = site.multi_node_environment if several else site.parallel_environment
        slots, parallel = order.nodes * order.cores, []
        memory = order.memory_mb + _RESERVED_MB * (order.cores + 2)  # with the client and Snakemake
        memory = min(memory, max(site.max_memory or memory, order.memory_mb))
        if environment and slots > 1:
            parallel = ["-pe", *order.fill(environment), str(slots)]
            memory = -(-memory // order.cores)  # a limit counts once for each slot
        # CUDA reserves tens of GB of addresses.
        limited = site.request_memory and order.memory_mb and not order.gpus
        return [
            "-terse",
            "-cwd",
            *options(("-N", order.name), ("-S", "/bin/bash"), ("-j", "y"), ("-o", log)),
            *("-w", "e"),  # refuse a job that no queue can ever run
            *parallel,
            *options(
                ("-l", order.minutes and f"h_rt={clock_time(order.minutes)}"),
                ("-l", limited and f"h_vmem={memory}M"),
                ("-l", order.exclusive and "exclusive=true"),
                ("-q", order.queue),
                ("-A", order.account),
                ("-g", site.group),
            ),
        ]

    def states(self, ids: Sequence[str]) -> dict[str, JobState]:
        try:
            reply = ElementTree.fromstring(self._ask("qstat", "-xml", "-u", user_name()).stdout)
        except ElementTree.ParseError:
            raise TryLater("qstat gave no list of jobs") from None
        if reply.tag != "job_info":  # it reports a server that is down with exit status 0
            raise TryLater(" ".join("".join(reply.itertext()).split()))
        listed = {job.findtext("JB_job_number"): job for job in reply.iter("job_list")}
        return {
            job: self._live(job, listed[job]) if job in listed else self._accounted(job)
            for job in ids
        }

    def _live(self, job: str, entry: ElementTree.Element) -> JobState:
        name, state = entry.findtext("JB_name", ""), entry.findtext("state", "")
        if "E" in state:
            reasons = []
            with suppress(TryLater):
                reply = self._ask("qstat", "-j", job).stdout
                reasons = re.findall(r"^error reason\s+\d+:\s+(?:.*\]: )?(.*)", reply, re.MULTILINE)
            return JobState(Phase.STUCK, name, ", ".join([state, *reasons[:1]]))
        if "q" in state:
            return JobState(Phase.WAITING, name, "held" if "h" in state else "")
        return JobState(Phase.RUNNING, name)

    def _accounted(self, job: str) -> JobState:
        # qacct lags by 15 s, and never has a job that was deleted while it waited.
        try:
            reply = self._ask("qacct", "-j", job).stdout
        except TryLater:
            return JobState(Phase.UNKNOWN)
        # Numbers are reused, and a parallel job has a record for each task. The last is the job's.
        record = dict(re.findall(r"^(\w+) +(.*?) *$", reply, re.MULTILINE))
        if not {"jobname", "failed", "exit_status"} <= set(record):
            return JobState(Phase.UNKNOWN)
        name, failure = record["jobname"], " ".join(record["failed"].split())
        status = int(record["exit_status"].split()[0])
        if failure == "0" or (failure.startswith("100") and status):  # 100: by a signal
            return ended_with(status, name)
        return JobState(Phase.KILLED, name, _limit_passed(record) or f"was killed ({failure})")

    def find(self, name: str, log: Path) -> list[str]:
        reply = self._ask("qstat", "-j", name, fine=(0, 1))
        if re.search(self._server_down, reply.stderr):
            raise TryLater(reply.stderr.strip())
        jobs = re.findall(r"^job_number: +(\d+)\n(?s:.*?)^cwd: +(.*)", reply.stdout, re.MULTILINE)
        return [job for job, folder in jobs if is_same_path(folder, Path())]

    def queues(self) -> list[str]:
        return self._ask("qconf", "-sql").stdout.split()

    def site_faults(self) -> Iterator[str]:
        yield from super().site_faults()
        known = self._ask("qconf", "-spl", fine=(0, 1)).stdout.split()
        for key in ("parallel_environment", "multi_node_environment"):
            name = getattr(self.site, key)
            if name and not fnmatch.filter(known, re.sub(r"\{\w+\}", "*", name)):
                yield f"{key} is {name}, but this cluster has {', '.join(known) or 'none'}."

    def version(self) -> str:
        return self._ask("qstat", "-help").stdout.partition("\n")[0].strip()


def _limit_passed(record: dict[str, str]) -> str | None:
    # Grid Engine has one code for all limits, so the time used has to tell them apart.
    if not record["failed"].startswith("37"):
        return None
    asked = re.search(r"h_rt=(\d+)", record.get("category", ""))
    used = re.match(r"\d+", record.get("ru_wallclock", ""))
    if not (asked and used):
        return "passed its walltime or its memory request"
    return PAST_WALLTIME if int(used[0]) >= int(asked[1]) - 1 else PAST_MEMORY
