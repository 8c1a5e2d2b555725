"""Time the analysis and drawing of a large trace, and weigh a large study's report.

The traces and records are made up. It needs Chromium on the PATH.
"""

import argparse
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import chdir
from pathlib import Path

from playwright.sync_api import sync_playwright

sys.path.insert(0, str(Path(__file__).parents[1]))

from in_process import Study
from large_traces import write_layered_trace
from mkscale.study.jobs.page import write_report
from mkscale.study.jobs.plot import plot
from studies import small_study
from tables import build_tables, made_up_record


def seconds_to_draw(tasks):
    write_layered_trace(Path("large"), tasks, workers=50)
    start = time.perf_counter()
    command = [sys.executable, "-m", "mkscale", "trace", "large", "--html", "large.html"]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        page.goto(Path("large.html").absolute().as_uri())
        page.wait_for_selector("#first .scatterlayer path", state="attached")
        page.screenshot()
        return time.perf_counter() - start


def report_megabytes(tasks):
    sweep = {"stage": ["pca", "fit"], "samples": [20, 30, 40, 50, 60], "chunks": [1, 2, 4, 8, 16]}
    study = Study(small_study(sweep | {"workers": list(range(1, 11))}, holdout=0.2))
    write_layered_trace(Path("one"), tasks)
    for name, job in study.cells.items():
        made_up_record(job, [job.cell.samples / job.cell.workers + extra for extra in (0, 1, 2)])
        shutil.copytree("one", study.layout.trace(name))
    build_tables(study)
    study.figures["structures_small"].prepare()
    for name, job in study.figures.items():
        if not name.startswith(("scores", "parity")):
            plot(job.spec, job.output, study.layout.figure(name, "pdf"))
    write_report(study.report.spec, study.layout.report)
    return len(study.cells), study.layout.report.stat().st_size / 1e6


if __name__ == "__main__":
    argparse.ArgumentParser(description=__doc__).parse_args()
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        seconds = seconds_to_draw(100_000)
        print(f"100,000 tasks analysed and drawn in {seconds:.1f} s (goal 30 s)", flush=True)
        cells, size = report_megabytes(2000)
        print(f"A report of {cells} cells of 2,000 tasks has {size:.1f} MB (goal 25 MB)")
    sys.exit(seconds > 30 or size > 25)
