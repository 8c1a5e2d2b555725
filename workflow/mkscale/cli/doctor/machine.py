"""What the doctor can see without a scheduler."""

import platform
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path

import psutil
from packaging.requirements import Requirement

from mkscale.cli.doctor.findings import Finding, Level
from mkscale.compute.gpus import granted
from mkscale.jobs.check_node import import_faults, kernel_fault, packages_of
from mkscale.study.machine import OPTIONAL_PACKAGES, Machine

_OTHER_PACKAGES = ["h5py", "imagecodecs", "matplotlib", "openpyxl", "snakemake", "tifffile"]
_PLUGINS = ["snakemake_executor_plugin_mkscale", "snakemake_executor_plugin_slurm"]
_PLUGINS += ["snakemake_logger_plugin_mkscale"]


def packages() -> Iterator[Finding]:
    python = f"Python {platform.python_version()} ({sys.executable})"
    faults = [*import_faults([*packages_of("spectral"), *_OTHER_PACKAGES]), *_outdated()]
    faults += [plugin for plugin in _PLUGINS if not find_spec(plugin)]
    if faults:
        yield Finding(Level.FIX, "packages", f"{python} lacks {', '.join(faults)}. Reinstall.")
    else:
        yield Finding(Level.OK, "packages", f"{python} has all that is needed.")
    missing = Machine.here().missing_engines
    for engine, needed in OPTIONAL_PACKAGES.items():
        extra = f"the extra '{engine}', on Python 3.11"
        if engine in missing:
            yield Finding(Level.NOTE, engine, f"Its cells will be skipped. They need {extra}.")
        elif faults := list(import_faults(needed)):
            yield Finding(Level.FIX, engine, f"Cannot import {faults[0]}. Reinstall {extra}.")
        else:
            yield Finding(Level.OK, engine, "The engine is installed.")


def _outdated() -> Iterator[str]:
    with suppress(metadata.PackageNotFoundError):  # a clone on PYTHONPATH declares nothing
        for wanted in map(Requirement, metadata.requires("mkscale") or []):
            if wanted.marker is None:
                try:
                    found = metadata.version(wanted.name)
                except metadata.PackageNotFoundError:
                    found = None
                if not (found and wanted.specifier.contains(found, prereleases=True)):
                    yield f"{wanted} (it has {found or 'none'})"


def working_folder() -> Finding:
    here = Path.cwd()
    try:
        with tempfile.TemporaryDirectory(prefix=".mkscale-", dir=here) as trial:
            Path(trial, "link").symlink_to(here)
            private = not Path(trial).stat().st_mode & 0o077
    except OSError as error:
        problem = f"Cannot make a folder and a link in {here}: {error.strerror}."
        return Finding(Level.FIX, "folder", f"{problem} Run from another folder.")
    if not private:
        problem = f"{here} keeps no permissions, so cells of several nodes cannot run from it."
        return Finding(Level.NOTE, "folder", problem)
    free = shutil.disk_usage(here).free / 1e9
    return Finding(Level.OK, "folder", f"{here} can be written, and has {free:,.0f} GB free.")


def hardware() -> Finding:
    cores, memory = Machine.here().cores, psutil.virtual_memory().total / 1e9
    return Finding(Level.OK, "machine", f"A local run has {cores} cores and {memory:.0f} GB.")


def gpus() -> Iterator[Finding]:
    found = granted()
    if found.problem:
        yield Finding(Level.NOTE, "GPU", f"Local GPU cells will be skipped: {found.problem}.")
    for gpu in found.devices:
        size, mps = f"{gpu['memory_bytes'] / 1e9:.0f} GB", "on" if found.mps else "off"
        state = f"driver {gpu['driver']}, compute mode {gpu['compute_mode']}, MPS {mps}"
        yield Finding(Level.OK, "GPU", f"{gpu['id']}: {gpu['model']}, {size}, {state}.")
    if found.devices and (fault := kernel_fault()):
        yield Finding(Level.FIX, "GPU", fault)
