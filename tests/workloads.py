"""Work for other processes. A spawned process must be able to import it."""

import os
import subprocess
import sys
import time
from pathlib import Path
from unittest.mock import Mock

from mkscale.errors import MkscaleError

HOLD = """
import sys, time
print(flush=True)
for line in sys.stdin:
    megabytes, seconds = line.split()
    block = b"x" * (int(megabytes) * 10**6)
    time.sleep(float(seconds))
    del block
    print(flush=True)
"""
BRIEF = "import time; block = b'x' * 200_000_000; time.sleep(0.7)"
MAP = """
import mmap, sys
with open(sys.argv[1], "rb") as file:
    pages = mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ)
    pages.find(b"y")
    print(flush=True)
    sys.stdin.read()
"""
MEAN = """
def fraction(block): return block.mean((1, 2))
class build:
    def fit(self, x, y): self.predict(x).compute()
    def predict(self, x): return x.map_blocks(fraction, drop_axis=(1, 2), dtype=float)
"""


def own_engine(text=MEAN):
    """Return a config's `engines`, with one named mine. It imports far less than spectral."""
    Path("lab").mkdir()
    Path("lab/mine.py").write_text(text)
    return {"mine": {"factory": "lab/mine.py:build"}}


def _helper(code, *arguments):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    process = subprocess.Popen([sys.executable, "-c", code, *arguments], **pipes)
    process.stdout.readline()
    return process


def _hold(helpers, megabytes, seconds):
    for helper in helpers:
        print(megabytes, seconds, file=helper.stdin, flush=True)
    for helper in helpers:
        helper.stdout.readline()


def _peak_of(link, work):
    link.start_reading()
    work()
    return sum(reading.peak_bytes for reading in link.readings().values()) / 1e6


def spikes(link):
    helpers = [_helper(HOLD), _helper(HOLD)]
    link.finish(
        {
            "idle": _peak_of(link, lambda: None),
            "tenth of a second": _peak_of(link, lambda: _hold(helpers[:1], 300, 0.1)),
            "instant": _peak_of(link, lambda: _hold(helpers[:1], 90, 0)),
            "together": _peak_of(link, lambda: _hold(helpers, 150, 1.5)),
            "in turn": _peak_of(
                link, lambda: [(_hold([h], 150, 0), time.sleep(0.5)) for h in helpers]
            ),
            "idle again": _peak_of(link, lambda: None),
        }
    )


def shared_pages(link, path):
    idle = _peak_of(link, lambda: None)
    helpers = [_helper(MAP, path) for _ in range(3)]
    link.finish({"added": _peak_of(link, lambda: None) - idle, "helpers": len(helpers)})


def newcomers(link):
    def daemon():
        # The shell leaves it behind.
        words = ["sh", "-c", '"$@" &', "sh", sys.executable, "-c", BRIEF]
        subprocess.run(words, stdout=subprocess.PIPE, start_new_session=True)

    def forks():
        for _ in range(3):
            if not os.fork():
                time.sleep(0.7)
                os._exit(0)
        time.sleep(1)

    def child():
        subprocess.run([sys.executable, "-c", BRIEF])

    def writing_fork():
        if not (pid := os.fork()):
            time.sleep(1)
            block[::4096] = bytes(len(block[::4096]))
            time.sleep(2)
            os._exit(0)
        return pid

    block = bytearray(b"x") * 200_000_000
    works = {
        "idle": lambda: None,
        "child": child,
        "daemon": daemon,
        "forks": forks,
        "child after forks": lambda: (forks(), child()),
        "many programs": lambda: [subprocess.run("true") for _ in range(300)],
    }
    peaks = {name: _peak_of(link, work) for name, work in works.items()}
    pid = writing_fork()
    link.finish(peaks | {"earlier fork": _peak_of(link, lambda: os.waitpid(pid, 0))})


def greedy_child_of_worker(link):
    helper = _helper(
        f"import subprocess, sys; print(flush=True); input(); "
        f"subprocess.run([sys.executable, '-c', {BRIEF!r}]); print(flush=True); input()"
    )
    with link.watching([helper.pid]):
        _hold([helper], 0, 0)
    link.finish({})


def greedy_worker(link):
    helper = _helper(HOLD)
    with link.watching([helper.pid]):
        _hold([helper], 200, 0)
    link.finish({})


def dying_worker(link):
    helper = _helper(HOLD)
    with link.watching([helper.pid]):
        helper.kill()
        time.sleep(600)


def endless(link, pid_file):
    helper = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(600)"])
    pid_file.with_suffix(".new").write_text(f"{os.getpid()} {helper.pid}")
    pid_file.with_suffix(".new").rename(pid_file)
    time.sleep(600)


def refusing(link):
    raise MkscaleError("Something to put right.")


def crashing(link):
    os._exit(3)


def count_reads():
    """On a Dask worker: how many chunks it has read since the last call."""
    from mkscale.io import store

    if not isinstance(store.read_region, Mock):
        store.read_region = Mock(wraps=store.read_region)
    count = store.read_region.call_count
    store.read_region.reset_mock()
    return count


def spinning(link):
    """On one core, for a second."""
    link.start_reading()
    start, own = time.monotonic(), time.process_time()
    while time.monotonic() < start + 1:
        pass
    share = (time.process_time() - own) / (time.monotonic() - start)
    link.finish({"own": share, "readings": link.readings()})
