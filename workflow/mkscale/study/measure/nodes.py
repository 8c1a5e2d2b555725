"""A cell on several nodes: the leader, and the agent that runs and watches each node's workers.

The site's launcher runs this module as the agent on every node. An agent ends, and its workers
with it, when its connection to the leader does.
"""

import json
import os
import re
import shlex
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

import psutil

from mkscale.compute.machine import Gpus, granted
from mkscale.errors import MkscaleError
from mkscale.files import naming
from mkscale.study.cells import Cell
from mkscale.study.layout import CACHE
from mkscale.study.machine import Machine, describe_node, find_program, node_name
from mkscale.study.measure.network import Access, Channel, Credentials, reachable_address
from mkscale.study.measure.pool import WORKER_MODULE, WRAPPER_SECONDS, Workers, WorkerSettings
from mkscale.study.measure.watch import (
    TICK_SECONDS,
    NodeWatch,
    OverLimit,
    WorkerDied,
    adopt_orphans,
    how_it_ended,
)

# The launcher or the node has its own value for these.
_NODE_VARIABLES = re.compile(
    r"(SLURM|SRUN|PBS|SGE|OMPI|PMI|BASH).*"
    r"|HOST|HOSTNAME|TMP|TMPDIR|XDG_RUNTIME_DIR|KRB5CCNAME|SHELLOPTS|UID|EUID|PPID"
)
# A scheduler that hands out GPUs sets these for each node. Where it does not, a site's setup does.
_GPU_VARIABLES = re.compile(r".*_VISIBLE_DEVICES|GPU_DEVICE_ORDINAL")
_HANDSHAKE_SECONDS, _SECONDS_TO_LEAVE = 10, 20


@contextmanager
def joined_nodes(
    cell: Cell, launch: Mapping[str, Any], settings: WorkerSettings, access: Access
) -> Iterator["Nodes"]:
    """Launch an agent on each node, and yield them once all have joined. `launch` is the site's."""
    with ExitStack() as lasting:
        # The port and the key's file exist only until every node has joined.
        with socket.create_server((access.host, 0), backlog=4096) as door, _key_folder() as folder:
            invitation = {**launch, "address": door.getsockname(), "tls": access.tls}
            invitation |= {"credentials": asdict(access.credentials), "workers": asdict(settings)}
            agents = launched_agents(launch["command"], invitation, folder)
            nodes = Nodes(cell, lasting.enter_context(agents))
            lasting.callback(nodes.close)
            nodes.gather(door, access, launch["startup_timeout"])
        yield nodes


class Nodes:
    """The leader's connections to the agents."""

    def __init__(self, cell: Cell, launcher: subprocess.Popen[bytes]) -> None:
        self.cell, self.launcher = cell, launcher
        self.described: dict[str, dict[str, Any]] = {}  # by the node's name
        self._channels: dict[str, Channel] = {}

    def gather(self, door: socket.socket, access: Access, patience: float) -> None:
        """Accept agents until there is one for each node."""
        count, deadline = self.cell.nodes, time.monotonic() + patience
        tls = access.credentials.context(server=True)
        door.settimeout(0.2)
        while len(self.described) < count:
            ended = self.launcher.poll() is not None
            if ended or time.monotonic() > deadline:
                when = "before the launcher ended" if ended else f"within {patience:g} s"
                raise MkscaleError(
                    f"Only {len(self.described)} of {count} nodes joined {when} "
                    f"({', '.join(self.described) or 'none'}; this one listens at {access.host}). "
                    f"Check that the job got {count} different nodes, and launcher, interface and "
                    "startup_timeout in site.yaml."
                )
            with suppress(OSError):  # no caller yet, or one without the credentials
                caller, _ = door.accept()
                caller.settimeout(_HANDSHAKE_SECONDS)
                channel = Channel(tls.wrap_socket(caller, server_side=True), patience)
                node = channel.receive()["node"]
                if node["name"] in self._channels:  # a launcher may start one agent for each slot
                    channel.connection.close()
                else:
                    self.described[node["name"]], self._channels[node["name"]] = node, channel

    def start_workers(self, scheduler: str) -> None:
        """Have each node start its share of the workers, or refuse a node that is too small."""
        for name, workers in zip(sorted(self._channels), self.cell.workers_by_node, strict=True):
            with _talking_to(name):
                node = self.described[name]
                machine = Machine(node["cores"], gpus=partial(Gpus, **node["gpus"]))
                if obstacle := machine.node_obstacle(self.cell, workers):
                    raise MkscaleError(f"The cell cannot be timed as asked: it {obstacle}.")
                self._channels[name].send(workers=workers, scheduler=scheduler)

    def check(self) -> None:
        """Raise what a node has reported unasked, which is only ever trouble."""
        for name, channel in self._channels.items():
            if channel.has_message():
                self._answer(name)

    def ask(self, request: str) -> dict[str, Any]:
        """Send a request to every node, and return their readings by name."""
        for name, channel in self._channels.items():
            with _talking_to(name):
                channel.send(request=request)
        return {name: self._answer(name)["reading"] for name in self._channels}

    def stop_workers(self) -> None:
        """Stop the workers, and wait for their wrappers."""
        for channel in self._channels.values():
            channel.connection.settimeout(2 * WRAPPER_SECONDS)
        self.ask("stop")

    def close(self) -> None:
        for channel in self._channels.values():
            channel.connection.close()

    def _answer(self, name: str) -> dict[str, Any]:
        with _talking_to(name):
            answer = self._channels[name].receive()
            if "over_limit" in answer:
                raise OverLimit(f"{answer['over_limit']}, on {name}")
            if "error" in answer:
                raise MkscaleError(answer["error"])
        if "death" in answer:
            raise WorkerDied(answer["death"])
        return answer


