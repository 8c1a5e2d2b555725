"""A cell on several nodes: the leader, and the agent that runs each other node's workers."""

import json
import os
import re
import shlex
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import asdict
from functools import partial
from pathlib import Path
from subprocess import Popen
from typing import Any

import psutil

from mkscale.compute.machine import Gpus, granted
from mkscale.errors import MkscaleError
from mkscale.files import naming
from mkscale.study.axes import Cell
from mkscale.study.layout import CACHE
from mkscale.study.machine import Machine, describe_node, find_program, node_name
from mkscale.study.measure.network import Channel, Credentials, reachable_address
from mkscale.study.measure.pool import (
    WRAPPER_SECONDS,
    WorkerSettings,
    running_workers,
)
from mkscale.study.measure.watch import (
    TICK_SECONDS,
    NodeWatch,
    OverLimit,
    WorkerDied,
    adopt_orphans,
    worker_died,
)

# The launcher or the node has its own value for these.
_NODE_VARIABLES = re.compile(
    r"(SLURM|SRUN|PBS|SGE|OMPI|PMI|BASH).*"
    r"|HOST|HOSTNAME|TMP|TMPDIR|XDG_RUNTIME_DIR|KRB5CCNAME|SHELLOPTS|UID|EUID|PPID"
)


# A scheduler that hands out GPUs sets these for each node. Where it does not, a site's setup does.
_GPU_VARIABLES = re.compile(r".*_VISIBLE_DEVICES|GPU_DEVICE_ORDINAL")


_SECONDS_TO_LEAVE = 20


@contextmanager
def private_folder() -> Iterator[Path]:
    """On the file system that the nodes share. A command line would show a key to everyone."""
    CACHE.mkdir(parents=True, exist_ok=True)
    folder = Path(tempfile.mkdtemp(prefix="private-", dir=CACHE)).absolute()
    try:
        if folder.stat().st_mode & 0o077:
            raise MkscaleError(
                f"Other users can open {folder}, so it cannot hold a cluster's key. "
                "Run the study on a file system that keeps permissions."
            )
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)


@contextmanager
def launched_agents(
    launcher: Sequence[str], invitation: Mapping[str, Any], folder: Path
) -> Iterator[subprocess.Popen[bytes]]:
    """Close the agents' connections before leaving, which is their signal to end."""
    invitation_file, script = folder / "invitation.json", folder / "agent.sh"
    for path, text in ((invitation_file, json.dumps(invitation)), (script, _script(folder))):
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


def _script(folder: Path) -> str:
    """pbsdsh and mpirun start a process with neither the job's environment nor its folder."""
    lines = [
        _export(name, value)
        for name, value in os.environ.items()
        if name.isascii() and name.isidentifier() and not _NODE_VARIABLES.fullmatch(name)
    ]
    agent = [sys.executable, "-m", "mkscale.study.measure.nodes", str(folder / "invitation.json")]
    lines.append(f"cd {shlex.quote(str(Path.cwd()))} && exec {shlex.join(agent)}\n")
    return "\n".join(lines)


def _export(name: str, value: str) -> str:
    line = f"export {name}={shlex.quote(value)}"
    return f'[ "${{{name}+set}}" ] || {line}' if _GPU_VARIABLES.fullmatch(name) else line


# The leading node's view of a cell that spans several. agent.py is the other side.


_HANDSHAKE_SECONDS = 10


class Nodes:
    def __init__(self, cell: Cell, host: str, launcher: Popen[bytes], patience: float) -> None:
        self.cell = cell
        self.host = host  # where the others reach this one
        self.launcher = launcher
        self.patience = patience
        self.described: dict[str, dict[str, Any]] = {}
        self._channels: dict[str, Channel] = {}

    def admit(self, channel: Channel) -> None:
        node = channel.receive()["node"]
        if node["name"] in self._channels:  # a launcher may start one process for each slot
            channel.connection.close()
        else:
            self.described[node["name"]], self._channels[node["name"]] = node, channel

    def start_workers(self, settings: Mapping[str, Any]) -> None:
        cell = self.cell
        for name, workers in zip(sorted(self._channels), cell.workers_by_node, strict=True):
            with _talking_to(name):
                node = self.described[name]
                machine = Machine(node["cores"], gpus=partial(Gpus, **node["gpus"]))
                if obstacle := machine.node_obstacle(cell, workers):
                    raise MkscaleError(f"The cell cannot be timed as asked: it {obstacle}.")
                self._channels[name].send(workers=workers, settings=settings)

    def check(self) -> None:
        """Unasked, a node reports only trouble."""
        for name, channel in self._channels.items():
            if channel.has_message():
                self._answer(name)

    def ask(self, request: str) -> dict[str, Any]:
        for name, channel in self._channels.items():
            with _talking_to(name):
                channel.send(request=request)
        return {name: self._answer(name)["reading"] for name in self._channels}

    def stop_workers(self) -> None:
        """And wait for their wrappers."""
        for channel in self._channels.values():
            channel.connection.settimeout(2 * WRAPPER_SECONDS)
        self.ask("stop")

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

    def close(self) -> None:
        for channel in self._channels.values():
            channel.connection.close()


