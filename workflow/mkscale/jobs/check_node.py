"""A tiny job that checks a compute node, so that a fault shows once and not in every cell.

Run as a script, it needs only the standard library.
"""

import importlib
import platform
import socket
import sys
import warnings
from collections.abc import Iterable, Iterator

from mkscale.compute.gpus import granted
from mkscale.study.machine import OPTIONAL_PACKAGES

GPU = "array_api_compat.cupy"  # asking for this package asks for a working GPU too
_PACKAGES = ["cryptography", "dask.array", "distributed", "numpy", "pandas", "psutil"]
_PACKAGES += ["llvmlite.binding", "scipy.fft", "sklearn", "threadpoolctl", "zarr"]


def packages_of(engine: str) -> list[str]:
    return [*_PACKAGES, *OPTIONAL_PACKAGES.get(engine, ())]


def import_faults(packages: Iterable[str]) -> Iterator[str]:
    for package in packages:
        try:
            with warnings.catch_warnings(action="ignore"):
                importlib.import_module(package)
        except Exception as error:  # a binary built for another machine can raise anything
            yield f"{package} ({' '.join(str(error).split())[:200]})"


if __name__ == "__main__":
    where = f"{sys.executable} (Python {platform.python_version()}) on {socket.gethostname()}"
    if GPU in sys.argv and (problem := granted().problem):
        sys.exit(f"Error: GPU cells cannot run with {where}: {problem}. Check gpu_queue and setup.")
    if faults := list(import_faults(sys.argv[1:])):
        sys.exit(
            f"Error: {where} cannot import {', '.join(faults)}. "
            "Install what is missing, or change setup or python in site.yaml."
        )
    models = [gpu["model"] for gpu in granted().devices] if GPU in sys.argv else []
    print(f"{where} has {' and '.join(['every package', *models])}")
