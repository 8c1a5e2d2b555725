"""From a cell's spec to its record."""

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
from contextlib import nullcontext, suppress
from datetime import UTC, datetime
from functools import partial
from importlib import metadata
from pathlib import Path
from typing import Any

import psutil

import mkscale
from mkscale.compute.machine import Gpus, usable_cores
from mkscale.errors import InputError
from mkscale.files import replacing, write_json
from mkscale.study.axes import Cell, make_importable
from mkscale.study.jobs.runner import run_job
from mkscale.study.layout import Spec
from mkscale.study.machine import Machine, cpu_model, describe_node
from mkscale.study.measure.network import LOOPBACK, Credentials
from mkscale.study.measure.nodes import joined_nodes
from mkscale.study.measure.pool import Workers, cell_environment
from mkscale.study.measure.supervisor import Link, supervise
from mkscale.study.measure.watch import catches_spikes

_PACKAGES = ["numpy", "scipy", "scikit-learn", "dask", "distributed", "zarr", "llvmlite"]


_DASK_ML = ["pymks", "dask-ml", "dask-glm"]


def provenance(factory: str) -> dict[str, Any]:
    versions = {"python": platform.python_version(), "mkscale": mkscale.__version__}
    for package in _PACKAGES if factory == "spectral" else [*_PACKAGES, *_DASK_ML]:
        with suppress(metadata.PackageNotFoundError):  # A user's factory needs few of them.
            versions[package] = metadata.version(package)
    return {
        "started": datetime.now(UTC).isoformat(timespec="seconds"),
        "host": socket.gethostname(),
        "system": platform.platform(),
        "cpu_model": cpu_model(),
        "cores": usable_cores(),
        "memory_bytes": psutil.virtual_memory().total,
        "memory_catches_spikes": catches_spikes(),
        "versions": versions,
    }


_RECORDED = ("repeats", "repeat_until", "held_out", "model", "made_with")


def measure_cell(spec: Spec, record: Path, holdout: Path) -> None:
    """Time one cell on a Dask cluster of its own."""
    cell, start = Cell(**spec["axes"]), time.monotonic()
    here = Machine.here()
    # Each of several nodes is checked for its own share of the workers as it joins.
    if obstacle := here.node_obstacle(cell, 0) if "launch" in spec else here.obstacle(cell):
        raise InputError(f"Cell {spec['cell']} cannot be timed as asked: {obstacle}.")
    gpus = here.gpus() if cell.gpus and cell.nodes == 1 else Gpus()
    shutil.rmtree(spec["trace_folder"], ignore_errors=True)  # it is of an earlier run
    record.parent.mkdir(parents=True, exist_ok=True)  # a wrapper may write there
    environment = cell_environment(cell.threads)
    os.environ.update(environment)
    # The child is killed when done, and Python would warn as it clears away its locks.
    os.environ["PYTHONWARNINGS"] = "ignore:resource_tracker:UserWarning"
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that cleaning up happens
    machine = provenance(spec["factory"])
    credentials = Credentials.new()
    with (
        tempfile.TemporaryDirectory(prefix="mkscale-") as scratch,
        joined_nodes(cell, spec["launch"], credentials)
        if cell.nodes > 1
        else nullcontext() as nodes,
    ):
        host = nodes.host if nodes else LOOPBACK
        outcome = supervise(
            partial(_drive, spec=spec, scratch=Path(scratch), host=host, credentials=credentials),
            timeout=spec["timeout"],
            worker_limit=spec["memory_limit_bytes"],
            nodes=nodes,
        )
    machine["nodes"] = list(nodes.described.values()) if nodes else [describe_node(gpus)]
    machine["mps"] = any(node["gpus"]["mps"] for node in machine["nodes"]) if cell.gpus else None
    used = [gpu for node in machine["nodes"] for gpu in node["gpus"]["devices"][: cell.gpus]]
    machine["gpu_model"] = " + ".join(sorted({gpu["model"] for gpu in used})) or None
    machine["cpu_model"] = " + ".join(sorted({node["cpu_model"] for node in machine["nodes"]}))
    result = {"repeats": [], **outcome.result}
    if "usage" in result:
        result["usage"]["seconds"] = time.monotonic() - start
    columns = result.pop("holdout", None) or {"sample": []}
    with replacing(holdout) as path, path.open("w", newline="") as file:
        csv.writer(file).writerows([columns, *zip(*columns.values(), strict=True)])
    content = {
        "cell": spec["cell"],
        "status": outcome.status,
        "reason": outcome.reason,
        "settings": spec["axes"] | {key: spec[key] for key in _RECORDED if key in spec},
        **{key: spec[key] for key in ("timeout", "tls", "dashboard", "code_hash", "fingerprint")},
        "wrapper": spec["wrapper"],
        "exclusive": spec.get("exclusive"),
        **machine,
        "environment": environment,
        **result,
    }
    write_json(record, "record", content)


def _drive(link: Link, spec: Spec, **arguments: Any) -> None:
    axes, started = spec["axes"], None
    if axes["nodes"] == 1:  # They import while this process does.
        started = Workers(axes["workers"], axes["gpus"], spec["wrapper"], spec["factory"])
    make_importable(spec["factory"])
    if spec["factory"] == "spectral":
        # dask.array would load it, and numba with it, wherever dask-ml is installed.
        sys.modules["sparse"] = None  # type: ignore[assignment]
    gc.disable()  # collecting would take a third of the imports' time
    from mkscale.study.engines.base import engine_class
    from mkscale.study.measure.driver import run_cell  # only the child pays for these imports

    engine_class(spec["factory"])
    gc.freeze()  # each repeat collects twice, and need not walk through all that was imported
    gc.enable()
    run_cell(link, spec, started=started, **arguments)


if __name__ == "__main__":
    run_job(
        measure_cell, ["structures", "rechunked", "targets", "reference"], ["record", "holdout"]
    )
