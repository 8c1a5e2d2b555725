"""What a user's factory may be and do, and how its faults are told."""

import sys
import time
import uuid
from pathlib import Path

import dask.array as da
import numpy as np
import pytest

from clusters import local_cluster
from mkscale.compute.dask_internals import known_tasks
from mkscale.errors import MkscaleError
from mkscale.files import last_traceback
from mkscale.study.cells import make_importable
from mkscale.study.engines.own import OwnEngine
from mkscale.study.measure import cluster

X = da.ones((4, 3, 3), chunks=(2, 3, 3))


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    with local_cluster(1, 1, None, tmp_path_factory.mktemp("dask")) as client:
        yield client


@pytest.fixture
def engine_of(folder, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))

    def make(text, name="build", file=None, **params):
        path = Path(file or f"mine_{uuid.uuid4().hex}.py")
        path.write_text(text)
        sys.path_importer_cache.pop(str(folder), None)
        make_importable(factory := f"{path}:{name}")
        return OwnEngine({"factory": factory, "params": params}, 2)

    return make


def model(fit="pass", predict="None"):
    methods = f"    def fit(self, x, y): {fit}\n    def predict(self, x): return {predict}\n"
    return f"import dask, distributed, numpy, pandas, time\nclass build:\n{methods}"


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("def make(): pass", {}, "has no function or class build. It defines make"),
        ("def build(trees): pass", {"tres": 1}, r"does not take its params \(tres\): missing"),
        ("def build(): pass", {}, "returned None, which has no fit or predict"),
        ("class build:\n    def fit(self): pass", {}, "a build, which has no predict"),
        ("import absent", {}, "failed as it was imported, with ModuleNotFoundError"),
        ("def build(:", {}, "failed as it was imported, with SyntaxError"),
        ("import sys\ndef build(): sys.exit(3)", {}, "failed as it was called, with SystemExit"),
        (model(), {"file": "json.py"}, "json is the name of another module"),
        (model(), {"file": "v1.2.py"}, "v1.2 cannot be imported. Rename"),
    ],
)
def test_a_wrong_factory_is_named(engine_of, text, options, message):
    with pytest.raises(MkscaleError, match=message):
        engine_of(text, **options)


def test_a_traceback_starts_in_the_users_file(engine_of, capsys):
    with pytest.raises(MkscaleError):
        engine_of("def helper(): 1 / 0\nhelper()", file="dividing.py")
    Path("log").write_text(capsys.readouterr().out)
    frames = [line for line in last_traceback(Path("log")).splitlines() if "File" in line]
    assert ["dividing.py" in frame for frame in frames] == [True, True]


@pytest.mark.parametrize(
    "predict",
    [
        "x.sum((1, 2))",
        "[9] * 4",
        "numpy.full((4, 1), 9.0)",
        "pandas.Series([9] * 4)",
        "dask.delayed(numpy.full)(4, 9)",
        "distributed.get_client().submit(numpy.full, 4, 9)",
    ],
)
def test_predictions_may_be_lazy_or_a_column(client, engine_of, predict):
    assert engine_of(model(predict=predict)).predict(X).tolist() == [9] * 4


@pytest.mark.parametrize("predict", ["None", "[1, 2]", "x", "['a'] * 4", "[[1], [1, 2]]"])
def test_anything_but_a_number_for_each_sample_is_refused(client, engine_of, predict):
    with pytest.raises(MkscaleError, match=r"for 4 samples\. Return one number for each"):
        engine_of(model(predict=predict)).predict(X)


def test_a_fit_ends_with_the_work_that_it_started_and_cannot_spoil_the_targets(client, engine_of):
    engine = engine_of(model("y[:] = 0; self.job = dask.delayed(time.sleep)(0.3).persist()"))
    start, y = time.monotonic(), np.ones(4)
    engine.fit(X, y)
    assert time.monotonic() - start >= 0.3
    assert y.all()


def strand(dask_scheduler):
    task, gone = (dask_scheduler.new_task(key, None, "released") for key in ("stranded", "gone"))
    task.dependents.add(gone)
    del dask_scheduler.tasks["gone"]


def test_stranded_tasks_are_forgotten_but_a_held_result_is_an_error(client, monkeypatch):
    client.run_on_scheduler(strand)
    cluster.forget_results(client, set())
    assert not known_tasks(client)
    monkeypatch.setattr(cluster, "_HOLDING_SECONDS", 0.8)
    held = client.submit(abs, -1)
    assert held.result() == 1
    with pytest.raises(MkscaleError, match="not in a global or a cache"):
        cluster.forget_results(client, set())
