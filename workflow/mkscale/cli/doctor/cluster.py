"""The doctor's checks of a profile: its site, its scheduler, the shared files and one real job."""

import json
import shutil
import signal
import subprocess
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import psutil

from mkscale.cli.doctor.findings import Finding, Level
from mkscale.config.site import Site, read_site
from mkscale.errors import InputError
from mkscale.files import replacing
from mkscale.logs import last_error, tail
from mkscale.schedulers.commands import Server, TryLater
from mkscale.schedulers.slurm import Slurm
from mkscale.schedulers.submission import SCHEDULERS
from mkscale.snakemake_api.assets import profile_folder
from mkscale.study.code import PACKAGE
from mkscale.study.layout import CACHE
from mkscale.study.machine import Machine

_TELLTALE_COMMANDS = {"slurm": "sbatch", "pbs": "pbsnodes", "sge": "qconf"}
_LOCAL_FILE_SYSTEMS = {"btrfs", "ext3", "ext4", "f2fs", "overlay", "ramfs", "tmpfs", "xfs", "zfs"}
_RESULTS = CACHE / "doctor"


def hint() -> Iterator[Finding]:
    for name, command in _TELLTALE_COMMANDS.items():
        if shutil.which(command):
            text = f"{command} is here. To check that cluster, add --profile profiles/{name}."
            yield Finding(Level.NOTE, "scheduler", text)


def findings(profile: str, patience: float | None) -> Iterator[Finding]:
    """With `patience`, in seconds, a job is sent too."""
    path = profile_folder(profile) / "site.yaml"
    try:
        site = read_site(path)
    except InputError as error:
        yield from (Finding(Level.FIX, "site", line) for line in str(error).splitlines())
        return
    answers = list(_server({"slurm": Slurm, **SCHEDULERS}[site.scheduler](site), path))
    yield from answers
    if (python := site.python) and "/" in python and not Path(python).exists():
        yield Finding(Level.NOTE, "site", f"python is {python}, which does not exist here.")
    if patience is None:
        yield from _sharing(site.python or sys.executable)
    elif any(answer.level is Level.FIX for answer in answers):
        yield Finding(Level.NOTE, "job", "None was sent. Fix the above first.")
    else:
        yield _real_job(site, path, patience, gpu=False)
        if site.gpu_queue:
            yield _real_job(site, path, patience, gpu=True)._replace(topic="GPU job")


def _server(scheduler: Server, path: Path) -> Iterator[Finding]:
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


def _real_job(site: Site, path: Path, patience: float, *, gpu: bool) -> Finding:
    """The study's own check of the nodes, sent as any of its jobs would be."""
    has_pymks = not site.python and "pymks" not in Machine.here().missing_engines
    # The check belongs to a study, so it gets the smallest one, apart from the user's.
    sweep = {"dataset": "none", "stage": "pca", "samples": 4, "chunks": 2, "workers": 2, "nodes": 2}
    sweep |= {"device": "gpu"} if gpu else {"engine": "pymks" if has_pymks else "spectral"}
    study = {"datasets": {"none": {"synthesize": {"samples": 10}}}, "sweeps": [sweep]}
    shutil.rmtree(_RESULTS, ignore_errors=True)
    sending = ["--executor=mkscale", f"--mkscale-site={path}", "--jobs=1"]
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
            return Finding(Level.FIX, "job", text)
    log = next(_RESULTS.glob("logs/check/*.log"), _RESULTS / "none")
    if run.returncode or not (said := tail(log)):
        unseen = f"It failed as said above. Check that the nodes can read and write {Path.cwd()}."
        return Finding(Level.FIX, "job", last_error(log) or unseen)
    return Finding(Level.OK, "job", f"{said.splitlines()[-1]}, and shares this folder.")
