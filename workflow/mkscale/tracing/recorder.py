"""`mkscale.trace`, which turns the notes of the plugins into tables."""

import os
import time
import uuid
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import cloudpickle
import pandas as pd

from mkscale.compute import dask_internals
from mkscale.csv_files import write_table
from mkscale.errors import InputError, MkscaleError
from mkscale.files import write_json
from mkscale.tracing import plugins

_COLUMNS = {
    "tasks": "key kind worker node resource submitted ready start end depends_on pass flops bytes",
    "workers": "worker node resource threads joined",
    "transfers": "source worker start end bytes",
    "memory": "worker time bytes",
}
_TIMES = ["submitted", "ready", "start", "end", "joined", "time"]


class Recording:
    """The trace of one `with` block."""

    def __init__(self) -> None:
        self._tables: dict[str, pd.DataFrame] = {}
        self._seconds = 0.0

    def save(self, directory: str | os.PathLike[str]) -> None:
        """Write tasks.csv, workers.csv, transfers.csv and memory.csv.

        Parameters
        ----------
        directory : str or path
            The folder for the tables, which `mkscale trace` then analyses.
        """
        if not self._tables:
            raise MkscaleError(
                "There is no trace. Save it after the with block, which must not close the client."
            )
        folder = Path(directory).expanduser()
        # The tasks go first and come back last, so a half-written trace cannot be read.
        (folder / "tasks.csv").unlink(missing_ok=True)
        write_json(folder / "trace.json", "trace", {"seconds": self._seconds})
        for name in reversed(_COLUMNS):
            write_table(self._tables[name], folder / f"{name}.csv")


@contextmanager
def trace(client: Any) -> Iterator[Recording]:
    """Record every task that ends on a Dask cluster within the block.

    Parameters
    ----------
    client : distributed.Client
        A synchronous client. Its scheduler and workers need not have mkscale.

    Returns
    -------
    context manager
        It gives a recording, whose `save(directory)` writes the trace after the block.

    Examples
    --------
    >>> import tempfile, distributed, mkscale, pandas
    >>> client = distributed.Client(processes=False, protocol="tcp", dashboard_address=None)
    >>> with mkscale.trace(client) as recording:
    ...     client.submit(sum, [1, 2]).result()
    3
    >>> client.close()
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     recording.save(folder)
    ...     pandas.read_csv(f"{folder}/tasks.csv")["kind"].tolist()
    ['sum']
    """
    if not hasattr(client, "run_on_scheduler") or client.asynchronous:
        raise InputError(f"trace needs a synchronous distributed.Client, not {client!r}.")
    name, recording = f"mkscale-trace-{uuid.uuid4().hex}", Recording()
    cloudpickle.register_pickle_by_value(plugins)
    cloudpickle.register_pickle_by_value(dask_internals)
    client.register_plugin(plugins.SchedulerNotes(name, client.id), name=name)
    client.register_plugin(plugins.WorkerNotes(name), name=name)
    start = time.perf_counter()
    try:
        yield recording
    finally:
        recording._seconds = time.perf_counter() - start
        if client.status == "running":
            noted = client.run_on_scheduler(plugins.take_scheduler_notes, name)
            by_worker = client.run(plugins.take_worker_notes, name, on_error="ignore")
            client.unregister_worker_plugin(name)
            client.unregister_scheduler_plugin(name)
            recording._tables = _tables(noted, by_worker)


def _tables(noted: dict[str, Any], by_worker: dict[str, Any]) -> dict[str, pd.DataFrame]:
    workers = noted["workers"]
    # A worker that has left gave no name for its node, but another on that node may have.
    names = {workers[w]["node"]: notes["node"] for w, notes in by_worker.items() if w in workers}
    for worker in workers.values():
        worker["node"] = names.get(worker["node"], worker["node"])
    known = {(task["key"], task["start"]) for task in noted["tasks"]}
    retried = [
        failure | {"depends_on": [], "flops": None}
        for notes in by_worker.values()
        for failure in notes["failures"]
        if (failure["key"], failure["start"]) not in known
    ]
    rows = {
        "tasks": list(_tasks(noted["tasks"] + retried, workers, by_worker)),
        "workers": list(workers.values()),
        "transfers": [row for notes in by_worker.values() for row in notes["transfers"]],
        "memory": [(w, *sample) for w, notes in by_worker.items() for sample in notes["memory"]],
    }
    tables = {name: pd.DataFrame(rows[name], columns=_COLUMNS[name].split()) for name in rows}
    for table in tables.values():
        for column in table.columns.intersection(_TIMES):
            table[column] = (table[column].astype(float) - noted["begun"]).round(6)
    return tables


def _tasks(
    tasks: list[dict[str, Any]], workers: dict[str, Any], by_worker: dict[str, Any]
) -> Iterator[dict[str, Any]]:
    runs, seen = Counter((task["worker"], task["key"]) for task in tasks), Counter[str]()
    keys: list[str] = []
    for task in tasks:
        key, worker = task["key"].replace(";", ",").strip(), workers[task["worker"]]
        seen[key] += 1
        keys.append(f"{key}#{seen[key]}" if seen[key] > 1 else key)
        counted = by_worker.get(task["worker"], {}).get("flops", {}).get(task["key"])
        yield task | {
            "key": keys[-1],
            "node": worker["node"],
            "resource": worker["resource"],
            "depends_on": ";".join(keys[index] for index in sorted(task["depends_on"])),
            "flops": counted / runs[task["worker"], task["key"]] if counted else task["flops"],
        }
