"""Snakemake's command, forked from a process that has imported Snakemake already.

Importing it takes half of a dry run's time, and the tests make over a hundred runs.
"""

import atexit
import gc
import multiprocessing
import os
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
from functools import cache
from pathlib import Path

import forked_jobs

_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(
    ["snakemake.cli", "snakemake_executor_plugin_slurm", "pydantic.main", "filelock", "pytest"]
)


@cache
def _forking_python():
    """The path of a script that stands in for Python. Its server ends with this process."""
    folder = Path(tempfile.mkdtemp(prefix="mkscale-"))
    words = {"python": sys.executable, "file": forked_jobs.__file__, "address": f"{folder}/socket"}
    command = [sys.executable, "-I", words["file"], "serve", words["address"]]
    server = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    server.stdout.readline()
    atexit.register(shutil.rmtree, folder)
    atexit.register(server.communicate)
    quoted = {name: shlex.quote(word) for name, word in words.items()}
    (script := folder / "python").write_text(forked_jobs.SCRIPT.format(**quoted))
    script.chmod(0o755)
    return str(script)


def start_snakemake(arguments, folder, environment, output):
    """As a terminal would start it: in a session of its own, where Ctrl-C interrupts."""
    ours, theirs = _CONTEXT.Pipe()
    given = (arguments, folder, environment, output, _forking_python(), theirs)
    run = _CONTEXT.Process(target=_run, args=given)
    run.start()
    ours.recv()
    return run


class WholeSnakemake(subprocess.Popen):
    """The same in a new interpreter. A fork leaves its server running."""

    def __init__(self, arguments, folder, environment, output):
        with output.open("w") as file:
            super().__init__(
                [sys.executable, "-m", "snakemake", *arguments],
                cwd=folder,
                env=environment,
                stdout=file,
                stderr=file,
                start_new_session=True,
                preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
            )

    join = subprocess.Popen.wait
    exitcode = property(subprocess.Popen.poll)

    def is_alive(self):
        return self.poll() is None


def _run(arguments, folder, environment, output, python, started):
    from snakemake.cli import main

    import snakemake_executor_plugin_mkscale

    gc.freeze()
    atexit._clear()
    os.setsid()
    signal.signal(signal.SIGINT, signal.default_int_handler)
    os.chdir(folder)
    # The server has imported our plugins too, in the folder where pytest started.
    snakemake_executor_plugin_mkscale.STARTED_IN = Path.cwd()
    os.environ.clear()
    os.environ.update(environment)
    with Path(output).open("w") as file:
        for stream in (1, 2):
            os.dup2(file.fileno(), stream)
    sys.argv = ["snakemake", *arguments]
    sys.orig_argv = [sys.executable, "-m", *sys.argv]
    sys.executable = python
    started.send(True)
    try:
        main()
    finally:
        atexit._run_exitfuncs()  # which a fork would skip
