"""`mkscale doctor`: checks of the packages, the folder, the GPUs and a cluster."""

import json
import platform
import shutil
import signal
import subprocess
import sys
import tempfile
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

import psutil
from packaging.requirements import Requirement

from mkscale.compute.machine import granted
from mkscale.errors import InputError
from mkscale.files import last_error, replacing, tail
from mkscale.snakemake_api import profile_folder
from mkscale.study.jobs.check_node import import_faults, kernel_fault, packages_of
from mkscale.study.layout import CACHE
from mkscale.study.machine import OPTIONAL_PACKAGES, Machine
from mkscale.study.provenance import PACKAGE
from mkscale.study.schedulers.base import Server, TryLater
from mkscale.study.schedulers.slurm import Slurm
from mkscale.study.schedulers.submission import SCHEDULERS
from mkscale.study.site import Site, read_site
from mkscale.units import duration_in_seconds

DESCRIPTION = """\
Check that a study can run from the current folder, and say what to fix.
The exit status is 1 if something must be fixed."""

OK, NOTE, FIX = "ok", "note", "FIX"

_OTHER_PACKAGES = [
    "edt",
    "h5py",
    "imagecodecs",
    "matplotlib",
    "openpyxl",
    "skimage",
    "snakemake",
    "tifffile",
]
_PLUGINS = ["executor_plugin_mkscale", "executor_plugin_slurm", "logger_plugin_mkscale"]
_TELLTALE_COMMANDS = {"slurm": "sbatch", "pbs": "pbsnodes", "sge": "qconf"}
_LOCAL_FILE_SYSTEMS = {"btrfs", "ext3", "ext4", "f2fs", "overlay", "ramfs", "tmpfs", "xfs", "zfs"}
_RESULTS = CACHE / "doctor"


class Finding(NamedTuple):
    """One line of the report."""

    level: str
    topic: str
    text: str


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--profile", help="also check this cluster, such as profiles/slurm")
    parser.add_argument(
        "--submit", action="store_true", help="also run one tiny job, which checks a compute node"
    )
    parser.add_argument(
        "--wait", default="15m", metavar="TIME", help="then cancel that job (default: %(default)s)"
    )


def doctor(given: Namespace) -> int:
    profile, submit, wait = given.profile, given.submit, given.wait
    if submit and not profile:
        raise InputError("--submit needs a cluster. Add --profile, such as profiles/slurm.")
    try:
        patience = duration_in_seconds(wait)
    except ValueError as error:
        raise InputError(f"--wait {error}.") from None
    faults = 0
    for finding in _findings(profile, patience if submit else None):
        faults += finding.level == FIX
        print(f"{finding.level:<5}{finding.topic:<11}{finding.text}", flush=True)
    print(f"\n{faults} to fix." if faults else "\nNothing to fix.")
    return int(faults > 0)


def _findings(profile: str | None, patience: float | None) -> Iterator[Finding]:
    yield from _packages()
    yield _working_folder()
    yield from _cluster(profile, patience) if profile else _this_machine()


def _packages() -> Iterator[Finding]:
    python = f"Python {platform.python_version()} ({sys.executable})"
    faults = [*import_faults([*packages_of("spectral"), *_OTHER_PACKAGES]), *_outdated()]
    faults += [f"snakemake_{name}" for name in _PLUGINS if not find_spec(f"snakemake_{name}")]
    if faults:
        yield Finding(FIX, "packages", f"{python} lacks {', '.join(faults)}. Reinstall.")
    else:
        yield Finding(OK, "packages", f"{python} has all that is needed.")
    missing = Machine.here().missing_engines
    for engine, needed in OPTIONAL_PACKAGES.items():
        extra = f"the extra '{engine}', on Python 3.11"
        if engine in missing:
            yield Finding(NOTE, engine, f"Its cells will be skipped. They need {extra}.")
        elif faults := list(import_faults(needed)):
            yield Finding(FIX, engine, f"Cannot import {faults[0]}. Reinstall {extra}.")
        else:
            yield Finding(OK, engine, "The engine is installed.")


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


def _working_folder() -> Finding:
    here = Path.cwd()
    try:
        with tempfile.TemporaryDirectory(prefix=".mkscale-", dir=here) as trial:
            Path(trial, "link").symlink_to(here)
            private = not Path(trial).stat().st_mode & 0o077
    except OSError as error:
        problem = f"Cannot make a folder and a link in {here}: {error.strerror}."
        return Finding(FIX, "folder", f"{problem} Run from another folder.")
    if not private:
        problem = f"{here} keeps no permissions, so cells of several nodes cannot run from it."
        return Finding(NOTE, "folder", problem)
    free = shutil.disk_usage(here).free / 1e9
    return Finding(OK, "folder", f"{here} can be written, and has {free:,.0f} GB free.")


