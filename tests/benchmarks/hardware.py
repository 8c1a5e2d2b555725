"""Check this machine's GPU, if it has one, and measure mkscale on its cores and on that GPU.

It takes under 8 minutes, needs no network and no installation, and writes one Markdown file. Each
part is a process with a time limit, and is saved as it ends, so a failure loses no earlier result.
"""

import argparse
import contextlib
import os
import platform
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

HERE = Path(__file__).parent
SOURCES = HERE.parents[1] / "workflow"
sys.path.insert(0, str(SOURCES))

from mkscale import __version__  # noqa: E402
from mkscale.compute import gpus  # noqa: E402
from mkscale.compute.cores import physical_cores, usable_cores  # noqa: E402

SECONDS = 460  # for all parts
LEAST_SECONDS = 60  # that each part leaves to each later one


def machine(found):
    cpuinfo = Path("/proc/cpuinfo")
    lines = cpuinfo.read_text().splitlines() if cpuinfo.exists() else []
    names = [line.partition(":")[2].strip() for line in lines if line.startswith("model name")]
    cards = [f"{gpu['model']} (driver {gpu['driver']})" for gpu in found.devices]
    return (
        f"# mkscale {__version__} on this hardware\n\n"
        f"- CPU: {names[0] if names else platform.machine()}; {usable_cores()} usable, on "
        f"{physical_cores()} physical cores\n"
        f"- GPU: {', '.join(cards) or f'none, since {found.problem}'}\n"
        f"- Python {platform.python_version()}, {time.strftime('%Y-%m-%d')}\n"
    )


def run(command, seconds):
    """What it printed, and what went wrong, if anything."""
    paths = os.pathsep.join([str(SOURCES), *filter(None, [os.environ.get("PYTHONPATH")])])
    with tempfile.TemporaryDirectory() as scratch, tempfile.TemporaryFile("w+") as errors:
        environment = os.environ | {"PYTHONPATH": paths, "PYTHONUNBUFFERED": "1", "TMPDIR": scratch}
        output = Path(scratch, "output")
        tee = subprocess.Popen(["tee", output], stdin=subprocess.PIPE)
        # A session of its own lets its workers be ended with it.
        part = subprocess.Popen(
            command, stdout=tee.stdin, stderr=errors, env=environment, start_new_session=True
        )
        try:
            status = part.wait(seconds)
            problem = status and f"It failed with status {status}."
        except subprocess.TimeoutExpired:
            problem = f"It was stopped at its limit of {seconds:.0f} s."
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(part.pid, signal.SIGKILL)
            tee.communicate()
        errors.seek(0)
        if problem and (said := errors.read().strip()):
            print(said, file=sys.stderr)
            problem += f" Its last line was: `{said.splitlines()[-1][:300]}`"
        return output.read_text(), problem


def in_brief(output):
    """Of the checks, only those that failed keep their lines."""
    first, *lines = output.splitlines() or [""]
    failed = [f"- {line}" for line in lines if not line.startswith("ok")]
    return "\n".join([f"{first}: {len(lines) - len(failed)} checks passed.", *failed]) + "\n"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    default = Path("results-hardware/hardware.md")
    parser.add_argument("-o", "--output", type=Path, default=default, help=f"default: {default}")
    parser.add_argument("--samples", type=int, help="default: 2,000, or more for many cores")
    parser.add_argument("--size", type=int, help="of each axis of the grid (default: 51)")
    options, deadline = parser.parse_args(), time.monotonic() + SECONDS
    given = {"samples": options.samples, "size": options.size}
    sizes = [f"--{name}={value}" for name, value in given.items() if value is not None]
    found = gpus.granted()
    parts = [("Speed-up on the cores", [HERE / "cores.py", *sizes], str)]
    if found.devices:
        answers = "GPU against CPU answers", [HERE.parent / "gpu/check.py"], in_brief
        parts = [answers, *parts, ("Speed on the GPU", [HERE / "gpu_speed.py", *sizes], str)]

    options.output.parent.mkdir(parents=True, exist_ok=True)
    options.output.write_text(text := machine(found))
    print(text, end="")
    problems = []
    for number, (title, command, shorten) in enumerate(parts, 1):
        print(f"\n## {title}\n", flush=True)
        seconds = deadline - time.monotonic() - LEAST_SECONDS * (len(parts) - number)
        output, problem = run([sys.executable, *command], seconds)
        text += f"\n## {title}\n\n{shorten(output)}"
        if problem:
            problems.append(title)
            text += f"\n**{problem}**\n"
            print(problem)
        options.output.write_text(text)
    print(f"\nWrote {options.output}.")
    sys.exit(f"Not finished: {'; '.join(problems)}." if problems else 0)


if __name__ == "__main__":
    main()
