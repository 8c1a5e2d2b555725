"""A cell's own Dask cluster."""

import gc
import logging
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import dask
from distributed import Client, Scheduler, SpecCluster

from mkscale.compute.dask_internals import forget_stranded, known_tasks
from mkscale.errors import MkscaleError
from mkscale.measure.credentials import Credentials
from mkscale.measure.network import LOOPBACK, node_name
from mkscale.measure.pool import Process, Workers, WorkerSettings, running_workers
from mkscale.measure.servers import DASK_SETTINGS, ClosedScheduler, listening

_PATIENCE_SECONDS = 300
_STRANDED_SECONDS, _HOLDING_SECONDS = 0.5, 30  # in which the scheduler has forgotten nothing


@dataclass(frozen=True)
class Access:
    """Who can reach the cluster."""

    host: str = LOOPBACK
    credentials: Credentials = field(default_factory=Credentials.new)
    tls: bool = True
    dashboard: bool = False


@contextmanager
def scheduler_alone(access: Access, policy: Mapping[str, Any] | None = None) -> Iterator[Client]:
    """`policy` has settings for Dask's config."""
    options = listening(access.host, access.credentials if access.tls else None)
    options["dashboard"] = access.dashboard
    settings: dict[str, Any] = {**DASK_SETTINGS, **(policy or {})}
    if access.dashboard:
        options["dashboard_address"] = f"{LOOPBACK}:0"
    else:
        settings["distributed.scheduler.http.routes"] = []
    kind = Scheduler if access.dashboard else ClosedScheduler
    with (
        dask.config.set(settings),
        SpecCluster(
            scheduler={"cls": kind, "options": options},
            security=options["security"],
            silence_logs=logging.WARNING,
        ) as cluster,
        Client(cluster) as client,
    ):
        if access.dashboard:
            port = client.scheduler_info()["services"]["dashboard"]
            print(f"Dashboard: http://{LOOPBACK}:{port}/status on {node_name()}", flush=True)
        yield client


@contextmanager
def local_cluster(
    workers: int,
    threads: int,
    memory_limit: int | None,
    scratch: Path,
    access: Access | None = None,
    policy: Mapping[str, Any] | None = None,
    started: Workers | None = None,
    **more: Any,
) -> Iterator[Client]:
    """`more` is of `WorkerSettings`."""
    access = access or Access()
    with scheduler_alone(access, policy) as client:
        address = address_of(client)
        settings = WorkerSettings(address, access.credentials, threads, memory_limit, **more)
        with running_workers(workers, settings, access.host, scratch, started) as processes:
            wait_for_workers(client, workers, _PATIENCE_SECONDS, processes)
            yield client


def address_of(client: Client) -> str:
    return str(client.scheduler_info()["address"])


def wait_for_workers(
    client: Client, count: int, patience: float, processes: Sequence[Process] = ()
) -> None:
    start = time.monotonic()
    while (started := len(client.nthreads())) < count:
        waited = time.monotonic() - start
        if waited > patience or any(process.poll() is not None for process in processes):
            raise MkscaleError(f"Only {started} of {count} workers started in {waited:.0f} s.")
        time.sleep(0.02)


def forget_results(client: Client, kept: set[Any]) -> None:
    """Wait until the cluster knows no task but `kept`, so that nothing can be reused."""
    gc.collect()  # a future in a reference cycle keeps its result alive
    before: set[Any] = set()
    while left := known_tasks(client) - kept:
        if left != before:
            before, since = left, time.monotonic()
        elif (stalled := time.monotonic() - since) > _HOLDING_SECONDS:
            raise MkscaleError(
                f"The cluster still holds {left.pop()} from an earlier repeat. An engine must keep "
                "futures and persisted arrays on its model, and not in a global or a cache."
            )
        elif stalled > _STRANDED_SECONDS:
            client.run_on_scheduler(forget_stranded, list(left))
        time.sleep(0.01)
