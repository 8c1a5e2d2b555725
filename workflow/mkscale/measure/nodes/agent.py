"""What a site's launcher starts on each node of a cell: it runs and watches that node's workers.

It ends, and they with it, when its connection to the leading node does.
"""

import json
import signal
import socket
import sys
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil

from mkscale.compute.gpus import Gpus, granted
from mkscale.errors import MkscaleError
from mkscale.measure.credentials import Credentials
from mkscale.measure.memory import adopt_orphans
from mkscale.measure.network import Channel, node_name, reachable_address
from mkscale.measure.pool import WorkerSettings, running_workers
from mkscale.measure.provenance import describe_node
from mkscale.measure.watch import TICK_SECONDS, NodeWatch, OverLimit, WorkerDied, worker_died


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
            if child.cmdline()[-1:] == ["mkscale.measure.worker_process"]:
                return int(child.pid)
    return pid


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))  # so that cleaning up happens
    adopt_orphans()
    serve(json.loads(Path(sys.argv[1]).read_text()))
