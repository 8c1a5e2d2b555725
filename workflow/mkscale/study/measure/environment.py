"""What a cell runs on, and the settings that each of its processes gets."""

import platform
import re
import socket
import subprocess
from contextlib import suppress
from dataclasses import asdict
from datetime import UTC, datetime
from importlib import metadata
from pathlib import Path
from typing import Any

import psutil

import mkscale
from mkscale.compute.machine import Gpus, physical_cores, usable_cores
from mkscale.study.measure.network import node_name
from mkscale.study.measure.watch import catches_spikes

# What a cell ran on.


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


def describe_node(gpus: Gpus) -> dict[str, Any]:
    node = {"name": node_name(), "cpu_model": cpu_model(), "cores": usable_cores()}
    return {**node, "physical_cores": physical_cores(), "gpus": asdict(gpus)}


def cpu_model() -> str:
    with suppress(OSError):
        text = Path("/proc/cpuinfo").read_text()
        # Arm gives a part number and no name.
        if found := re.search(r"^(?:model name|CPU part)\s*:\s*(.+)$", text, re.MULTILINE):
            return found[1] if " " in found[1] else f"{platform.machine()} {found[1]}"
    with suppress(OSError, subprocess.CalledProcessError):
        command = ["sysctl", "-n", "machdep.cpu.brand_string"]  # macOS
        return subprocess.check_output(command, text=True, stderr=subprocess.DEVNULL).strip()
    return platform.machine()


# The settings that every process of a cell gets, whichever engine it runs.


_THREAD_VARIABLES = [
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "BLIS_NUM_THREADS",
    "GOTO_NUM_THREADS",
    "VECLIB_MAXIMUM_THREADS",
    "NUMEXPR_NUM_THREADS",
    "NUMBA_NUM_THREADS",
]


def cell_environment(threads: int) -> dict[str, str]:
    return {
        # A worker's parallelism is its Dask threads. Each library keeps to the one that calls it.
        **dict.fromkeys(_THREAD_VARIABLES, "1"),
        "ZARR_THREADING__MAX_WORKERS": str(threads),
        # Dask's own 64 kB hands memory back so eagerly that page faults cost more than the FFTs.
        "MALLOC_TRIM_THRESHOLD_": str(2**28),
        # Above a batch of samples. Larger buffers, such as a chunk's, would linger in the heap.
        "MALLOC_MMAP_THRESHOLD_": str(2**24),
    }
