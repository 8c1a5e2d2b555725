"""The leading node's view of a cell that spans several. agent.py is the other side."""

import socket
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import asdict
from functools import partial
from subprocess import Popen
from typing import Any

from mkscale.compute.gpus import Gpus
from mkscale.errors import MkscaleError
from mkscale.measure.credentials import Credentials
from mkscale.measure.network import Channel, reachable_address
from mkscale.measure.nodes.launch import launched_agents, private_folder
from mkscale.measure.pool import WRAPPER_SECONDS
from mkscale.measure.watch import OverLimit, WorkerDied
from mkscale.study.axes import Cell
from mkscale.study.machine import Machine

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
