"""From an executor's message and the scheduler's output to the reason in a job's log."""

from pathlib import Path

import pytest

from mkscale.files import last_error
from mkscale.study.snakemake_api.execution import log_failure_reason

OWN = "Error: the store is damaged.\n"


def slurm(status):
    return f"SLURM-job '7' failed, SLURM status is: '{status}'. Reason: Unknown.For further error"


@pytest.mark.parametrize(
    ("message", "log", "output", "cause"),
    [
        (slurm("TIMEOUT"), OWN, "", "Slurm job 7 ran past its walltime"),
        (slurm("OUT_OF_MEMORY"), "", "", "Slurm job 7 used more memory"),
        (slurm("FAILED"), OWN, "Detected 1 oom-kill event(s)", "Slurm job 7 used more memory"),
        (slurm("NODE_FAIL"), "", "", "Slurm job 7 lost a node"),
        (slurm("CANCELLED"), OWN, "", "Slurm job 7 was cancelled"),
        (slurm("FAILED"), OWN, "", "the store is damaged."),
        (slurm("FAILED"), "", "Error: setup in site.yaml failed", "setup in site.yaml failed"),
        (slurm("FAILED"), "Segfault\n", "", "Slurm job 7 failed. Its last line: Segfault"),
        (slurm("ERROR"), "", "", "Slurm job 7 was preempted"),
        ("", "", "JOB 7 CANCELLED DUE TO TIME LIMIT", "The job ran past its walltime"),
        (
            "SLURM sbatch failed. The error message was 'AssocMaxSubmitJobLimit'.\n    sbatch call",
            "",
            "",
            "The job was refused: AssocMaxSubmitJobLimit.",
        ),
        ("PBS job 7 was deleted by ann. ", OWN, "", "PBS job 7 was deleted by ann."),
        ("PBS job 7 failed with exit status 1. ", OWN, "", "the store is damaged."),
    ],
)
def test_the_scheduler_speaks_if_it_ended_the_job(folder, message, log, output, cause):
    Path("log").write_text(log)
    Path("output").write_text(output)
    for _ in range(2):  # Snakemake repeats its errors at the end
        log_failure_reason(message, Path("log"), [Path("output")])
    assert last_error(Path("log")).startswith(cause)
    assert Path("log").read_text().count(cause) == 1
