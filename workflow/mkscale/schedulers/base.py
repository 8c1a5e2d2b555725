"""What every batch scheduler must be able to do."""

import fnmatch
import os
import pwd
import re
import shutil
import subprocess
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum
from pathlib import Path
from typing import ClassVar

from mkscale.config.site import Site, filled_in
from mkscale.errors import MkscaleError
from mkscale.study.demands import Demand

PAST_WALLTIME = "ran past its walltime. Raise walltime under overrides in site.yaml"
PAST_MEMORY = "used more memory than it asked for. Raise memory under overrides in site.yaml"
_COMMAND_SECONDS = 180
_IDS_PER_COMMAND = 500


class TryLater(MkscaleError):
    """The server is down or silent. It may still have done what it was asked."""


class QueueFull(TryLater):
    """The server takes no more jobs for now."""


class Rejected(MkscaleError):
    """The scheduler will never take this job."""


class Phase(Enum):
    WAITING = "waiting"
    RUNNING = "running"
    STUCK = "stuck"  # it can never start
    SUCCEEDED = "succeeded"
    FAILED = "failed"  # by its own doing
    KILLED = "killed"
    UNKNOWN = "unknown"  # the server answers, but knows no such job


@dataclass(frozen=True)
class JobState:
    phase: Phase
    name: str = ""
    detail: str = ""  # once it has ended badly, this completes "The job ..."


@dataclass(frozen=True)
class Order:
    """What to ask of the scheduler for one job."""

    name: str
    demand: Demand
    queue: str | None = None
    flags: Sequence[str] = ()
    exclusive: bool = False

    def fill(self, *words: str) -> list[str]:
        demand = self.demand
        sizes = {name: getattr(demand, name) for name in ("nodes", "cores", "gpus", "memory_mb")}
        return filled_in(words, **sizes, memory_mb_per_core=-(-demand.memory_mb // demand.cores))


class Scheduler(ABC):
    title: ClassVar[str]
    commands: ClassVar[tuple[str, str, str]]  # to submit, to ask and to cancel
    _job_id: ClassVar[str]  # patterns for the submit command's replies
    _queue_full: ClassVar[str]
    _server_down: ClassVar[str]

    def __init__(self, site: Site) -> None:
        self.site = site

    def submit_command(self, order: Order, script: Path, log: Path) -> list[str]:
        return [self.commands[0], *self._flags(order, log), *order.fill(*order.flags), str(script)]

    @abstractmethod
    def _flags(self, order: Order, log: Path) -> list[str]: ...

    @abstractmethod
    def states(self, ids: Sequence[str]) -> dict[str, JobState]:
        """Leaves out the jobs of which there is no news. Raises TryLater if there is none."""

    @abstractmethod
    def find(self, name: str) -> list[str]:
        """The ids of the unfinished jobs of this name that were sent from the working folder."""

    @abstractmethod
    def queues(self) -> list[str]: ...

    @abstractmethod
    def version(self) -> str: ...

    def missing_commands(self) -> str | None:
        """A message, if any is not on the PATH."""
        if missing := [name for name in self.commands if not shutil.which(name)]:
            return (
                f"{', '.join(missing)} not found. Run this on a login node of the {self.title} "
                "cluster, or use the profile of your scheduler."
            )
        return None

    def site_faults(self) -> Iterator[str]:
        """What site.yaml names that the server lacks. Raises TryLater if it does not answer."""
        site, known = self.site, sorted(set(self.queues()))
        named = [("queue", site.queue), ("gpu_queue", site.gpu_queue)]
        named += [(f"overrides[{i}].queue", entry.queue) for i, entry in enumerate(site.overrides)]
        for key, value in named:
            # A list of queues, a queue on a given server or host, and a pattern are all legal.
            for name in (part.partition("@")[0] for part in (value or "").split(",")):
                if name and not fnmatch.filter(known, name):
                    yield f"{key} is {name}, but the queues are {', '.join(known)}."

    def submit(self, command: Sequence[str]) -> str:
        reply = self._run(command)
        # A site's wrapper may print lines of its own.
        ids = re.findall(rf"^({self._job_id})\s*$", reply.stdout, re.MULTILINE)
        if reply.returncode == 0 and ids:
            return str(ids[-1])
        message = _message(reply)
        if re.search(self._queue_full, message, re.IGNORECASE):
            raise QueueFull(message)
        if re.search(self._server_down, message, re.IGNORECASE):
            raise TryLater(message)
        raise Rejected(message.partition(" usage: ")[0])

    def cancel(self, ids: Sequence[str]) -> None:
        """A job that has already ended is no error."""
        for batch in batches(ids):
            self._cancel(batch)

    def _cancel(self, arguments: Sequence[str]) -> None:
        reply = self._run([self.commands[2], *arguments])
        if re.search(self._server_down, _message(reply), re.IGNORECASE):
            raise TryLater(_message(reply))

    def _ask(self, *command: str, fine: Sequence[int] = (0,)) -> subprocess.CompletedProcess[str]:
        reply = self._run(command)
        if reply.returncode not in fine:
            raise TryLater(_message(reply))
        return reply

    def _environment(self) -> Mapping[str, str]:
        return os.environ

    def _run(self, command: Sequence[str]) -> subprocess.CompletedProcess[str]:
        try:
            return subprocess.run(
                command,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                errors="replace",
                env=self._environment(),
                timeout=_COMMAND_SECONDS,
                start_new_session=True,  # Ctrl-C in mid-submission would lose the job's id
                check=False,
            )
        except subprocess.TimeoutExpired:
            raise TryLater(f"{command[0]} gave no answer in {_COMMAND_SECONDS} s") from None
        except OSError as error:
            raise TryLater(f"{command[0]} cannot be run: {error.strerror}") from None


def _message(reply: subprocess.CompletedProcess[str]) -> str:
    text = " ".join(f"{reply.stderr} {reply.stdout}".split())
    return text or f"{reply.args[0]} said nothing, and exited with status {reply.returncode}"


def batches(ids: Sequence[str]) -> Iterator[Sequence[str]]:
    for start in range(0, len(ids), _IDS_PER_COMMAND):
        yield ids[start : start + _IDS_PER_COMMAND]


def options(*pairs: tuple[str, object]) -> list[str]:
    """Each flag with its value, but for those that have none."""
    return [word for flag, value in pairs if value for word in (flag, str(value))]


def ended_with(status: int, name: str = "") -> JobState:
    if status == 0:
        return JobState(Phase.SUCCEEDED, name)
    if status > 128:
        signal = f"was killed by signal {status % 128}"
        return JobState(Phase.KILLED, name, f"{signal}: it was deleted, or passed a limit")
    return JobState(Phase.FAILED, name, f"failed with exit status {status}")


def is_here(folder: str) -> bool:
    return os.path.realpath(folder) == str(Path.cwd())


def user_name() -> str:
    return pwd.getpwuid(os.getuid()).pw_name
