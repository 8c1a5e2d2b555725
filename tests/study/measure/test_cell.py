import os
import subprocess

import pytest

from in_process import Study
from mkscale.files import read_json, write_json
from mkscale.io.store import Store
from mkscale.study.jobs.reference import singular_values
from mkscale.study.records import is_within, read_record
from studies import ROOT, needs_linux, needs_two_cores, small_study
from workloads import own_engine

pytestmark = pytest.mark.usefixtures("labelled")


def job_of(sweep, **config):
    (job,) = Study(small_study(sweep, **config)).cells.values()
    return job


def run(job, packages=(), **options):
    job.prepare()
    command = job.command(record=job.output, holdout="h.csv")
    inherited = {"OMP_NUM_THREADS": "8", "OPENBLAS_NUM_THREADS": "8"}
    path = os.pathsep.join(map(str, [ROOT / "workflow", *packages]))
    environment = os.environ | inherited | {"PYTHONPATH": path}
    done = subprocess.run(command, env=environment, capture_output=True, text=True, **options)
    return done, read_json(job.output, "record") if job.output.exists() else None


def test_a_cell_has_real_times_real_peaks_and_one_thread_and_repeats_until_it_is_precise(folder):
    # A spectral cell must load nothing that came with the other engine.
    (folder / "extra").mkdir()
    (folder / "extra/sparse.py").write_text("raise RuntimeError('sparse was imported')")
    sweep = {"repeats": 2, "repeat_until": {"within": "99%", "or_after": "1m"}}
    done, record = run(job_of(sweep), packages=[folder / "extra"])
    assert (done.returncode, done.stderr, record["status"]) == (0, "", "ok")
    assert done.stdout.count("Warm-up") == 1
    times = [repeat["seconds"] for repeat in record["repeats"]]
    assert 6 <= len(set(times)) == len(times) <= 40
    assert record["settings"]["repeat_until"]["within"] == 0.99
    assert [n for n in range(2, len(times) + 1) if is_within(times[:n], 0.99)] == [len(times)]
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
    (path,) = folder.glob("results/cells/*/record.json")
    assert read_record(path) == record  # Nothing is left for reading to fill in.


def test_a_cell_too_large_for_a_dense_pca_is_scored_without_one(monkeypatch):
    monkeypatch.setattr("mkscale.study.jobs.reference.MOST_REFERENCE_SAMPLES", 5)
    _, record = run(job_of({"repeats": 1}, trace=False))
    (repeat,) = record["repeats"]
    assert repeat["singular_value_error"] is None
    assert len(repeat["singular_values"]) == 3
    assert repeat["r2"] is not None


@needs_two_cores
def test_threads_are_those_asked_for_and_repeating_ends_at_the_time():
    aim = {"repeats": 2, "repeat_until": {"within": 1e-9, "or_after": 0.001}}
    _, record = run(job_of({"threads": 2, "chunks": 5} | aim, trace=False))
    assert [worker["threads"] for worker in record["workers"]] == [2]
    assert record["repeats"][0]["singular_value_error"] < 1e-5
    times = [repeat["seconds"] for repeat in record["repeats"]]
    assert (len(times), is_within(times, 1e-9)) == (2, False)


@needs_linux
def test_four_workers_on_one_core_are_not_timed():
    core = {min(os.sched_getaffinity(0))}
    done, record = run(job_of({"workers": 4}), preexec_fn=lambda: os.sched_setaffinity(0, core))
    assert done.returncode == 1
    assert "needs 4 cores (workers × threads), but this run has 1" in done.stderr
    assert record is None


@pytest.mark.parametrize(
    ("sweep", "status"),
    [({"timeout": 0.1}, "timeout"), ({"memory_limit": "20MB"}, "out_of_memory")],
)
def test_passing_a_limit_is_recorded(sweep, status):
    done, record = run(job_of(sweep | {"engine": "mine"}, engines=own_engine()))
    assert done.returncode == 0
    assert (record["status"], record["repeats"]) == (status, [])


def test_a_worker_keeps_to_its_limit_when_the_features_exceed_it():
    dataset = {"synthesize": {"samples": 500, "shape": [63, 63]}}
    pairs = {"correlations": [[0, 1]] * 50}  # 400 MB of features, from little data
    # The worker needs over 70 % of this, where Dask would start to spill.
    sweep = {"stage": "pca", "samples": 500, "chunks": 10, "memory_limit": "330MB"}
    job = job_of(sweep, dataset=dataset, name="wide", model=pairs, holdout=0, trace=False)
    # Fifty copies of one correlation have its singular values times the root of 50.
    (structures,), (reference,) = job.needs["structures"], job.needs["reference"]
    structures.run()
    one = {"n_components": 3, "correlations": [(0, 1)], "periodic": True, "cutoff": None}
    values = 50**0.5 * singular_values(Store(structures.output.parent), 500, one)
    known = {"singular_values": values.tolist(), "r2_volume_fraction": None}
    write_json(reference.output, "reference", known)
    _, record = run(job)
    assert (record["status"], record["reason"]) == ("ok", None)
    assert record["repeats"][0]["singular_value_error"] < 1e-5