@contextmanager
def _talking_to(name: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise MkscaleError(f"Node {name} stopped answering: {error}.") from None
    except MkscaleError as error:
        raise MkscaleError(f"Node {name}: {error}") from None


@contextmanager
def joined_nodes(
    cell: Cell, launch: Mapping[str, Any], credentials: Credentials
) -> Iterator[Nodes]:
    """The port and the key's file exist only until every node has joined."""
    host, patience = reachable_address(launch["interface"]), launch["startup_timeout"]
    with ExitStack() as lasting:
        with socket.create_server((host, 0), backlog=4096) as door, private_folder() as folder:
            invitation = {**launch, "address": door.getsockname(), "gpus": cell.gpus}
            invitation["credentials"] = asdict(credentials)
            agents = launched_agents(launch["command"], invitation, folder)
            nodes = Nodes(cell, host, lasting.enter_context(agents), patience)
            lasting.callback(nodes.close)
            _gather(nodes, door, credentials.context(server=True).wrap_socket)
        yield nodes


def _gather(nodes: Nodes, door: socket.socket, secure: Callable[..., Any]) -> None:
    count, deadline = nodes.cell.nodes, time.monotonic() + nodes.patience
    door.settimeout(0.2)
    while len(nodes.described) < count:
        ended = nodes.launcher.poll() is not None
        if ended or time.monotonic() > deadline:
            when = "before the launcher ended" if ended else f"within {nodes.patience:g} s"
            raise MkscaleError(
                f"Only {len(nodes.described)} of {count} nodes joined {when} "
                f"({', '.join(nodes.described) or 'none'}; this one listens at {nodes.host}). "
                f"Check that the job got {count} different nodes, and launcher, interface and "
                "startup_timeout in site.yaml."
            )
        try:
            caller, _ = door.accept()
            caller.settimeout(_HANDSHAKE_SECONDS)
            nodes.admit(Channel(secure(caller, server_side=True), nodes.patience))
        except OSError:  # no caller yet, or one without the credentials
            continue


# What a site's launcher starts on each node of a cell: it runs and watches that node's workers.
#
# It ends, and they with it, when its connection to the leading node does.


def serve(invitation: dict[str, Any]) -> None:
    credentials, patience = Credentials(**invitation["credentials"]), invitation["startup_timeout"]
    host, port = invitation["address"]
    try:
        plain = socket.create_connection((host, port), patience)
        channel = Channel(credentials.context(server=False).wrap_socket(plain), patience)
    except OSError as error:
        sys.exit(f"Node {node_name()} cannot reach the leading node at {host}: {error}.")
    with channel.connection, suppress(OSError):  # the leading node has finished, or says why not
        try:
            gpus = granted() if invitation["gpus"] else Gpus()
            channel.send(node=describe_node(gpus))
            channel.has_message(patience + 60)
            _host_workers(channel, credentials, invitation["interface"])
        except WorkerDied as death:
            channel.send(death=str(death))
        except MkscaleError as error:
            channel.send(error=str(error))
        while True:  # leaving first would make the launcher kill the other nodes' processes
            channel.receive()


def _host_workers(channel: Channel, credentials: Credentials, interface: str | None) -> None:
    order = channel.receive()
    settings = WorkerSettings(**order["settings"], credentials=credentials)
    host = reachable_address(interface) if interface else channel.connection.getsockname()[0]
    watch = NodeWatch(settings.memory_limit)
    with (
        tempfile.TemporaryDirectory(prefix="mkscale-") as scratch,
        running_workers(order["workers"], settings, host, Path(scratch)) as workers,
    ):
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
                watch.watch([_innermost(worker.pid) for worker in workers])
            elif request == "start_reading":
                watch.start_reading()
            elif ended := [worker.returncode for worker in workers if worker.poll() is not None]:
                raise worker_died(ended[0])
            if request:
                channel.send(reading=watch.reading() if request == "reading" else None)
    channel.send(reading=None)


def _innermost(pid: int) -> int:
    """The worker itself, if a wrapper started it."""
    with suppress(psutil.Error):
        for child in reversed(psutil.Process(pid).children(recursive=True)):
            if child.cmdline()[-1:] == ["mkscale.study.measure.pool"]:
                return int(child.pid)
    return pid


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))  # so that cleaning up happens
    adopt_orphans()
    serve(json.loads(Path(sys.argv[1]).read_text()))
