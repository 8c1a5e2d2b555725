import pickle
import tracemalloc

import numpy as np
import pytest

from mkscale import PropertyModel, TwoPointPCA, synthesize
from mkscale.compute.host import Host
from mkscale.errors import MkscaleError
from mkscale.model.storage import Rows, SpilledRows
from mkscale.model.transformers import checked_memory_limit


@pytest.fixture
def small_tiles(monkeypatch):
    monkeypatch.setattr(SpilledRows, "_TILE_VALUES", 2**14)


@pytest.mark.usefixtures("small_tiles")
def test_spilled_features_take_no_memory_and_give_the_same_answer(monkeypatch):
    monkeypatch.setattr("mkscale.model.storage._HUGE_BYTES", np.inf)  # tracemalloc misses a map.
    x, peaks, models = synthesize(2000, shape=(64, 64)), [], []
    y, features = x.mean(axis=(1, 2)) ** 2, 2000 * 64 * 33 * 4
    for limit in (None, "1MB"):
        tracemalloc.start()
        models.append(PropertyModel(3, 4, memory_limit=limit).fit(x, y))
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < features / 2 < features < peaks[0]
    np.testing.assert_allclose(*(model.pca_.singular_values_ for model in models), 1e-6)
    np.testing.assert_allclose(*(model.predict(x) for model in models), atol=1e-5)


@pytest.mark.usefixtures("small_tiles")
def test_spilled_rows_can_travel():
    values, rows = (
        np.random.default_rng(0).random((70, 1000), np.float32),
        SpilledRows(70, 1000, np.float32),
    )
    for span, tile in rows.tiles(read=False, write=True):
        tile[:] = values[span]
    moved = pickle.loads(pickle.dumps(rows))
    np.testing.assert_array_equal(np.concatenate([t.copy() for _, t in moved.tiles()]), values)


def test_a_scratch_folder_that_cannot_be_written_is_named(monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", "/no/such/folder")
    with pytest.raises(MkscaleError, match=r"/no/such/folder.*TMPDIR"):
        TwoPointPCA(memory_limit="1MB").fit(synthesize(10, shape=(9, 9)))


@pytest.mark.parametrize("size", ["500MB", ".5GB", "5e8", "5E+2 MB", 5e8, 500_000_000])
def test_a_limit_may_be_spelled_as_for_dask(size):
    assert checked_memory_limit(size) == 500_000_000


@pytest.mark.parametrize("size", ["5e2", "1e999", "-5e8", "much"])
def test_a_limit_that_is_no_size_is_refused(size):
    with pytest.raises(ValueError, match="memory_limit"):
        checked_memory_limit(size)


def test_features_that_cannot_be_mapped_raise_a_memory_error():
    with pytest.raises(MemoryError, match="bytes of features"):
        Rows(Host(), 2**30, 2**30, np.float16)