def _this_machine() -> Iterator[Finding]:
    cores, memory = Machine.here().cores, psutil.virtual_memory().total / 1e9
    yield Finding(OK, "machine", f"A local run has {cores} cores and {memory:.0f} GB.")
    found = granted()
    if found.problem:
        yield Finding(NOTE, "GPU", f"Local GPU cells will be skipped: {found.problem}.")
    for gpu in found.devices:
        size, mps = f"{gpu['memory_bytes'] / 1e9:.0f} GB", "on" if found.mps else "off"
        state = f"driver {gpu['driver']}, compute mode {gpu['compute_mode']}, MPS {mps}"
        yield Finding(OK, "GPU", f"{gpu['id']}: {gpu['model']}, {size}, {state}.")
    if found.devices and (fault := kernel_fault()):
        yield Finding(FIX, "GPU", fault)
    for name, command in _TELLTALE_COMMANDS.items():
        if shutil.which(command):
            text = f"{command} is here. To check that cluster, add --profile profiles/{name}."
            yield Finding(NOTE, "scheduler", text)


def _cluster(profile: str, patience: float | None) -> Iterator[Finding]:
    """Check a profile's site and scheduler. With `patience`, in seconds, send a job too."""
    path = profile_folder(profile) / "site.yaml"
    try:
        site = read_site(path)
    except InputError as error:
        yield from (Finding(FIX, "site", line) for line in str(error).splitlines())
        return
    answers = list(_server({"slurm": Slurm, **SCHEDULERS}[site.scheduler](site), path))
    yield from answers
    if (python := site.python) and "/" in python and not Path(python).exists():
        yield Finding(NOTE, "site", f"python is {python}, which does not exist here.")
    if patience is None:
        yield from _sharing(site.python or sys.executable)
    elif any(answer.level == FIX for answer in answers):
        yield Finding(NOTE, "job", "None was sent. Fix the above first.")
    else:
        yield _real_job(site, path, patience, gpu=False)
        if site.gpu_queue:
            yield _real_job(site, path, patience, gpu=True)._replace(topic="GPU job")


def _server(scheduler: Server, path: Path) -> Iterator[Finding]:
    if missing := scheduler.missing_commands():
        yield Finding(FIX, "scheduler", missing)
        return
    try:
        version, faults = scheduler.version(), list(scheduler.site_faults())
    except TryLater as error:
        text = f"{scheduler.title} does not answer: {error}. Try later, or ask its administrator."
        yield Finding(FIX, "scheduler", text)
        return
    yield Finding(OK, "scheduler", f"{scheduler.title} answers ({version}).")
    yield from (Finding(FIX, "site", f"{path}: {fault}") for fault in faults)
    if not faults:
        yield Finding(OK, "site", f"{path} is valid, and any queues that it names exist.")


def _sharing(python: str) -> Iterator[Finding]:
    needed = {"the working folder": Path.cwd(), "mkscale": PACKAGE, "Python": Path(python)}
    mounts = {Path(mount.mountpoint): mount.fstype for mount in psutil.disk_partitions(all=True)}
    doubtful = []
    for name, path in needed.items():
        kind = next((mounts[p] for p in (path, *path.parents) if p in mounts), None)
        if kind in _LOCAL_FILE_SYSTEMS:
            doubtful.append(f"{name} ({path}, on {kind})")
    if doubtful:
        text = f"The nodes may not see {', '.join(doubtful)}. Use shared storage."
        yield Finding(NOTE, "sharing", f"{text} --submit tests that with a job.")
    else:
        yield Finding(OK, "sharing", "Nothing that jobs need is on a local disk.")


def _real_job(site: Site, path: Path, patience: float, *, gpu: bool) -> Finding:
    """Send the study's own check of the nodes, as any of its jobs would be sent."""
    has_pymks = not site.python and "pymks" not in Machine.here().missing_engines
    # The check belongs to a study, so it gets the smallest one, apart from the user's.
    sweep = {"dataset": "none", "stage": "pca", "samples": 4, "chunks": 2, "workers": 2, "nodes": 2}
    sweep |= {"device": "gpu"} if gpu else {"engine": "pymks" if has_pymks else "spectral"}
    study = {"datasets": {"none": {"synthesize": {"samples": 10}}}, "sweeps": [sweep]}
    shutil.rmtree(_RESULTS, ignore_errors=True)
    executor = "slurm" if site.scheduler == "slurm" else "mkscale"
    sending = [f"--executor={executor}", f"--mkscale-site={path}", "--jobs=1"]
    sending.append("--slurm-pass-command-as-script")
    if path.with_name("config.yaml").exists():
        sending = [f"--profile={path.parent}"]
    with replacing(config := _RESULTS / "config.json") as draft:
        draft.write_text(json.dumps(study | {"results_dir": str(_RESULTS)}))
    command = [sys.executable, "-m", "mkscale", "run", "--until=check_node", *sending]
    # What a script starts with & ignores interrupts, and so would the run that must be cancelled.
    heed_interrupts = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    with subprocess.Popen([*command, f"--configfile={config}"], preexec_fn=heed_interrupts) as run:
        try:
            run.wait(patience)
        except subprocess.TimeoutExpired:
            run.send_signal(signal.SIGINT)
            text = f"It had not ended after {patience:g} s, and was cancelled. Raise --wait."
            return Finding(FIX, "job", text)
    log = next(_RESULTS.glob("logs/check/*.log"), _RESULTS / "none")
    if run.returncode or not (said := tail(log)):
        unseen = f"It failed as said above. Check that the nodes can read and write {Path.cwd()}."
        return Finding(FIX, "job", last_error(log) or unseen)
    return Finding(OK, "job", f"{said.splitlines()[-1]}, and shares this folder.")