@contextmanager
def _talking_to(name: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise MkscaleError(f"Node {name} stopped answering: {error}.") from None
    except MkscaleError as error:
        raise MkscaleError(f"Node {name}: {error}") from None


@contextmanager
def _key_folder() -> Iterator[Path]:
    """Make a private folder that the nodes share, since a command line would show the key."""
    CACHE.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory("", "private-", CACHE, ignore_cleanup_errors=True) as name:
        folder = Path(name).absolute()
        if folder.stat().st_mode & 0o077:
            raise MkscaleError(
                f"Other users can open {folder}, so it cannot hold a cluster's key. "
                "Run the study on a file system that keeps permissions."
            )
        yield folder


@contextmanager
def launched_agents(
    launcher: Sequence[str], invitation: Mapping[str, Any], folder: Path
) -> Iterator[subprocess.Popen[bytes]]:
    """Run the launcher. Close the agents' connections before leaving, so that they end."""
    letter, script = folder / "invitation.json", folder / "agent.sh"
    for path, text in ((letter, json.dumps(invitation)), (script, _agent_script(letter))):
        path.touch(0o600)
        with naming(path):
            path.write_bytes(os.fsencode(text))
    command = [find_program(launcher[0]), *launcher[1:], "/bin/sh", str(script)]
    print(f"Starting the nodes: {shlex.join(command)}", flush=True)
    process = subprocess.Popen(command, stdin=subprocess.DEVNULL, process_group=0)
    try:
        yield process
    finally:
        # A launcher passes SIGTERM on to the nodes, which it could not do with SIGKILL.
        for number in (signal.SIGTERM, signal.SIGKILL):
            with suppress(subprocess.TimeoutExpired):
                process.wait(_SECONDS_TO_LEAVE)
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, number)
        process.wait()


def _agent_script(invitation: Path) -> str:
    """Return a shell script that starts an agent with this process's variables and folder."""
    # pbsdsh and mpirun start a process with neither the job's environment nor its folder.
    lines = []
    for name, value in os.environ.items():
        if name.isascii() and name.isidentifier() and not _NODE_VARIABLES.fullmatch(name):
            unless_set = f'[ "${{{name}+set}}" ] || ' if _GPU_VARIABLES.fullmatch(name) else ""
            lines.append(f"{unless_set}export {name}={shlex.quote(value)}")
    agent = [sys.executable, "-m", __name__, str(invitation)]
    return "\n".join([*lines, f"cd {shlex.quote(str(Path.cwd()))} && exec {shlex.join(agent)}\n"])


def _be_agent(invitation: dict[str, Any]) -> None:
    """Join the leader, and do as it asks until it closes the connection."""
    credentials, patience = Credentials(**invitation["credentials"]), invitation["startup_timeout"]
    settings, interface = WorkerSettings(**invitation["workers"]), invitation["interface"]
    leader, port = invitation["address"]
    try:
        plain = socket.create_connection((leader, port), patience)
        channel = Channel(credentials.context(server=False).wrap_socket(plain), patience)
    except OSError as error:
        sys.exit(f"Node {node_name()} cannot reach the leading node at {leader}: {error}.")
    with channel.connection, suppress(OSError):  # the leading node has finished, or says why not
        try:
            channel.send(node=describe_node(granted() if settings.gpus else Gpus()))
            channel.has_message(patience + 60)
            order = channel.receive()
            own = reachable_address(interface) if interface else channel.connection.getsockname()[0]
            _host_workers(channel, order, settings, Access(own, credentials, invitation["tls"]))
        except WorkerDied as death:
            channel.send(death=str(death))
        except MkscaleError as error:
            channel.send(error=str(error))
        while True:  # leaving first would make the launcher kill the other nodes' processes
            channel.receive()


def _host_workers(
    channel: Channel, order: dict[str, Any], settings: WorkerSettings, access: Access
) -> None:
    """Run this node's workers, and answer the leader's requests until it says to stop."""
    watch = NodeWatch(settings.memory_limit)
    with (
        tempfile.TemporaryDirectory(prefix="mkscale-") as scratch,
        Workers(order["workers"], settings, access, Path(scratch)) as workers,
    ):
        workers.connect(order["scheduler"])
        while True:
            request = channel.receive()["request"] if channel.has_message(TICK_SECONDS) else None
            try:
                watch.check()
            except OverLimit as passed:  # said before the workers end, or it would seem a crash
                channel.send(over_limit=str(passed))
                return
            if request == "stop":
                break
            if request == "watch":
                watch.watch([_unwrapped(process.pid) for process in workers.processes])
            elif request == "start_reading":
                watch.start_reading()
            elif statuses := workers.ended():
                raise WorkerDied(f"A worker {how_it_ended(statuses[0])}")
            if request:
                channel.send(reading=watch.reading() if request == "reading" else None)
    channel.send(reading=None)


def _unwrapped(pid: int) -> int:
    """Return the id of the worker itself, if that process is its wrapper."""
    with suppress(psutil.Error):
        for child in reversed(psutil.Process(pid).children(recursive=True)):
            if child.cmdline()[-1:] == [WORKER_MODULE]:
                return int(child.pid)
    return pid


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))  # so that cleaning up happens
    adopt_orphans()
    _be_agent(json.loads(Path(sys.argv[1]).read_text()))
