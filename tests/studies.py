"""Small studies, and ways to run them with and without Snakemake."""

import json
import os
import re
import shlex
import shutil
import signal
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import pandas as pd
import pytest
import yaml

from forked import start_snakemake
from mkscale.study.machine import Machine
from mkscale.study.site import Site, read_site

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


ENGINES = sorted({"spectral", "pymks"} - Machine.here().missing_engines)
FIT = "local_small_fit_spectral_n60_c2_w1"
OWN = "local_own_pca_spectral_n60_c2_w1"
PYMKS = "local_own_pca_pymks_n60_c2_w1"
CELLS = {FIT, OWN} | ({PYMKS} if "pymks" in ENGINES else set())


def two_datasets(**sweep):
    """The config of the fixture `finished`, which has the cells above."""
    config = small_study(sweep, {"dataset": "own", "stage": "pca", "engine": ENGINES})
    config["datasets"]["own"] = {"source": "own data.npy"}
    return config


def site_of(scheduler, **settings):
    return Site.parse({"scheduler": scheduler, "name": scheduler, **settings})


def documented_site(name):
    """An example of docs/sites.md, and the request that the page shows for it."""
    page = (ROOT / "docs/sites.md").read_text()
    example = rf"```yaml\n(scheduler: \w+\nname: {name}\n.*?)```.*?```sh\n(.*?)\n```"
    settings, command = re.search(example, page, re.DOTALL).groups()
    Path("site.yaml").write_text(settings)
    return read_site(Path("site.yaml")), command


def wait_until(condition, seconds=300):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.1)
    return found


class Project:
    """A private copy of the workflow and its code, driven through real Snakemake."""

    def __init__(self, folder):
        self.folder = folder
        self.results = folder / "results"
        self.environment = {"PYTHONPATH": ""}
        self.start = start_snakemake

    @classmethod
    def new(cls, folder):
        for name in ("config", "envs", "examples", "profiles", "workflow"):
            shutil.copytree(ROOT / name, folder / name)
        shutil.copy(ROOT / "Snakefile", folder)
        return cls(folder)

    def copy(self, folder):
        shutil.copytree(self.folder, folder, symlinks=True)
        return Project(folder)

    def edit(self, module, line="EDITED = True"):
        with (self.folder / "workflow/mkscale" / module).open("a") as file:
            file.write(f"{line}\n")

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
        arguments = [
            *arguments,
            "--configfile",
            config,
            *(["--cores", str(cores)] if cores else []),
        ]
        output = self.folder / "output.txt"
        run = self.start(arguments, self.folder, os.environ | self.environment, output)
        try:
            yield run
            run.join(600)
        finally:
            if run.is_alive():
                print(self.output)
                os.killpg(run.pid, signal.SIGINT)
                run.join(60)

    def snakemake(self, *arguments, succeeds=True, **options):
        with self.running(*arguments, **options) as run:
            pass
        assert (run.exitcode == 0) == succeeds, self.output
        return self.output

    def suggested(self):
        """The arguments of the command that the latest run ended with, less `running`'s own."""
        words = shlex.split(re.search(r"^.* -m snakemake (.*)", self.output, re.M)[1])
        return [*words[: words.index("--configfile")], *words[words.index("--forcerun") :]]

    def pending(self, *arguments, **options):
        """What a dry run would do, as {rule: the set of its jobs' wildcard values}."""
        jobs = {}
        output = self.snakemake("-n", *arguments, **options)
        for rule, block in re.findall(
            r"^ *(?:local)?rule (?!all:)(\w+):\n((?: +(?!rule |localrule )\S.*\n)+)", output, re.M
        ):
            wildcards = re.search(r"^ +wildcards: (.*)", block, re.M)
            values = re.findall(r"=([^,]+)", wildcards[1]) if wildcards else []
            jobs.setdefault(rule, set()).add(" ".join(values))
        return jobs
