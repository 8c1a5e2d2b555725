"""Asking a scheduler's server what it has, by its own commands."""

import fnmatch
import shutil
import subprocess
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import ClassVar

from mkscale.config.site import Site
from mkscale.errors import MkscaleError

_COMMAND_SECONDS = 180

Reply = subprocess.CompletedProcess[str]


class TryLater(MkscaleError):
    """The server is down or silent. It may still have done what it was asked."""


class Server(ABC):
    title: ClassVar[str]
    commands: ClassVar[tuple[str, str, str]]  # to submit, to ask and to cancel

    def __init__(self, site: Site) -> None:
        self.site = site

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


def message_of(reply: Reply) -> str:
    text = " ".join(f"{reply.stderr} {reply.stdout}".split())
    return text or f"{reply.args[0]} said nothing, and exited with status {reply.returncode}"
