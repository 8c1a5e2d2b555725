"""Small studies, and ways to run them with and without Snakemake."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
import time
from contextlib import contextmanager
from functools import partial
from importlib import import_module
from pathlib import Path

import pandas as pd
import pytest
import yaml

from mkscale.compute.gpus import Gpus
from mkscale.config.site import Site
from mkscale.config.study import Config
from mkscale.study.machine import Machine
from mkscale.study.plan import Plan

ROOT = Path(__file__).parents[1]

needs_pymks = pytest.mark.skipif(
    "pymks" in Machine.here().missing_engines, reason="the extra 'pymks' is not installed"
)
needs_two_cores = pytest.mark.skipif(Machine.here().cores < 2, reason="there is only one core")
needs_linux = pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")


def small_study(*sweeps, dataset=None, name="small", **settings):
    """60 training and 15 held-out samples of 9×9, unless `dataset` says otherwise."""
    dataset = dataset or {
        "synthesize": {"samples": 75, "shape": [9, 9]},
        "target": {"property": "stiffness"},
    }
    base = {"dataset": name, "samples": 60, "chunks": 2, "repeats": 1}
    merged = [base | sweep for sweep in sweeps or [{}]]
    return {
        "datasets": {name: dataset},
        "model": {"degree": 2},
        "sweeps": [{key: value for key, value in s.items() if value is not ...} for s in merged],
        **settings,
    }


def site_of(scheduler, **settings):
    return Site.parse({"scheduler": scheduler, "name": scheduler, **settings})


def wait_until(condition, seconds=300):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.1)
    return found


def plan_of(config, cores=64, missing=(), site=None, gpus=0):
    found = partial(Gpus, [{"compute_mode": "default"}] * gpus)
    return Plan(Config.parse(config), Machine(cores, frozenset(missing), found), site)


def prepare(plan, job):
    """Run, in this process, the data jobs that `job` needs."""
    names = {"targets": "collect_targets", "rechunk": "rechunk_prefix"}
    for needed in job.upstream:
        if not needed.output.exists():
            prepare(plan, needed)
            step = needed.modules[0].rpartition(".")[2]
            work = getattr(import_module(needed.modules[0]), names.get(step, step))
            work(json.loads(needed.spec(plan.layout)), needed.output)


class Project:
    """A private copy of the workflow and its code, driven through real Snakemake."""

    def __init__(self, folder):
        self.folder = folder
        self.results = folder / "results"
        self.environment = {"PYTHONPATH": ""}
        for name in ("config", "envs", "profiles", "workflow"):
            shutil.copytree(ROOT / name, folder / name)
        shutil.copy(ROOT / "Snakefile", folder)

    def configure(self, config):
        (self.folder / "mine.yaml").write_text(json.dumps(config))

    def set_site(self, profile, **settings):
        path = self.folder / "profiles" / profile / "site.yaml"
        path.write_text(json.dumps(yaml.safe_load(path.read_text()) | settings))

    def summary(self):
        return pd.read_csv(self.results / "summary.csv", index_col="cell")

    def log(self, cell):
        path = self.results / f"logs/run/{cell}.log"
        return path.read_text() if path.exists() else ""

    @property
    def output(self):
        """That of the latest run."""
        return (self.folder / "output.txt").read_text()

    @contextmanager
    def running(self, *arguments, cores="all", config="mine.yaml"):
        """Snakemake as a terminal would start it. Leaving waits for its end."""
        command = [sys.executable, "-m", "snakemake", *arguments, "--configfile", config]
        command += ["--cores", str(cores)] * bool(cores)
        with (self.folder / "output.txt").open("w") as output:
            run = subprocess.Popen(
                command,
                cwd=self.folder,
                env=os.environ | self.environment,
                stdout=output,
                stderr=output,
                start_new_session=True,
                preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
            )
        try:
            yield run
            run.wait(600)
        finally:
            if run.poll() is None:
                print(self.output)
                os.killpg(run.pid, signal.SIGINT)
                run.wait(60)

    def snakemake(self, *arguments, succeeds=True, **options):
        with self.running(*arguments, **options) as run:
            pass
        assert (run.returncode == 0) == succeeds, self.output
        return self.output

    def pending(self, *arguments, **options):
        """What a dry run would do, as {rule: the set of its jobs' wildcard values}."""
        jobs = {}
        output = self.snakemake("-n", *arguments, **options)
        for rule, block in re.findall(
            r"^(?:local)?rule (?!all:)(\w+):\n((?: .*\n)+)", output, re.M
        ):
            wildcards = re.search(r"^ +wildcards: (.*)", block, re.M)
            values = re.findall(r"=([^,]+)", wildcards[1]) if wildcards else []
            jobs.setdefault(rule, set()).add(" ".join(values))
        return jobs
