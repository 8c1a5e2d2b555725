"""Cells of each kind of features and of regressor."""

from pathlib import Path

import numpy as np
import pytest

from in_process import Study
from mkscale import PropertyModel, synthesize
from mkscale.files import read_json
from mkscale.io.store import Store
from mkscale.study.measure.cluster import local_cluster
from mkscale.study.measure.stages import Stage
from studies import small_study

pytestmark = pytest.mark.usefixtures("folder", "one_worker")


@pytest.fixture(scope="module")
def one_worker(tmp_path_factory):
    with local_cluster(1, 1, None, tmp_path_factory.mktemp("dask")):
        yield


def check_cells(model, stages, dataset=None, spacing=None):
    """Each cell must predict what the library does from the same rows."""
    results = str(Path("results").absolute())  # The worker has another working folder.
    study = Study(small_study(*stages, model=model, dataset=dataset, results_dir=results))
    assert len(study.cells) == len(stages)
    for job in study.cells.values():
        job.prepare()
    x = Store(study.layout.structures("small").parent).read(0, 75)
    y = read_json(study.layout.targets("small"), "targets")["values"]
    expected = PropertyModel(**model).fit(x[:60], y[:60], spacing=spacing).predict(x[60:])
    reference = read_json(study.layout.reference("small", 60), "reference")
    has_pca = model["features"] == "two_point"
    assert (reference["singular_values"] is not None) == has_pca
    for job in study.cells.values():
        stage = Stage(job.spec)
        stage.prepare()()
        accuracy = stage.accuracy()
        np.testing.assert_allclose(stage.holdout["prediction"], expected, 2e-3)
        assert 0 < accuracy["r2_volume_fraction"] < 1
        assert ("score_1" in stage.holdout) == has_pca
        for name in ("singular_values", "singular_value_error", "converged"):
            assert (accuracy[name] is not None) == has_pca


@pytest.mark.parametrize(
    ("model", "more"),
    [
        ({"features": "response", "regressor": "gp"}, {"layout": "stored", "chunks": 7}),
        ({"features": "response", "n_components": 4, "degree": 1}, {"chunks": 1}),
        ({"features": "two_point", "regressor": "gp"}, {"stage": "pca"}),
    ],
)
def test_a_cell_predicts_what_the_library_does(model, more):
    check_cells(model, [{"stage": "fit"}, {"stage": "predict"}, more])


def test_response_features_get_the_spacing_of_the_voxels():
    np.save("x.npy", synthesize(75, shape=(9, 9)))
    dataset = {"source": "x.npy", "spacing": [1, 3], "target": {"property": "conductivity"}}
    check_cells({"features": "response", "degree": 2}, [{}], dataset, spacing=(1, 3))
