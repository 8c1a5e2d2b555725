"""A tiny job that checks a node or an engine, so that a fault shows once and not in every cell.

It must start in a Python that lacks packages, so it imports them only as it checks them.
"""

import argparse
import importlib
import json
import platform
import socket
import sys
import warnings
from collections.abc import Iterable, Iterator
from pathlib import Path

from mkscale.compute.machine import granted
from mkscale.errors import MkscaleError
from mkscale.study.cells import BUILT_IN, engine_kind, make_importable
from mkscale.study.machine import OPTIONAL_PACKAGES, find_program


def packages_of(factory: str) -> list[str]:
    """Return the modules that a cell of this factory imports."""
    packages = ["cryptography.x509", "dask.array", "distributed", "numpy", "pandas", "psutil"]
    packages += ["threadpoolctl", "zarr"]
    if factory in BUILT_IN:
        packages += ["llvmlite.binding", "platformdirs", "scipy.fft", "sklearn"]
    return [*packages, *OPTIONAL_PACKAGES.get(engine_kind(factory), ())]


def import_faults(packages: Iterable[str]) -> Iterator[str]:
    """Yield each package that cannot be imported, with the reason."""
    for package in packages:
        try:
            with warnings.catch_warnings(action="ignore"):
                importlib.import_module(package)
        except Exception as error:  # a binary built for another machine can raise anything
            yield f"{package} ({' '.join(str(error).split())[:200]})"


def kernel_fault() -> str | None:
    """Compile and run a few kernels on the first GPU, and return what went wrong."""
    from mkscale.compute.cuda.backend import Cuda

    try:
        with Cuda().working():
            return None
    except MkscaleError as error:
        return str(error)


def _check(given: argparse.Namespace) -> str:
    """Raise what is wrong with this node, or return a line that says what it has."""
    where = f"{sys.executable} (Python {platform.python_version()}) on {socket.gethostname()}"
    if given.engine and "programs" in given.engine:
        if faults := list(import_faults(["psutil"])):
            raise MkscaleError(f"{where} cannot import {faults[0]}. Install it.")
        found = (find_program(name, "the command") for name in given.engine["programs"])
        return f"{where} has {', '.join(found)}"
    kind = given.engine["factory"] if given.engine else given.name.rpartition("_")[2]
    on_gpu = kind == "gpu"
    if on_gpu and (problem := granted().problem):
        raise MkscaleError(
            f"GPU cells cannot run with {where}: {problem}. Check gpu_queue and setup."
        )
    if problems := " ".join(_launch_faults(given)):
        raise MkscaleError(problems)
    packages = [*packages_of("spectral"), "array_api_compat.cupy"] if on_gpu else packages_of(kind)
    if faults := list(import_faults(packages)):
        setting = "its python or conda" if given.engine else "setup or python in site.yaml"
        raise MkscaleError(
            f"{where} cannot import {', '.join(faults)}. "
            f"Install what is missing, or change {setting}."
        )
    if on_gpu and (fault := kernel_fault()):
        raise MkscaleError(f"GPU cells cannot run with {where}: {fault}")
    if given.engine and kind not in BUILT_IN:
        from mkscale.study.engines.own import new_model

        make_importable(kind)
        for params in given.engine["params"]:
            new_model(kind, params)
    models = [gpu["model"] for gpu in granted().devices] if on_gpu else []
    return f"{where} has {' and '.join(['every package', *models])}"


def _launch_faults(given: argparse.Namespace) -> Iterator[str]:
    """Yield each fault, since finding the next one would take another wait in the queue."""
    if given.launcher:
        try:
            find_program(given.launcher)
        except MkscaleError as error:
            yield str(error)
    if given.interface:
        from mkscale.study.measure.network import reachable_address

        try:
            reachable_address(given.interface)
        except MkscaleError as error:
            yield str(error)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", help="the site, _, and then an engine or gpu")
    parser.add_argument("passed", type=Path, help="the file to write if all is well")
    parser.add_argument("--launcher", help="a program that must be there")
    parser.add_argument("--interface", help="a network interface that must be there")
    parser.add_argument("--engine", type=json.loads, help="its name and what to try, as JSON")
    arguments = parser.parse_args()
    try:
        print(_check(arguments))
    except MkscaleError as error:
        subject = f"engines.{arguments.engine['name']}: " if arguments.engine else ""
        sys.exit(f"Error: {subject}{error}")
    arguments.passed.touch()
