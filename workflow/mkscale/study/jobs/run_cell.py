"""The job that times one cell, and writes its record. `study/measure/` does the timing."""

import csv
import gc
import os
import platform
import shutil
import signal
import socket
import sys
import tempfile
import time
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial
from importlib import metadata
from pathlib import Path
from typing import Any

import psutil

import mkscale
from mkscale.compute.machine import Gpus, granted, usable_cores
from mkscale.errors import InputError
from mkscale.files import replacing, write_json
from mkscale.study.cells import COMMAND, Cell, make_importable
from mkscale.study.jobs.runner import run_job
from mkscale.study.layout import Spec
from mkscale.study.machine import THREAD_VARIABLES, Machine, describe_node
from mkscale.study.measure.command import time_command
from mkscale.study.measure.network import LOOPBACK, Access, reachable_address
from mkscale.study.measure.nodes import joined_nodes
from mkscale.study.measure.pool import Workers, WorkerSettings, cell_environment
from mkscale.study.measure.supervisor import Link, Measurement, supervise
from mkscale.study.measure.watch import catches_spikes
from mkscale.study.records import NOT_MEASURED

_SETTINGS = ("repeats", "repeat_until", "held_out", "model", "made_with")
_CONDITIONS = ("timeout", "tls", "dashboard", "code_hash", "fingerprint", "wrapper")
_PACKAGES = ["numpy", "scipy", "scikit-learn", "dask", "distributed", "zarr", "llvmlite"]
_DASK_ML = ["pymks", "dask-ml", "dask-glm"]


def measure_cell(spec: Spec, record: Path, holdout: Path) -> None:
    """Time one cell: a command, or a stage on a Dask cluster of its own."""
    cell, start, here = Cell(**spec["axes"]), time.monotonic(), Machine.here()
    # Each of several nodes is checked for its own share of the workers as it joins.
    if obstacle := here.node_obstacle(cell, 0) if "launch" in spec else here.obstacle(cell):
        raise InputError(f"Cell {spec['cell']} cannot be timed as asked: {obstacle}.")
    shutil.rmtree(spec["trace_folder"], ignore_errors=True)  # it is of an earlier run
    record.parent.mkdir(parents=True, exist_ok=True)  # a wrapper may write there
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that cleaning up happens
    system = _describe_system(spec["factory"])
    if cell.stage == COMMAND:
        measured = time_command(cell, spec, record.with_name("output.txt"))
        environment = dict.fromkeys(THREAD_VARIABLES, str(cell.threads))
        nodes = [describe_node(Gpus())]
    else:
        os.environ.update(environment := cell_environment(cell.threads))
        measured, nodes = _measure(cell, spec)
    result = {**NOT_MEASURED, "repeats": [], **measured.result}
    if result["usage"]:
        result["usage"]["seconds"] = time.monotonic() - start
    columns = result.pop("holdout", None) or {"sample": []}
    with replacing(holdout) as path, path.open("w", newline="") as file:
        csv.writer(file).writerows([columns, *zip(*columns.values(), strict=True)])
    gpus = [gpu for node in nodes for gpu in node["gpus"]["devices"][: cell.gpus]]
    content = {
        "cell": spec["cell"],
        "status": measured.status,
        "reason": measured.reason,
        "settings": spec["axes"] | {key: spec[key] for key in _SETTINGS},
        **{key: spec[key] for key in _CONDITIONS},
        "exclusive": spec.get("exclusive"),
        **system,
        "nodes": nodes,
        "cpu_model": " + ".join(sorted({node["cpu_model"] for node in nodes})),
        "gpu_model": " + ".join(sorted({gpu["model"] for gpu in gpus})) or None,
        "mps": any(node["gpus"]["mps"] for node in nodes) if cell.gpus else None,
        "environment": environment,
        **result,
    }
    write_json(record, "record", content)


def _measure(cell: Cell, spec: Spec) -> tuple[Measurement, list[dict[str, Any]]]:
    """Run the driver under the supervisor. Return what came of it, and the nodes that it had."""
    # The child is killed when done, and Python would warn as it clears away its locks.
    os.environ["PYTHONWARNINGS"] = "ignore:resource_tracker:UserWarning"
    limit, timeout = spec["memory_limit_bytes"], spec["timeout"]
    settings = WorkerSettings(cell.threads, limit, cell.gpus, spec["wrapper"], spec["factory"])
    host = reachable_address(spec["launch"]["interface"]) if cell.nodes > 1 else LOOPBACK
    access = Access(host, tls=spec["tls"], dashboard=spec["dashboard"])
    with tempfile.TemporaryDirectory(prefix="mkscale-") as scratch:
        work = partial(_in_child, spec, settings, access, Path(scratch))
        if cell.nodes == 1:
            node = describe_node(granted() if cell.gpus else Gpus())
            return supervise(work, timeout=timeout, worker_limit=limit), [node]
        with joined_nodes(cell, spec["launch"], settings, access) as nodes:
            measured = supervise(work, timeout=timeout, worker_limit=limit, nodes=nodes)
        return measured, list(nodes.described.values())


def _in_child(
    spec: Spec, settings: WorkerSettings, access: Access, scratch: Path, link: Link
) -> None:
    """Start this node's workers, import while they do, and then drive the cell."""
    axes, factory = spec["axes"], spec["factory"]
    local = Workers(axes["workers"], settings, access, scratch) if axes["nodes"] == 1 else None
    make_importable(factory)
    if factory == "spectral":
        # dask.array would load it, and numba with it, wherever dask-ml is installed.
        sys.modules["sparse"] = None  # type: ignore[assignment]
    gc.disable()  # collecting would take a third of the imports' time
    from mkscale.study.engines.base import engine_class
    from mkscale.study.measure.driver import drive  # only the child pays for these imports

    engine_class(factory)
    gc.freeze()  # each repeat collects twice, and need not walk through all that was imported
    gc.enable()
    drive(link, spec, access, local)


def _describe_system(factory: str) -> dict[str, Any]:
    versions = {"python": platform.python_version(), "mkscale": mkscale.__version__}
    packages = {"spectral": _PACKAGES, "": []}  # A command has no factory.
    for package in packages.get(factory, [*_PACKAGES, *_DASK_ML]):
        with suppress(metadata.PackageNotFoundError):  # A user's factory needs few of them.
            versions[package] = metadata.version(package)
    return {
        "started": datetime.now(UTC).isoformat(timespec="seconds"),
        "host": socket.gethostname(),
        "system": platform.platform(),
        "cores": usable_cores(),
        "memory_bytes": psutil.virtual_memory().total,
        "memory_catches_spikes": catches_spikes(),
        "versions": versions,
    }


if __name__ == "__main__":
    run_job(
        measure_cell, ["structures", "rechunked", "targets", "reference"], ["record", "holdout"]
    )
