"""Why a job failed on a cluster, written to the end of its log, where users and the tables look."""

import re
import shutil
from pathlib import Path

from mkscale.logs import last_error, tail
from mkscale.schedulers.failures import limit_passed
from mkscale.schedulers.slurm import PREEMPTED_FOR_GOOD

_SLURM_ENDINGS = {
    "CANCELLED": "was cancelled",
    "NODE_FAIL": "lost a node",
    "BOOT_FAIL": "lost a node",
    "DEADLINE": "missed its deadline",
    PREEMPTED_FOR_GOOD: "was preempted, and not requeued. Run again, or add --retries",
}


def note_cause(message: str, log: Path, outputs: list[Path]) -> None:
    """`message` is the executor's, and `outputs` hold what the scheduler wrote."""
    cause = cause_of(message.partition("For further error")[0].strip(), log, outputs)
    if cause and cause != last_error(log):
        log.parent.mkdir(parents=True, exist_ok=True)
        with log.open("a", encoding="utf-8") as file:
            print(f"Error: {cause}", file=file)


def cause_of(message: str, log: Path, outputs: list[Path]) -> str | None:
    """The scheduler's if it ended the job, or else the job's own."""
    slurm = re.match(r"SLURM-job '(\S+)' failed.*? status is: '(\w+)'", message)
    title = f"Slurm job {slurm[1]}" if slurm else "The job"
    is_ours = re.match(r"(PBS|Grid Engine|The) job ", message)
    if is_ours and "failed with exit status" not in message:
        return message
    if limit := limit_passed(" ".join([message, *map(tail, outputs)])):
        return f"{title} {limit}."
    if slurm and slurm[2] in _SLURM_ENDINGS:
        return f"{title} {_SLURM_ENDINGS[slurm[2]]}."
    # Snakemake drops the message of a group.
    if not message and any("DUE TO PREEMPTION" in tail(output) for output in outputs):
        return f"{title} {_SLURM_ENDINGS[PREEMPTED_FOR_GOOD]}."
    if refusal := re.match(
        r"SLURM sbatch failed. The error message was '(.*?)'\.\n", message, re.S
    ):
        return f"The job was refused: {' '.join(refusal[1].split())}."
    if own := next(filter(None, map(last_error, [log, *outputs])), None):
        return own
    if not (message or outputs):
        return None
    said = " ".join(message.split()) if message and not slurm else f"{title} failed."
    lines = (tail(log) or "".join(map(tail, outputs))).splitlines()
    return f"{said} Its last line: {lines[-1].strip()[:300]}" if lines else said


def full_disk(folder: Path) -> str | None:
    """A job cannot say so itself, since its log is on the same disk."""
    if folder.exists() and shutil.disk_usage(folder).free < 2**20:
        return f"{folder}: No space left on device. Free some, or change results_dir."
    return None
