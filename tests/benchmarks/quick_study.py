"""Run the quick study several times from nothing, and see whether the runs agree."""

import argparse
import itertools
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from mkscale.csv_files import read_table
from mkscale.study.analysis.comparison import compared
from mkscale.study.analysis.conclusions import conclusions
from mkscale.study.analysis.scaling import models_of
from mkscale.study.analysis.timings import read_timings
from mkscale.study.layout import Layout

SLOW_DOWN = 1.3


def run_study(folder):
    """In a working folder of its own, and with an empty cache of kernels."""
    folder.mkdir(parents=True)
    environment = os.environ | {"XDG_CACHE_HOME": str(folder / "cache")}
    start = time.perf_counter()
    subprocess.run(
        [sys.executable, "-m", "mkscale", "run"], cwd=folder, env=environment, check=True
    )
    seconds, layout = time.perf_counter() - start, Layout(folder / "results")
    timed = read_table(layout.runs)["seconds"].sum()
    print(f"Run {folder.name}: {seconds:.0f} s, {timed / seconds:.0%} of it timed", flush=True)
    return layout


def answers(layout):
    found = conclusions(read_table(layout.summary), models_of(read_table(layout.runs)))
    return tuple(one.answer for topic in found.values() for one in topic)


def slower_cells(old, new):
    return int(compared(old, new, 0.1)["findings"].map(lambda found: "slower" in found).sum())


def report(layouts):
    for answer in dict.fromkeys(itertools.chain(*(found := list(map(answers, layouts))))):
        print(f"{sum(answer in own for own in found)} of {len(found)}: {answer}")
    print(f"Cells that compare finds slower: unchanged, and with all times × {SLOW_DOWN}")
    for first, second in itertools.permutations(layouts, 2):
        old, new = read_timings(first.runs), read_timings(second.runs)
        slowed = new.assign(seconds=SLOW_DOWN * new["seconds"])
        names = f"{first.root.parent.name} to {second.root.parent.name}"
        print(f"{names}: {slower_cells(old, new)}, {slower_cells(old, slowed)}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=3, help="default: 3")
    parser.add_argument("--keep", type=Path, help="a new folder in which the runs stay")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        top = (given.keep or Path(scratch)).absolute()
        report([run_study(top / str(number + 1)) for number in range(given.runs)])
