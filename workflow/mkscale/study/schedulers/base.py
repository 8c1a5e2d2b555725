"""The interface of a batch scheduler: its commands, its jobs' states, and its errors."""

import fnmatch
import os
import pwd
import re
import shutil
import subprocess
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import Enum
from pathlib import Path
from typing import ClassVar

from mkscale.errors import MkscaleError
from mkscale.study.site import Site, filled_in

Reply = subprocess.CompletedProcess[str]

_COMMAND_SECONDS, _IDS_PER_COMMAND = 180, 500
# Why a scheduler ended a job, in words that complete "The job ...".
_FIX = "Raise {} with --set-resources, or {} under overrides in site.yaml"
PAST_WALLTIME = f"ran past its walltime. {_FIX.format('runtime', 'walltime')}"
PAST_MEMORY = f"used more memory than it asked for. {_FIX.format('mem_mb', 'memory')}"
_LAST_WORDS = {
    r"job killed: walltime|DUE TO TIME LIMIT|'TIMEOUT'": PAST_WALLTIME,
    r"job killed: v?mem|exceeded (job )?memory limit|oom[-_]kill|mem(sw)? limit exceeded"
    r"|'OUT_OF_MEMORY'": PAST_MEMORY,
}


class TryLater(MkscaleError):
    """The server is down or silent. It may still have done what it was asked."""


class QueueFull(TryLater):
    """The server takes no more jobs for now."""


class Rejected(MkscaleError):
    """The scheduler will never take this job."""


class Phase(Enum):
    """Where a job is in its life."""

    WAITING = "waiting"
    RUNNING = "running"
    STUCK = "stuck"  # it can never start
    SUCCEEDED = "succeeded"
    FAILED = "failed"  # by its own doing
    KILLED = "killed"
    UNKNOWN = "unknown"  # the server answers, but knows no such job
    UNLISTED = "unlisted"  # likewise, but the answer may be minutes old


@dataclass(frozen=True)
class JobState:
    """What the scheduler says of one job."""

    phase: Phase
    name: str = ""
    detail: str = ""  # once it has ended badly, this completes "The job ..."


@dataclass(frozen=True)
class Order:
    """What to ask of the scheduler for one job. Cores, GPUs and memory are for each node."""

    name: str
    nodes: int = 1
    cores: int = 1
    gpus: int = 0
    memory_mb: int = 0
    minutes: int = 0
    account: str | None = None
    queue: str | None = None
    flags: Sequence[str] = ()
    exclusive: bool = False
    ranks: int = 0  # of MPI, on each node

    def fill(self, *words: str) -> list[str]:
        return filled_in(words, self.nodes, self.cores, self.gpus, self.memory_mb)


class Server(ABC):
    """A scheduler's server, which is asked through its own commands."""

    title: ClassVar[str]
    commands: ClassVar[tuple[str, str, str]]  # to submit, to ask and to cancel

    def __init__(self, site: Site) -> None:
        self.site = site

    @abstractmethod
    def queues(self) -> list[str]: ...

    @abstractmethod
    def version(self) -> str: ...

    def missing_commands(self) -> str | None:
        """Return a message if a command is not on the PATH."""
        if missing := [name for name in self.commands if not shutil.which(name)]:
            return (
                f"{', '.join(missing)} not found. Run this on a login node of the {self.title} "
                "cluster, or use the profile of your scheduler."
            )
        return None

    def site_faults(self) -> Iterator[str]:
        """Yield what site.yaml names that the server lacks. Raise TryLater if it is silent."""
        site, known = self.site, sorted(set(self.queues()))
        named = [("queue", site.queue), ("gpu_queue", site.gpu_queue)]
        named += [(f"overrides[{i}].queue", entry.queue) for i, entry in enumerate(site.overrides)]
        for key, value in named:
            # A list of queues, a queue on a given server or host, and a pattern are all legal.
            for name in (part.partition("@")[0] for part in (value or "").split(",")):
                if name and not fnmatch.filter(known, name):
                    yield f"{key} is {name}, but the queues are {', '.join(known)}."

    def _ask(self, *command: str, fine: Sequence[int] = (0,)) -> Reply:
        reply = self._run(command)
        if reply.returncode not in fine:
            raise TryLater(message_of(reply))
        return reply

    def _run(self, command: Sequence[str]) -> Reply:
        try:
            return subprocess.run(
                command,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                errors="replace",
                timeout=_COMMAND_SECONDS,
                start_new_session=True,  # Ctrl-C in mid-submission would lose the job's id
                check=False,
            )
        except subprocess.TimeoutExpired:
            raise TryLater(f"{command[0]} gave no answer in {_COMMAND_SECONDS} s") from None
        except OSError as error:
            raise TryLater(f"{command[0]} cannot be run: {error.strerror}") from None


