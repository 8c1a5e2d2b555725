"""Starts an agent on every node of a job, through the site's launcher."""

import json
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from mkscale.errors import MkscaleError
from mkscale.files import naming
from mkscale.study.layout import CACHE

# The launcher or the node has its own value for these.
_NODE_VARIABLES = re.compile(
    r"(SLURM|SRUN|PBS|SGE|OMPI|PMI|BASH).*"
    r"|HOST|HOSTNAME|TMP|TMPDIR|XDG_RUNTIME_DIR|KRB5CCNAME|SHELLOPTS|UID|EUID|PPID"
)
# A scheduler that hands out GPUs sets these for each node. Where it does not, a site's setup does.
_GPU_VARIABLES = re.compile(r".*_VISIBLE_DEVICES|GPU_DEVICE_ORDINAL")
_SECONDS_TO_LEAVE = 20


@contextmanager
def private_folder() -> Iterator[Path]:
    """On the file system that the nodes share. A command line would show a key to everyone."""
    CACHE.mkdir(parents=True, exist_ok=True)
    folder = Path(tempfile.mkdtemp(prefix="private-", dir=CACHE)).absolute()
    try:
        if folder.stat().st_mode & 0o077:
            raise MkscaleError(
                f"Other users can open {folder}, so it cannot hold a cluster's key. "
                "Run the study on a file system that keeps permissions."
            )
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)


@contextmanager
def launched_agents(
    launcher: Sequence[str], invitation: Mapping[str, Any], folder: Path
) -> Iterator[subprocess.Popen[bytes]]:
    """Close the agents' connections before leaving, which is their signal to end."""
    invitation_file, script = folder / "invitation.json", folder / "agent.sh"
    for path, text in ((invitation_file, json.dumps(invitation)), (script, _script(folder))):
        path.touch(0o600)
        with naming(path):
            path.write_bytes(os.fsencode(text))
    command = [find_program(launcher[0]), *launcher[1:], "/bin/sh", str(script)]
    print(f"Starting the nodes: {shlex.join(command)}", flush=True)
    process = subprocess.Popen(command, stdin=subprocess.DEVNULL, process_group=0)
    try:
        yield process
    finally:
        # A launcher passes SIGTERM on to the nodes, which it could not do with SIGKILL.
        for number in (signal.SIGTERM, signal.SIGKILL):
            with suppress(subprocess.TimeoutExpired):
                process.wait(_SECONDS_TO_LEAVE)
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, number)
        process.wait()


def find_program(name: str, setting: str = "launcher in site.yaml") -> str:
    """PBS and Grid Engine reset a job's PATH, but keep the one that it was submitted with."""
    paths = [os.environ.get(variable, "") for variable in ("PATH", "PBS_O_PATH", "SGE_O_PATH")]
    if found := shutil.which(name, path=os.pathsep.join(filter(None, paths))):
        return found
    raise MkscaleError(
        f"{name} is not on the job's PATH. Load it under setup in site.yaml, or change {setting}."
    )


def _script(folder: Path) -> str:
    """pbsdsh and mpirun start a process with neither the job's environment nor its folder."""
    lines = [
        _export(name, value)
        for name, value in os.environ.items()
        if name.isascii() and name.isidentifier() and not _NODE_VARIABLES.fullmatch(name)
    ]
    agent = [sys.executable, "-m", "mkscale.measure.nodes.agent", str(folder / "invitation.json")]
    lines.append(f"cd {shlex.quote(str(Path.cwd()))} && exec {shlex.join(agent)}\n")
    return "\n".join(lines)


def _export(name: str, value: str) -> str:
    line = f"export {name}={shlex.quote(value)}"
    return f'[ "${{{name}+set}}" ] || {line}' if _GPU_VARIABLES.fullmatch(name) else line
