"""Time the solvers beside those of an earlier commit, FANS and TauFactor, and check the goals."""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import tifffile
from fans import MATERIAL as ELASTIC
from fans import against_fans
from goals import report
from taufactor_speed import against_taufactor

import mkscale
from mkscale.compute.machine import usable_cores
from mkscale.study.measure.pool import cell_environment

ROOT = Path(__file__).parents[2]
FIRST_RELEASE = "1d57df6"
# It runs in a process of its own, so that it can import any version. Samples go one at a time.
TIMER = """
import json, sys, time, numpy as np, mkscale
name, file, options, warm = json.loads(sys.argv[1])
solve, x = getattr(mkscale, name), np.load(file)
if warm:
    solve(x[:1], **options)
start = time.perf_counter()
values = np.concatenate([solve(sample[None], **options) for sample in x])
seconds = (time.perf_counter() - start) / len(x)
peak = next(line for line in open("/proc/self/status") if line.startswith("VmHWM")).split()[1]
print(json.dumps({"values": values.tolist(), "seconds": seconds, "gb": int(peak) * 1024e-9}))
"""


def run(source, name, file, options, *, warm=True, threads=1):
    environment = os.environ | {"PYTHONPATH": str(source), "OMP_NUM_THREADS": str(threads)}
    command = [sys.executable, "-c", TIMER, json.dumps([name, str(file), options, warm])]
    return json.loads(subprocess.check_output(command, env=environment))


def in_turn(*jobs, rounds=5):
    """The median seconds and the values of each job. Taking turns evens out the machine's drift."""
    results = [[run(*job) for job in jobs] for _ in range(rounds)]
    seconds = np.median([[one["seconds"] for one in row] for row in results], axis=0)
    return seconds, [np.array(one["values"]) for one in results[0]]


def stiffness_goals(folder, ours, theirs):
    np.save(file := folder / "composites.npy", mkscale.synthesize(8))
    (new, old, tensor), values = in_turn(
        (ours, "effective_stiffness", file, ELASTIC),
        (theirs, "effective_stiffness", file, ELASTIC),
        (ours, "stiffness_tensor", file, ELASTIC),
    )
    print(f"C11 of 51³: {new:.4f} s; earlier: {old:.4f} s; the tensor: {tensor:.4f} s", flush=True)
    return [
        ("C11, times as fast as earlier", old / new, ">=", 3),
        ("C11, difference", abs(values[0] / values[1] - 1).max(), "<=", 1e-4),
        ("the tensor over C11", tensor / new, "<=", 5),
    ]


def pore_goals(folder, ours, theirs, electrode):
    volume = tifffile.imread(electrode) != 0
    corners = np.random.default_rng(0).integers(0, np.subtract(volume.shape, 47), (8, 3))
    tiles = [volume[tuple(slice(start, start + 48) for start in corner)] for corner in corners]
    np.save(file := folder / "tiles.npy", tiles)
    job = "effective_conductivity", file, {"conductivity": [1, 0]}
    (new, old), values = in_turn((ours, *job), (theirs, *job))
    print(f"Conductivity of 48³ tiles: {new:.4f} s; earlier: {old:.4f} s", flush=True)
    return [
        ("pores, times as fast as earlier", old / new, ">=", 5),
        ("pores, difference", abs(values[0] / values[1] - 1).max(), "<=", 1e-4),
    ]


def memory_goals(folder, ours, cores):
    np.save(file := folder / "large.npy", mkscale.synthesize(1, shape=(256, 256, 256)))
    alone = run(ours, "effective_stiffness", file, ELASTIC, warm=False)
    shared = run(ours, "effective_stiffness", file, ELASTIC, warm=False, threads=cores)
    tensor = run(ours, "stiffness_tensor", file, ELASTIC, warm=False, threads=cores)
    print(
        f"C11 of 256³: {alone['seconds']:.1f} s on one core, {shared['seconds']:.1f} s on {cores}"
    )
    print(f"Its tensor: {tensor['seconds']:.1f} s on {cores}", flush=True)
    return [
        ("GB for C11 of 256³", shared["gb"], "<=", 1.5),
        ("GB for its tensor", tensor["gb"], "<=", 1.5),
    ]


def fans_goals(program):
    ours, theirs, error = against_fans(program)
    print(f"C11 of 48³: {ours:.4f} s; FANS: {theirs:.4f} s", flush=True)
    return [
        ("C11, times as fast as FANS", theirs / ours, ">=", 5),
        ("C11, difference from FANS", error, "<=", 1e-4),
    ]


def tortuosity_goals(python, electrode):
    race = against_taufactor(python, electrode)
    for sweeps, seconds, error in race.their_checks:
        print(f"TauFactor: {seconds:.1f} s for {sweeps} sweeps, error {error:.1e}")
    print(f"Tortuosity of 256³: {race.our_seconds:.2f} s, error {race.our_error:.1e}", flush=True)
    roughly = next(seconds for _, seconds, error in race.their_checks if error <= 5e-3)
    return [
        ("tortuosity, against TauFactor to 0.5 %", roughly / race.our_seconds, ">=", 3),
        ("tortuosity, times as fast as TauFactor", race.their_seconds / race.our_seconds, ">=", 3),
        ("tortuosity, error", race.our_error, "<=", 1e-4),
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--commit", default=FIRST_RELEASE, help="default: %(default)s")
    parser.add_argument("--electrode", type=Path, help="TauFactor's electrode.tiff")
    parser.add_argument("--fans", default=shutil.which("FANS"), help="default: FANS on the PATH")
    parser.add_argument("--taufactor", metavar="PYTHON", help="a Python that has TauFactor")
    options = parser.parse_args()
    if options.taufactor and not options.electrode:
        parser.error("--taufactor needs --electrode")
    if any(os.getenv(name) != value for name, value in cell_environment(1).items()):
        # These allocator settings spare the earlier solver many page faults.
        os.execve(sys.executable, sys.orig_argv, os.environ | cell_environment(1))
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        archive = subprocess.check_output(["git", "archive", options.commit, "workflow"], cwd=ROOT)
        subprocess.run(["tar", "-x"], input=archive, cwd=folder, check=True)
        sources = ROOT / "workflow", folder / "workflow"
        rows = stiffness_goals(folder, *sources)
        rows += fans_goals(options.fans) if options.fans else []
        rows += pore_goals(folder, *sources, options.electrode) if options.electrode else []
        rows += memory_goals(folder, sources[0], usable_cores())
    os.environ["OMP_NUM_THREADS"] = str(usable_cores())
    rows += tortuosity_goals(options.taufactor, options.electrode) if options.taufactor else []
    for name in ("fans", "electrode", "taufactor"):
        if not getattr(options, name):
            print(f"Without --{name}, the goals that need it were left out.")
    sys.exit(not report(rows))


if __name__ == "__main__":
    main()