class Scheduler(Server):
    """A server to which mkscale itself sends jobs, since no plugin of Snakemake's does."""

    _job_id: ClassVar[str]  # patterns for the submit command's replies
    _queue_full: ClassVar[str]
    _server_down: ClassVar[str]

    def submit_command(self, order: Order, script: Path, log: Path) -> list[str]:
        return [self.commands[0], *self._flags(order, log), *order.fill(*order.flags), str(script)]

    @abstractmethod
    def _flags(self, order: Order, log: Path) -> list[str]: ...

    @abstractmethod
    def states(self, ids: Sequence[str]) -> dict[str, JobState]:
        """Return the state of each job of which there is news. Raise TryLater on silence."""

    @abstractmethod
    def find(self, name: str, log: Path) -> list[str]:
        """Return the ids of the unfinished jobs that were sent with this name and log."""

    def submit(self, command: Sequence[str]) -> str:
        """Send a job, and return its id."""
        reply = self._run(command)
        # A site's wrapper may print lines of its own.
        ids = re.findall(rf"^({self._job_id})\s*$", reply.stdout, re.MULTILINE)
        if reply.returncode == 0 and ids:
            return str(ids[-1])
        message = message_of(reply)
        if re.search(self._queue_full, message, re.IGNORECASE):
            raise QueueFull(message)
        if re.search(self._server_down, message, re.IGNORECASE):
            raise TryLater(message)
        raise Rejected(message.partition(" usage: ")[0])

    def cancel(self, ids: Sequence[str]) -> None:
        """Cancel jobs. One that has already ended is no error."""
        for batch in batches(ids):
            reply = self._run([self.commands[2], *batch])
            if re.search(self._server_down, message_of(reply), re.IGNORECASE):
                raise TryLater(message_of(reply))


def fewer_jobs(taken: int) -> str:
    """Say what to do about a limit of submitted jobs, at which this run had `taken` places."""
    if not taken:
        return "Other jobs fill your limit of submitted jobs. Run again once some have ended."
    return f"The queue took {taken} of this run's jobs at once, so --jobs {taken} would do."


def message_of(reply: Reply) -> str:
    text = " ".join(f"{reply.stderr} {reply.stdout}".split())
    return text or f"{reply.args[0]} said nothing, and exited with status {reply.returncode}"


def batches(ids: Sequence[str]) -> Iterator[Sequence[str]]:
    for start in range(0, len(ids), _IDS_PER_COMMAND):
        yield ids[start : start + _IDS_PER_COMMAND]


def options(*pairs: tuple[str, object]) -> list[str]:
    """Return each flag with its value, but for those that have none."""
    return [word for flag, value in pairs if value for word in (flag, str(value))]


def ended_with(status: int, name: str = "") -> JobState:
    if status == 0:
        return JobState(Phase.SUCCEEDED, name)
    if status > 128:
        signal = f"was killed by signal {status % 128}"
        return JobState(Phase.KILLED, name, f"{signal}: it was deleted, or passed a limit")
    return JobState(Phase.FAILED, name, f"failed with exit status {status}")


def is_same_path(one: str | Path, other: str | Path) -> bool:
    # A scheduler names a folder as the shell did, which may be through a symbolic link.
    return os.path.realpath(one) == os.path.realpath(other)


def user_name() -> str:
    return pwd.getpwuid(os.getuid()).pw_name


def limit_passed(output: str) -> str | None:
    """Return the limit that a job passed, if the scheduler's last words in its output say so."""
    return next((why for words, why in _LAST_WORDS.items() if re.search(words, output, re.I)), None)
