"""Small studies, and ways to run them with and without Snakemake."""

import json
import os
import re
import shutil
import subprocess
import sys
from importlib import import_module
from pathlib import Path

import pytest

from mkscale.study.config import parse_config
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


def plan_of(config, cores=64, missing=()):
    return Plan(parse_config(config), Machine(cores, frozenset(missing)))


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
        for name in ("config", "envs", "profiles", "workflow"):
            shutil.copytree(ROOT / name, folder / name)
        shutil.copy(ROOT / "Snakefile", folder)

    def configure(self, config):
        (self.folder / "mine.yaml").write_text(json.dumps(config))

    def snakemake(self, *arguments, cores="all", config="mine.yaml", succeeds=True):
        command = [sys.executable, "-m", "snakemake", *arguments, "--configfile", config]
        command += ["--cores", str(cores)] * bool(cores)
        done = subprocess.run(
            command,
            cwd=self.folder,
            env={name: value for name, value in os.environ.items() if name != "PYTHONPATH"},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=600,
        )
        assert (done.returncode == 0) == succeeds, done.stdout
        return done.stdout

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
