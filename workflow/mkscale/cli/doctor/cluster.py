"""The doctor's checks of a profile: its site, its scheduler, the shared files and one real job."""

import shlex
import shutil
import sys
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import psutil

from mkscale.cli.doctor.findings import Finding, Level
from mkscale.config.site import read_site
from mkscale.errors import InputError
from mkscale.schedulers.base import Scheduler, TryLater
from mkscale.schedulers.check import node_check
from mkscale.schedulers.dispatcher import Dispatcher, Outcome
from mkscale.schedulers.submission import Submission, scheduler_for
from mkscale.snakemake_api.assets import PACKAGE, profile_folder
from mkscale.snakemake_api.interpreter import python_prefix
from mkscale.study.layout import CACHE
from mkscale.study.logs import tail
from mkscale.study.machine import Machine

_TELLTALE_COMMANDS = {"slurm": "sbatch", "pbs": "pbsnodes", "sge": "qconf"}
_LOCAL_FILE_SYSTEMS = {"btrfs", "ext3", "ext4", "f2fs", "overlay", "ramfs", "tmpfs", "xfs", "zfs"}
_FILE_DELAY_SECONDS = 60  # as latency-wait in the profiles


def hint() -> Iterator[Finding]:
    for name, command in _TELLTALE_COMMANDS.items():
        if shutil.which(command):
            text = f"{command} is here. To check that cluster, add --profile profiles/{name}."
            yield Finding(Level.NOTE, "scheduler", text)


def findings(profile: str, patience: float | None) -> Iterator[Finding]:
    """With `patience`, in seconds, a job is sent too."""
    path = profile_folder(profile) / "site.yaml"
    try:
        scheduler = scheduler_for(read_site(path))
    except InputError as error:
        yield from (Finding(Level.FIX, "site", line) for line in str(error).splitlines())
        return
    answers = list(_server(scheduler, path))
    yield from answers
    if (python := scheduler.site.python) and "/" in python and not Path(python).exists():
        yield Finding(Level.NOTE, "site", f"python is {python}, which does not exist here.")
    if patience is None:
        yield from _sharing(scheduler.site.python or sys.executable)
    elif any(answer.level is Level.FIX for answer in answers):
        yield Finding(Level.NOTE, "job", "None was sent. Fix the above first.")
    else:
        yield _real_job(scheduler, patience, gpu=False)
        if scheduler.site.gpu_queue:
            yield _real_job(scheduler, patience, gpu=True)._replace(topic="GPU job")


def _server(scheduler: Scheduler, path: Path) -> Iterator[Finding]:
    if missing := scheduler.missing_commands():
        yield Finding(Level.FIX, "scheduler", missing)
        return
    try:
        version, faults = scheduler.version(), list(scheduler.site_faults())
    except TryLater as error:
        text = f"{scheduler.title} does not answer: {error}. Try later, or ask its administrator."
        yield Finding(Level.FIX, "scheduler", text)
        return
    yield Finding(Level.OK, "scheduler", f"{scheduler.title} answers ({version}).")
    yield from (Finding(Level.FIX, "site", f"{path}: {fault}") for fault in faults)
    if not faults:
        yield Finding(Level.OK, "site", f"{path} is valid, and any queues that it names exist.")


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
        yield Finding(Level.NOTE, "sharing", f"{text} --submit tests that with a job.")
    else:
        yield Finding(Level.OK, "sharing", "Nothing that jobs need is on a local disk.")


def _real_job(scheduler: Scheduler, patience: float, *, gpu: bool) -> Finding:
    site = scheduler.site
    python, folder = site.python, CACHE / "jobs" / "doctor"
    absent = Machine.here(other_python=bool(python)).missing_engines
    engine = "spectral" if gpu or python or "pymks" in absent else "pymks"
    job = node_check(scheduler, engine, python_prefix(python=python), folder, gpu=gpu)
    if site.launcher or site.interface:
        settings = shlex.join([site.launcher[0] if site.launcher else "", site.interface or ""])
        more = f'"$PYTHON" -m mkscale.cli.doctor.node {settings} >> {job.log} 2>&1'
        job = replace(job, work=f"{job.work}\n{more}")
    dispatcher = Dispatcher(scheduler, folder, _progress)
    outcome = _outcome_of(job, dispatcher, patience)
    if outcome is None:
        text = f"It had not ended after {patience:g} s, and was cancelled. Raise --wait."
        return Finding(Level.FIX, "job", text)
    unseen = f"Check that the nodes can read and write {Path.cwd()}."
    if outcome.error:
        ran = job.output_file.exists() or "was refused" in outcome.error
        return Finding(Level.FIX, "job", outcome.error + f" {unseen}" * (not ran))
    deadline = time.monotonic() + _FILE_DELAY_SECONDS
    while not (said := tail(job.log)) and time.monotonic() < deadline:
        time.sleep(1)
    if not said:
        return Finding(Level.FIX, "job", f"It ran, but its log never showed here. {unseen}")
    return Finding(Level.OK, "job", f"{said.splitlines()[-1]}, and shares this folder.")


def _outcome_of(job: Submission, dispatcher: Dispatcher, patience: float) -> Outcome | None:
    dispatcher.add(job)
    deadline, shown = time.monotonic() + patience, ""
    try:
        while time.monotonic() < deadline:
            for outcome in dispatcher.step():
                return outcome
            if dispatcher.summary() != shown:
                _progress(shown := dispatcher.summary())
            time.sleep(0.5)
        return None
    finally:
        dispatcher.cancel()


def _progress(text: str) -> None:
    print(f"{'':<16}{text}", file=sys.stderr, flush=True)
