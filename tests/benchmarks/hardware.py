"""Check this machine's GPU, if it has one, and measure mkscale on its cores and on that GPU.

It takes under 8 minutes, installs nothing, needs no network, and writes one Markdown file. Each
part is a process with a time limit, and is saved as it ends, so a failure loses no earlier result.
"""

import argparse
import contextlib
import os
import platform
import shlex
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from importlib import metadata
from pathlib import Path

HERE = Path(__file__).parent
SOURCES = HERE.parents[1] / "workflow"
sys.path.insert(0, str(SOURCES))

from mkscale import __version__  # noqa: E402
from mkscale.compute import machine as gpus  # noqa: E402
from mkscale.compute.machine import physical_cores, usable_cores  # noqa: E402
from mkscale.study.jobs.check_node import import_faults, packages_of  # noqa: E402

SECONDS = 460  # for all parts
LEAST_SECONDS = 60  # that each part leaves to each later one
FOR_TIMING = packages_of("spectral")
FOR_GPU = ["array_api_compat", "scipy.fft"]
INTERRUPTED = "It was interrupted."


def machine(found):
    cpuinfo = Path("/proc/cpuinfo")
    lines = cpuinfo.read_text().splitlines() if cpuinfo.exists() else []
    names = [line.partition(":")[2].strip() for line in lines if line.startswith("model name")]
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    kinds = Counter(
        f"{gpu['model']} with {gpu['memory_bytes'] / 1e9:.0f} GB, driver {gpu['driver']}"
        for gpu in found.devices
    )
    cards = "; ".join(f"{count} × {kind}" for kind, count in kinds.items())
    versions = [f"Python {platform.python_version()}"]
    for name in ("numpy", "scipy", "dask"):
        with contextlib.suppress(metadata.PackageNotFoundError):
            versions.append(f"{name} {metadata.version(name)}")
    given = f" ARGS={shlex.quote(shlex.join(sys.argv[1:]))}" if sys.argv[1:] else ""
    return (
        f"# mkscale {__version__} on this hardware\n\n"
        f"From `make hardware-check{given}` on {time.strftime('%Y-%m-%d')}.\n\n"
        f"- CPU: {names[0] if names else platform.machine()}; {usable_cores()} usable, on "
        f"{physical_cores()} physical cores; {memory / 1e9:.0f} GB\n"
        f"- Load from other work at the start: {os.getloadavg()[0]:.1f} cores\n"
        f"- GPU: {cards or f'none, since {found.problem}'}\n"
        f"- {', '.join(versions)}\n"
    )


def run(command, seconds):
    """What it printed, and what went wrong, if anything."""
    paths = os.pathsep.join([str(SOURCES), *filter(None, [os.environ.get("PYTHONPATH")])])
    with tempfile.TemporaryDirectory() as scratch, tempfile.TemporaryFile("w+") as errors:
        environment = os.environ | {"PYTHONPATH": paths, "PYTHONUNBUFFERED": "1", "TMPDIR": scratch}
        (output := Path(scratch, "output")).touch()
        tee = subprocess.Popen(["tee", output], stdin=subprocess.PIPE)
        # A session of its own lets its workers be ended with it.
        part = subprocess.Popen(
            command, stdout=tee.stdin, stderr=errors, env=environment, start_new_session=True
        )
        problem = None
        try:
            if status := part.wait(seconds):
                errors.seek(0)
                print(said := errors.read().strip(), file=sys.stderr)
                last = f": `{said.splitlines()[-1][:300]}`" if said else ""
                problem = f"It failed with status {status}{last}."
        except subprocess.TimeoutExpired:
            problem = f"It was stopped at its limit of {seconds:.0f} s."
        except KeyboardInterrupt:
            problem = INTERRUPTED
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(part.pid, signal.SIGKILL)
            part.wait()
            tee.communicate()
        return output.read_text(), problem


def without_passes(output):
    """Of the checks, only those that failed keep their lines, and the last if it has no summary."""
    *lines, last = output.splitlines() or [""]
    return "\n\n".join([*(line for line in lines if not line.startswith("ok ")), last]) + "\n"


def at_least(least):
    def whole_number(text):
        if int(text) < least:
            raise argparse.ArgumentTypeError(f"it must be at least {least}, not {text}")
        return int(text)

    return whole_number


def parts_for(found, options):
    """Each has a title, a command, the modules that it needs, and a way to shorten its output."""
    given = {"samples": options.samples, "size": options.size}
    sizes = [f"--{name}={value}" for name, value in given.items() if value]
    cores = "Speed-up on the cores", [HERE / "cores.py", *sizes], FOR_TIMING, str
    if not found.devices:
        return [cores]
    check = [HERE.parent / "gpu/check.py", f"--size={min(options.size or 25, 25)}"]
    speed = "Speed on the GPU", [HERE / "gpu_speed.py", *sizes], [*FOR_GPU, *FOR_TIMING], str
    return [("GPU against CPU answers", check, FOR_GPU, without_passes), cores, speed]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    default = Path("results-hardware/hardware.md")
    parser.add_argument("-o", "--output", type=Path, default=default, help=f"default: {default}")
    samples = "in each timed fit (default: 2,000, or up to 8,000 for many cores)"
    parser.add_argument("--samples", type=at_least(50), help=samples)
    parser.add_argument("--size", type=at_least(8), help="of each axis of the grid (default: 51)")
    options, deadline = parser.parse_args(), time.monotonic() + SECONDS
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that a part ends with us
    text, parts = machine(found := gpus.granted()), parts_for(found, options)
    try:
        options.output.parent.mkdir(parents=True, exist_ok=True)
        options.output.write_text(text)
    except OSError as error:
        parser.error(f"{options.output} cannot be written: {error.strerror}")
    print(text, end="")
    unfinished = []
    for number, (title, command, needed, shorten) in enumerate(parts, 1):
        print(f"\n## {title}\n", flush=True)
        seconds = deadline - time.monotonic() - LEAST_SECONDS * (len(parts) - number)
        if missing := ", ".join(import_faults(dict.fromkeys(needed))):
            output, problem = "", f"It cannot import {missing}. Run `make install` first."
        else:
            output, problem = run([sys.executable, *command], seconds)
        text += f"\n## {title}\n\n{shorten(output)}"
        if problem:
            unfinished.append(title)
            text += f"\n**{problem}**\n"
            print(problem)
        options.output.write_text(text)
        if problem == INTERRUPTED:
            break
    print(f"\nWrote {options.output}.")
    sys.exit(f"Not finished: {'; '.join(unfinished)}." if unfinished else 0)


if __name__ == "__main__":
    main()
