import os
from functools import partial

import numpy as np
import psutil
import pytest
from distributed import get_task_stream

from in_process import Study
from mkscale.compute.dask_internals import known_tasks
from mkscale.study.measure.cluster import forget_results
from mkscale.study.measure.stages import Stage
from studies import needs_pymks, small_study
from workloads import count_reads

ENGINES = ["spectral", pytest.param("pymks", marks=needs_pymks)]


def stage_of(sweep, tmp_path):
    config = small_study(sweep, results_dir=str(tmp_path), model={"degree": 1})
    study = Study(config)
    (job,) = study.cells.values()
    job.prepare()
    return Stage(job.spec)


def test_every_cell_is_scored_on_the_same_samples_and_agrees(client, tmp_path):
    sweeps = [{}, {"chunks": 7, "layout": "stored"}, {"stage": "pca"}, {"stage": "predict"}]
    holdouts = []
    for sweep in [*sweeps, {"samples": 30}]:
        stage = stage_of(sweep, tmp_path)
        stage.prepare()()
        mae, holdout = stage.accuracy()["mae"], stage.holdout
        assert mae == pytest.approx(
            abs(np.subtract(holdout["prediction"], holdout["target"])).mean()
        )
        holdouts.append(holdout)
    assert all(holdout["sample"] == holdouts[0]["sample"] for holdout in holdouts)
    for holdout in holdouts[1:4]:
        np.testing.assert_allclose(holdout["prediction"], holdouts[0]["prediction"], 1e-4)


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize(("name", "reads"), [("pca", False), ("fit", True), ("predict", True)])
def test_each_repeat_does_its_own_work(client, tmp_path, engine, name, reads, monkeypatch):
    if engine == "pymks":  # any extra pass would show in 3 of its regression's 100 iterations
        from mkscale.study.engines import pymks

        monkeypatch.setattr(pymks, "LinearRegression", partial(pymks.LinearRegression, max_iter=3))
    stage = stage_of({"engine": engine, "stage": name, "chunks": 3}, tmp_path)
    shared = known_tasks(client) if name == "pca" else set()
    for _ in range(2):
        work = stage.prepare()
        forget_results(client, shared)
        client.run(count_reads)
        with get_task_stream(client) as stream:
            work()
        assert len(stream.data) >= 3
        passes = sum(client.run(count_reads).values()) / 3
        if (engine, name) == ("pymks", "fit"):
            assert 2 <= passes <= 3  # for PCA and its scores, but none for the regression
        else:
            assert passes == reads
    assert stage.accuracy()["singular_value_error"] < (1e-5 if engine == "spectral" else 0.3)


def test_the_cluster_listens_only_with_tls_on_loopback(client):
    addresses = [client.scheduler.address, *client.nthreads()]
    processes = map(psutil.Process, [os.getpid(), *client.run(os.getpid).values()])
    listening = {
        f"tls://{socket.laddr.ip}:{socket.laddr.port}"
        for process in processes
        for socket in process.net_connections()
        if socket.status == psutil.CONN_LISTEN
    }
    assert listening == set(addresses)
    assert all(address.startswith("tls://127.0.0.1:") for address in addresses)
