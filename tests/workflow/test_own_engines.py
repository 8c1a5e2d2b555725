"""A user's own pipelines, through real Snakemake."""

import json
import subprocess
import sys

import pandas as pd
import pytest
import yaml
from sklearn.metrics import mean_absolute_error, r2_score

from studies import CELLS, ROOT, needs_pymks, small_study, two_datasets

MINE = """
import numpy as np


def fraction(block, fails):
    if fails:
        raise ValueError("no such phase")
    return block.mean(axis=(1, 2))


class Line:
    def __init__(self, degree=1, fails=False):
        self.degree, self.fails = degree, fails

    def fractions(self, x):
        return x.map_blocks(fraction, self.fails, drop_axis=(1, 2), dtype=float)

    def fit(self, x, y):
        assert (x.chunks[0], type(y)) == ((30, 30), np.ndarray)
        self.weights = np.polyfit(self.fractions(x).compute(), y, self.degree)

    def predict(self, x):
        return self.fractions(x).map_blocks(np.poly1d(self.weights), dtype=float)
"""
LINE = "local_small_fit_line_n60_c2_w1"
TABLE = "results/summary.csv"


def with_line(project, sweep=None, factory="my lab/it's-mine.py:Line", **engine):
    (project.folder / "my lab").mkdir(exist_ok=True)
    (project.folder / "my lab/it's-mine.py").write_text(MINE)
    config = two_datasets() | {"engines": {"line": {"factory": factory, **engine}}}
    config["sweeps"] += small_study({"engine": "line"} | (sweep or {}))["sweeps"]
    project.configure(config)


def test_a_factory_is_timed_scored_and_traced_and_an_edit_reruns_only_its_cells(project):
    with_line(project, {"params": {"degree": [1, 2]}}, params={"degree": 1})
    own = {LINE, f"{LINE}_param_degree-2"}
    assert project.pending()["run_cpu"] == own
    project.snakemake(*(f"results/cells/{cell}/record.json" for cell in own), TABLE)
    summary = project.summary()
    assert set(summary.index[summary["status"] == "ok"]) == CELLS | own
    quadratic = summary.loc[f"{LINE}_param_degree-2"]
    assert quadratic["r2"] == pytest.approx(quadratic["r2_volume_fraction"])
    holdout = pd.read_csv(project.results / f"cells/{LINE}/holdout.csv")
    for column, score in {"r2": r2_score, "mae": mean_absolute_error}.items():
        expected = score(holdout["target"], holdout["prediction"])
        assert summary.loc[LINE, column] == pytest.approx(expected)
    assert 1e8 < summary.loc[LINE, "peak_memory_bytes"] < 1e9
    assert own < set(pd.read_csv(project.results / "traces.csv")["cell"])
    assert "run_cpu" not in project.pending()
    (project.folder / "my lab/it's-mine.py").write_text(f"{MINE}EDITED = True\n")
    assert project.pending()["run_cpu"] == own
    assert "it's-mine.py changed" in project.output


def test_a_wrong_factory_stops_every_cell(project):
    with_line(project, {"engine": ["line", "spectral"], "chunks": 3}, "my lab/it's-mine.py:Lien")
    said = project.snakemake(TABLE, succeeds=False)
    assert "has no function or class Lien. It defines fraction, Line." in said
    assert not list(project.results.glob("logs/run/*_c3_*"))
    failed = project.summary().query("status == 'failed'")["reason"]
    assert ["the check of an engine failed: engines.line" in one for one in failed] == [True] * 2


def test_a_crash_on_a_worker_shows_the_users_traceback(project):
    with_line(project, params={"fails": True})
    said = project.snakemake(f"results/cells/{LINE}/record.json", succeeds=False)
    first, *_, last = [line for line in said.splitlines() if line.startswith('  File "')]
    assert first.endswith("it's-mine.py\", line 20, in fit")
    assert last.endswith("it's-mine.py\", line 7, in fraction")
    assert ":Line failed in fit, with ValueError: no such phase." in said


def test_an_engine_runs_on_its_own_python_and_packages(project, tmp_path):
    """The other environment sees this one's packages, but lacks two, and has an old SciPy."""
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "old"], check=True)
    (packages,) = (tmp_path / "old").glob("lib/*/site-packages")
    (packages / "outer.pth").write_text("\n".join(p for p in sys.path if p.endswith("-packages")))
    for name in ("filelock", "humanfriendly"):
        (packages / f"{name}.py").write_text("raise ImportError('The docs do not ask for it.')")
    (packages / "scipy-0.1.dist-info").mkdir()
    (packages / "scipy-0.1.dist-info/METADATA").write_text("Name: scipy\nVersion: 0.1\n")
    with_line(project, factory="spectral", python=str(tmp_path / "old/bin/python"))
    said = project.snakemake(f"results/cells/{LINE}/record.json", TABLE)
    record = json.loads((project.results / f"cells/{LINE}/record.json").read_text())
    assert record["versions"]["scipy"] == "0.1"
    assert record["repeats"][0]["singular_value_error"] < 1e-5
    assert "is about as accurate" in said
    with_line(project, python="gone/python")
    assert "engines.line.python names gone/python" in project.snakemake("-n", succeeds=False)
    with_line(project, conda="envs/pymks.yaml")
    assert "has a conda environment, and so needs --sdm conda" in project.snakemake("-n")


@needs_pymks
def test_the_examples_run_and_beat_the_volume_fraction(project):
    config = yaml.safe_load((ROOT / "examples/study.yaml").read_text())
    config["datasets"]["fibres"]["synthesize"] |= {"samples": 200, "shape": [21, 21]}
    once = {
        "engine": list(config["engines"]),
        "samples": 160,
        "workers": 1,
        "repeats": 1,
        "layout": "stored",
    }
    config["engines"]["forest"]["params"]["trees"] = 20
    project.configure(config | {"sweeps": [config["sweeps"][0] | once], "trace": False})
    project.snakemake("results-examples/summary.csv")
    summary = pd.read_csv(project.folder / "results-examples/summary.csv")
    assert summary["engine"].tolist() == ["forest", "dask-ml"]
    assert (summary["r2"] > summary["r2_volume_fraction"]).all()
