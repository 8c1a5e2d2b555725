"""Timing an engine's `command`: its repeats, the memory of its processes, and its end."""

import os
import re
import shlex
import subprocess
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil

from mkscale.errors import MkscaleError
from mkscale.files import tail
from mkscale.study.cells import Cell
from mkscale.study.layout import Spec
from mkscale.study.machine import THREAD_VARIABLES, find_program
from mkscale.study.measure.supervisor import Measurement
from mkscale.study.measure.watch import (
    TICK_SECONDS,
    PeakMemory,
    adopt_orphans,
    cpu_seconds,
    foreign_load,
)
from mkscale.study.records import NOT_SCORED, needs_more_repeats

_LAST_LINES, _LINES_IN_REASON = 30, 3
_SECONDS_TO_LEAVE = 10
_LEAST_WATCHED = 10 * TICK_SECONDS  # Fewer samples would miss much of the memory.
_RSS_UNIT = 1 if sys.platform == "darwin" else 1024
_NOTICE = re.compile(r"^-{70,}$.*?^-{70,}$", re.MULTILINE | re.DOTALL)  # of Open MPI


def time_command(cell: Cell, spec: Spec, output: Path) -> Measurement:
    """Run the command again and again. `output` gets what the last run printed."""
    words = [find_program(spec["words"][0], "the command"), *spec["words"][1:]]
    environment, start, repeats = _environment(cell), time.monotonic(), list[dict[str, Any]]()
    deadline = start + (spec["timeout"] or float("inf"))
    print(f"Running: {shlex.join(words)}", flush=True)
    adopt_orphans()
    while needs_more_repeats([one["seconds"] for one in repeats], time.monotonic() - start, spec):
        if not (repeat := _run(words, environment, output, deadline, cell.nodes)):
            return Measurement.timed_out(spec["timeout"])
        repeats.append(NOT_SCORED | repeat)
        print(f"Repeat {len(repeats)}: {repeat['seconds']:.3f} s", flush=True)
    return Measurement("ok", result={"repeats": repeats})


def _run(
    words: list[str], environment: dict[str, str], output: Path, deadline: float, nodes: int
) -> dict[str, Any] | None:
    """Return one run as the record holds it, or None if it passed the deadline."""
    memory, own = PeakMemory(os.getpid()), psutil.Process()
    cpu, peak, is_all_here = cpu_seconds([own]), 0, nodes == 1
    ended: list[Any] = []

    def wait() -> None:  # in a thread, so that the time does not depend on the sampling
        with suppress(ChildProcessError):  # After a timeout, `_end` may be the first to wait.
            ended.extend([*os.wait4(process.pid, 0)[1:], time.perf_counter()])

    try:
        with output.open("wb") as file:
            start = time.perf_counter()
            process = subprocess.Popen(
                words, stdin=subprocess.DEVNULL, stdout=file, stderr=file, env=environment
            )
        (waiting := threading.Thread(target=wait, daemon=True)).start()
        while waiting.is_alive():
            if time.monotonic() > deadline:
                return None
            memory.sample()
            peak = max(peak, memory.held_by_descendants())
            # The tasks of srun are children of Slurm's own daemon.
            is_all_here &= not any(map(_is_srun, memory.tree.processes.values()))
            waiting.join(TICK_SECONDS)
    finally:
        _end(own.children(recursive=True))
    status, usage, end = ended
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        raise _failure(process.returncode, output)
    # The kernel knows the largest process's peak even after the last sample. It counts from the
    # size of this process, which that one began as a copy of.
    if (largest := usage.ru_maxrss * _RSS_UNIT) > 2 * own.memory_info().rss:
        peak = max(peak, largest)
    return {
        "seconds": end - start,
        "peak_memory_bytes": peak if is_all_here and end - start > _LEAST_WATCHED else None,
        "foreign_load": foreign_load([cpu_seconds([own]).since(cpu)]) if is_all_here else None,
    }


def _is_srun(process: psutil.Process) -> bool:
    try:
        return bool(process.name() == "srun")
    except psutil.Error:
        return False


def _end(processes: list[psutil.Process]) -> None:
    # A launcher passes SIGTERM on to the other nodes, which it could not do with SIGKILL.
    for end in (psutil.Process.terminate, psutil.Process.kill):
        for process in processes:
            with suppress(psutil.Error):
                end(process)
        processes = psutil.wait_procs(processes, _SECONDS_TO_LEAVE)[1]


def _failure(status: int, output: Path) -> MkscaleError:
    """Print the end of the output, and return the error that says how the command ended."""
    text = tail(output)
    print(*(f"> {line}" for line in text.splitlines()[-_LAST_LINES:]), sep="\n", flush=True)
    # The program's own words say more than the launcher's notice, which starts with its cause.
    own = _NOTICE.sub("", text).strip()
    lines = [line.strip() for line in (own or text).splitlines() if line.strip(" -=\t")]
    lines = lines[-_LINES_IN_REASON:] if own else lines[:_LINES_IN_REASON]
    ending = f"ended with status {status}" if status > 0 else f"was killed by signal {-status}"
    last = " / ".join(line[:200] for line in lines)
    said = f"Its last lines: “{last}”." if lines else "It printed nothing."
    return MkscaleError(f"The command {ending}. {said}")


def _environment(cell: Cell) -> dict[str, str]:
    """Return the job's variables, with the cell's threads and less what only mkscale needs."""
    environment = os.environ | dict.fromkeys(THREAD_VARIABLES, str(cell.threads))
    if environment.pop("PYTHONSAFEPATH", None):  # The job's command line has put ours first.
        environment["PYTHONPATH"] = environment.get("PYTHONPATH", "").partition(os.pathsep)[2]
    job = environment.get("SLURM_JOB_ID")
    if job and "SLURM_JOB_NODELIST" not in environment:
        # Snakemake's plugin removes the variables by which a launcher finds the job's nodes.
        asked = [find_program("squeue"), "--noheader", f"--jobs={job}", "--format=%N"]
        names = subprocess.check_output(asked, text=True).strip()
        environment |= {"SLURM_JOB_NODELIST": names, "SLURM_NODELIST": names}
        environment |= dict.fromkeys(["SLURM_JOB_NUM_NODES", "SLURM_NNODES"], str(cell.nodes))
        environment["SLURM_NTASKS"] = str(cell.workers)
        environment["SLURM_TASKS_PER_NODE"] = ",".join(map(str, cell.workers_by_node))
        environment["SRUN_CPUS_PER_TASK"] = str(cell.threads)
    return environment
