import os
import subprocess

import pytest

from in_process import Study
from mkscale.files import read_json
from mkscale.study.records import is_within
from studies import ROOT, needs_linux, needs_two_cores, small_study

pytestmark = pytest.mark.usefixtures("folder")


def run_cell(sweep, config=None, packages=(), **options):
    study = Study(small_study(sweep, **config or {}))
    (job,) = study.cells.values()
    job.prepare()
    command = job.command(record=job.output, holdout="h.csv")
    inherited = {"OMP_NUM_THREADS": "8", "OPENBLAS_NUM_THREADS": "8"}
    path = os.pathsep.join(map(str, [ROOT / "workflow", *packages]))
    environment = os.environ | inherited | {"PYTHONPATH": path}
    done = subprocess.run(command, env=environment, capture_output=True, text=True, **options)
    return done, read_json(job.output, "record") if job.output.exists() else None


def test_a_short_run_has_a_real_time_a_real_peak_and_one_thread():
    done, record = run_cell({"repeats": 2})
    assert (done.returncode, done.stderr) == (0, "")
    assert done.stdout.count("Warm-up") == 1
    assert len({repeat["seconds"] for repeat in record["repeats"]}) == 2
    for repeat in record["repeats"]:
        assert repeat["seconds"] > 0
        assert 0 <= repeat["foreign_load"] <= 1
        assert 1e8 < repeat["peak_memory_bytes"] < 1e9
        assert repeat["singular_value_error"] < 1e-5
    (worker,) = record["workers"]
    assert worker["threads"] == 1
    assert set(worker["library_threads"].values()) <= {1}
    assert record["settings"]["samples"] == 60
    assert record["tls"]
    assert {"numpy", "dask", "python"} <= set(record["versions"])
    assert record["cpu_model"]
    assert record["code_hash"]


def test_a_spectral_cell_loads_nothing_that_came_with_the_other_engine(tmp_path):
    (tmp_path / "extra").mkdir()
    (tmp_path / "extra/sparse.py").write_text("raise RuntimeError('sparse was imported')")
    done, record = run_cell({}, packages=[tmp_path / "extra"])
    assert (done.stderr, record["status"]) == ("", "ok")


@needs_two_cores
def test_threads_are_those_asked_for():
    _, record = run_cell({"threads": 2, "chunks": 5})
    assert [worker["threads"] for worker in record["workers"]] == [2]
    assert record["repeats"][0]["singular_value_error"] < 1e-5


@needs_linux
def test_four_workers_on_one_core_are_not_timed():
    core = {min(os.sched_getaffinity(0))}
    done, record = run_cell({"workers": 4}, preexec_fn=lambda: os.sched_setaffinity(0, core))
    assert done.returncode == 1
    assert "needs 4 cores (workers × threads), but this run has 1" in done.stderr
    assert record is None


@pytest.mark.parametrize(
    ("sweep", "status"),
    [({"timeout": 0.1}, "timeout"), ({"memory_limit": "20MB"}, "out_of_memory")],
)
def test_passing_a_limit_is_recorded(sweep, status):
    done, record = run_cell(sweep)
    assert done.returncode == 0
    assert (record["status"], record["repeats"]) == (status, [])


def test_a_worker_keeps_to_its_limit_when_the_features_exceed_it():
    dataset = {"synthesize": {"samples": 500, "shape": [63, 63]}}
    pairs = {"correlations": [[0, 1]] * 50}  # 400 MB of features, from little data
    # The worker needs over 70 % of this, where Dask would start to spill.
    sweep = {"stage": "pca", "samples": 500, "chunks": 10, "memory_limit": "330MB"}
    config = {"dataset": dataset, "model": pairs, "holdout": 0, "trace": False}
    _, record = run_cell(sweep, config=config)
    assert (record["status"], record["reason"]) == ("ok", None)
    assert record["repeats"][0]["singular_value_error"] < 1e-5


@pytest.mark.parametrize(
    ("aim", "fewest", "most"),
    [({"within": "99%", "or_after": "1m"}, 6, 40), ({"within": 1e-9, "or_after": 0.001}, 2, 2)],
)
def test_repeating_ends_at_the_precision_or_at_the_time(aim, fewest, most):
    _, record = run_cell({"repeats": 2, "repeat_until": aim}, {"trace": False})
    times = [repeat["seconds"] for repeat in record["repeats"]]
    assert fewest <= len(times) <= most
    within = record["settings"]["repeat_until"]["within"]
    assert [is_within(times[:n], within) for n in range(2, len(times))].count(True) == 0
    assert is_within(times, within) == (fewest == 6)
