"""Lines for the head of a job script."""

import math

from mkscale.config.units import clock_time

# One run in twenty passes its interval's upper end, and a job that passes its request is lost.
MARGIN = 1.25
START_MINUTES = 5


def request_lines(
    seconds: float,
    memory_bytes: int | None,
    most_bytes: int | None,
    cores: int,
    nodes: int,
    gpus: int,
) -> tuple[list[str], list[str]]:
    """For Slurm and for PBS. The bytes are of all nodes; `cores` and `gpus` are for each."""
    megabytes = 256 * math.ceil(MARGIN * (memory_bytes or 0) / nodes / 2**28)
    if most_bytes:
        megabytes = min(megabytes, most_bytes // nodes // 2**20)
    time = clock_time(START_MINUTES + math.ceil(MARGIN * seconds / 60))
    slurm = [f"--nodes={nodes}", "--ntasks-per-node=1", f"--cpus-per-task={cores}"]
    chunk = f"select={nodes}:ncpus={cores}"
    if memory_bytes:
        slurm.append(f"--mem={megabytes}M")
        chunk += f":mem={megabytes}mb"
    if gpus:
        slurm.append(f"--gres=gpu:{gpus}")
        chunk += f":ngpus={gpus}"
    slurm.append(f"--time={time}")
    pbs = [chunk, *(["place=scatter"] if nodes > 1 else []), f"walltime={time}"]
    return [f"#SBATCH {flag}" for flag in slurm], [f"#PBS -l {request}" for request in pbs]
