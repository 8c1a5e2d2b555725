"""A tiny job that checks a compute node, so that a fault shows once and not in every cell."""

import argparse
import importlib
import platform
import socket
import sys
import warnings
from collections.abc import Iterable, Iterator
from pathlib import Path

from mkscale.compute.gpus import granted
from mkscale.errors import MkscaleError
from mkscale.measure.nodes.launch import find_program
from mkscale.study.machine import OPTIONAL_PACKAGES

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


def _check(given: argparse.Namespace) -> str:
    where = f"{sys.executable} (Python {platform.python_version()}) on {socket.gethostname()}"
    kind = given.name.rpartition("_")[2]
    on_gpu = kind == "gpu"
    if on_gpu and (problem := granted().problem):
        raise MkscaleError(
            f"GPU cells cannot run with {where}: {problem}. Check gpu_queue and setup."
        )
    if given.launcher:
        find_program(given.launcher)
    if given.interface:
        from mkscale.measure.network import reachable_address  # it needs psutil

        reachable_address(given.interface)
    packages = packages_of(kind) + (["array_api_compat.cupy"] if on_gpu else [])
    if faults := list(import_faults(packages)):
        raise MkscaleError(
            f"{where} cannot import {', '.join(faults)}. "
            "Install what is missing, or change setup or python in site.yaml."
        )
    models = [gpu["model"] for gpu in granted().devices] if on_gpu else []
    return f"{where} has {' and '.join(['every package', *models])}"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", help="the site, _, and then an engine or gpu")
    parser.add_argument("passed", type=Path, help="the file to write if all is well")
    parser.add_argument("--launcher", help="a program that must be there")
    parser.add_argument("--interface", help="a network interface that must be there")
    arguments = parser.parse_args()
    try:
        print(_check(arguments))
    except MkscaleError as error:
        sys.exit(f"Error: {error}")
    arguments.passed.touch()
