"""The work of each stage, and its scores, for each engine and each kind of model."""

import os
from functools import partial
from pathlib import Path

import numpy as np
import psutil
import pytest
from distributed import get_task_stream
from sklearn.preprocessing import PolynomialFeatures

from clusters import local_cluster
from in_process import Study
from mkscale import PropertyModel, effective_conductivity, synthesize
from mkscale.compute.dask_internals import known_tasks
from mkscale.files import read_json
from mkscale.io.store import Store
from mkscale.study.measure.cluster import forget_results
from mkscale.study.measure.stages import LabelStage, Stage
from studies import needs_pymks, small_study
from workloads import count_reads

ENGINES = ["spectral", pytest.param("pymks", marks=needs_pymks)]
pytestmark = pytest.mark.usefixtures("labelled", "client")


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    with local_cluster(2, 1, None, tmp_path_factory.mktemp("dask")) as client:
        yield client


def study_of(*sweeps, **settings):
    results = str(Path("results").absolute())  # The workers have another working folder.
    return Study(small_study(*sweeps, results_dir=results, **settings))


def stage_of(sweep):
    study = study_of(sweep, model={"degree": 1})
    (job,) = study.cells.values()
    job.prepare()
    return Stage(job.spec)


def test_every_cell_is_scored_on_the_same_samples_and_agrees():
    sweeps = [{}, {"chunks": 7, "layout": "stored"}, {"stage": "pca"}, {"stage": "predict"}]
    holdouts = []
    for sweep in [*sweeps, {"samples": 30}]:
        stage = stage_of(sweep)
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
def test_each_repeat_does_its_own_work(client, engine, name, reads, monkeypatch):
    if engine == "pymks":  # any extra pass would show in 3 of its regression's 100 iterations
        from mkscale.study.engines import pymks

        monkeypatch.setattr(pymks, "LinearRegression", partial(pymks.LinearRegression, max_iter=3))
    stage = stage_of({"engine": engine, "stage": name, "chunks": 3})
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


def check_cells(model, stages, name="small", dataset=None, spacing=None):
    """Each cell must predict what the library does from the same rows."""
    study = study_of(*stages, model=model, dataset=dataset, name=name)
    assert len(study.cells) == len(stages)
    for job in study.cells.values():
        job.prepare()
    x = Store(study.layout.structures(name).parent).read(0, 75)
    y = read_json(study.layout.targets(name), "targets")["values"]
    expected = PropertyModel(**model).fit(x[:60], y[:60], spacing=spacing).predict(x[60:])
    reference = read_json(study.layout.reference(name, 60), "reference")
    has_pca = model["features"] == "two_point"
    assert (reference["singular_values"] is not None) == has_pca
    for job in study.cells.values():
        stage = Stage(job.spec)
        stage.prepare()()
        accuracy = stage.accuracy()
        np.testing.assert_allclose(stage.holdout["prediction"], expected, 2e-3)
        assert 0 < accuracy["r2_volume_fraction"] < 1
        assert ("score_1" in stage.holdout) == has_pca
        for key in ("singular_values", "singular_value_error", "converged"):
            assert (accuracy[key] is not None) == has_pca


@pytest.mark.parametrize(
    ("model", "more"),
    [
        ({"features": "response", "regressor": "gp"}, {"layout": "stored", "chunks": 7}),
        ({"features": "response", "n_components": 4, "degree": 1, "steps": 2}, {"chunks": 1}),
        ({"features": "two_point", "regressor": "gp"}, {"stage": "pca"}),
        ({"features": "two_point", "degree": 1, "logarithm": True}, {"stage": "pca"}),
    ],
)
def test_a_cell_predicts_what_the_library_does(model, more):
    check_cells(model, [{"stage": "fit"}, {"stage": "predict"}, more])


def test_response_features_get_the_spacing_of_the_voxels():
    np.save("x.npy", synthesize(75, shape=(9, 9)))
    dataset = {"source": "x.npy", "spacing": [1, 3], "target": {"property": "conductivity"}}
    check_cells({"features": "response", "degree": 2}, [{}], "own", dataset, spacing=(1, 3))


@pytest.mark.parametrize("layout", ["rechunked", "stored"])
def test_stage_label_solves_each_chunk_in_a_task_and_needs_no_targets(client, layout):
    target = {"property": "conductivity", "conductivity": [0, 3], "axis": 1, "boundary": "faces"}
    dataset = {"synthesize": {"samples": 20, "shape": [9, 7]}, "target": target}
    sweep = {"stage": "label", "samples": 10, "chunks": 3, "layout": layout}
    (job,) = study_of(sweep, dataset=dataset, name="pores").cells.values()
    job.prepare()
    with get_task_stream(client) as stream:
        solved = LabelStage(job.spec).prepare()()
    x = Store(job.inputs["structures"][0].parent).read(0, 10)
    expected = effective_conductivity(x, conductivity=[0, 3], axis=1, boundary="faces")
    np.testing.assert_allclose(solved.ravel(), expected, 1e-4, 1e-9)
    assert ["solve" in str(task["key"]) for task in stream.data] == [True] * 3
    assert not Path("results/datasets/pores/labels").exists()


@needs_pymks
@pytest.mark.parametrize("pca", ["randomized", "incremental"])
def test_pymks_lstsq_reaches_the_least_squares_fit_of_its_scores(pca):
    engines = {"theirs": {"factory": "pymks-lstsq", "params": {"pca": pca, "cutoff": 3}}}
    study = study_of({"engine": "theirs", "chunks": 3}, engines=engines, model={"degree": 3})
    (job,) = study.cells.values()
    job.prepare()
    (stage := Stage(job.spec)).prepare()()
    engine, terms = stage._engine, PolynomialFeatures(3).fit_transform
    scores = engine.scores.compute()
    weights = np.linalg.lstsq(terms(scores), stage._training_targets())[0]
    accuracy = stage.accuracy()
    held_out = np.column_stack([stage.holdout[f"score_{n}"] for n in (1, 2, 3)])
    np.testing.assert_allclose(stage.holdout["prediction"], terms(held_out) @ weights, 1e-6)
    assert ("Incremental" in type(engine._pca).__name__) == (pca == "incremental")
    assert accuracy["singular_value_error"] < 0.1
