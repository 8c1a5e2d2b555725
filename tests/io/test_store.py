import json
from unittest import mock

import numpy as np
import pytest
import zarr

from mkscale import TwoPointPCA
from mkscale.compute.host import Host
from mkscale.errors import InputError
from mkscale.io import store as store_module
from mkscale.io.store import Store, rechunk, write_dataset
from oracles import random_structures

X = random_structures(2100, (4, 5), phases=3)
PHASES = {"phases": [0, 1, 2]}


@pytest.fixture
def store(tmp_path, monkeypatch):
    monkeypatch.setattr(store_module, "STORED_CHUNK_VOXELS", 130 * 20)
    sorted_categories = np.arange(len(X)) * 4 // len(X)
    write_dataset(tmp_path / "a.zarr", X.__getitem__, (4, 5), sorted_categories, PHASES)
    return Store(tmp_path / "a.zarr")


def test_a_prefix_of_a_sorted_dataset_is_a_fair_subset(store):
    order = store.column("sample")
    assert sorted(order) == list(range(len(X)))
    np.testing.assert_array_equal(store.read(0, len(X)), X[order])
    shares = np.bincount(store.column("category")[:525]) / 525
    np.testing.assert_allclose(shares, 0.25, atol=0.05)


@pytest.mark.parametrize(("samples", "chunks"), [(2000, 48), (2100, 1), (7, 7), (391, 3), (10, 6)])
def test_rechunking_gives_exactly_the_chunks_and_keeps_every_voxel(store, samples, chunks):
    path = store.path.with_name("b.zarr")
    rechunk(store, path, samples, chunks)
    lazy = Store(path).lazy(0, samples)
    assert len(lazy.chunks[0]) == zarr.open_array(path / "bits").nchunks == chunks
    assert np.ptp(lazy.chunks[0]) <= 1
    np.testing.assert_array_equal(lazy.compute(), X[store.column("sample")[:samples]])


@pytest.mark.parametrize("piecemeal", [False, True])
def test_regrouping_gives_the_chunks_and_decodes_each_stored_one_once(
    store, piecemeal, monkeypatch
):
    rows, expected = [7, 123, 400, 1], X[store.column("sample")[:531]]
    lazy = store.regrouped(rows, piecemeal=piecemeal)
    blocks = [block.compute() for block in lazy.to_delayed().ravel()]
    np.testing.assert_array_equal(np.concatenate(blocks), expected)
    assert list(lazy.chunks[0]) == list(map(len, blocks)) == rows
    spy = mock.Mock(wraps=store_module.read_region)
    monkeypatch.setattr(store_module, "read_region", spy)
    monkeypatch.setattr(Host, "batch_size", lambda *_: 9)
    found = TwoPointPCA().fit(lazy).singular_values_
    np.testing.assert_allclose(found, TwoPointPCA().fit(expected).singular_values_, 1e-6)
    assert spy.call_count == 1 + 1 + 4 + 1


def test_any_range_of_a_padded_store_reads_right(store):
    rechunk(store, store.path.with_name("b.zarr"), 100, 7)
    padded, expected = Store(store.path.with_name("b.zarr")), X[store.column("sample")]
    rng = np.random.default_rng(0)
    for _ in range(15):
        start, stop = sorted(rng.choice(101, 2, replace=False).tolist())
        np.testing.assert_array_equal(padded.read(start, stop), expected[start:stop])
        lazy = padded.lazy(start, stop, most_rows=4)
        assert max(lazy.chunks[0]) <= 4
        np.testing.assert_array_equal(lazy.compute(), expected[start:stop])


@pytest.mark.parametrize("phases", [1, 2, 3, 4, 5, 17, 256])
def test_a_packed_copy_keeps_every_phase_and_gives_the_same_model(tmp_path, phases):
    x = np.random.default_rng(0).integers(phases, size=(30, 5, 7), dtype=np.uint8)
    write_dataset(tmp_path / "a", x.__getitem__, (5, 7), np.zeros(30), {"phases": [0] * phases})
    rechunk(source := Store(tmp_path / "a"), tmp_path / "b", 30, 4)
    np.testing.assert_array_equal((copy := Store(tmp_path / "b")).read(0, 30), source.read(0, 30))
    if phases == 3:
        lazy, plain = copy.lazy(0, 30, packed=True), source.read(0, 30)
        scores = TwoPointPCA().fit(lazy).transform(lazy).compute()
        np.testing.assert_allclose(scores, TwoPointPCA().fit_transform(plain), atol=1e-4)


def test_a_store_of_version_1_still_opens(tmp_path):
    header = {"format": "mkscale-structures", "format_version": 1, "rows": [3, 2, 2]}
    group = zarr.create_group(tmp_path / "old", attributes=header)
    group.create_array("x", data=X[:8], chunks=(3, 4, 5))
    np.testing.assert_array_equal(Store(tmp_path / "old").read(0, 7), X[[0, 1, 2, 3, 4, 6, 7]])


def test_a_damaged_packed_chunk_is_an_error(store):
    rechunk(store, path := store.path.with_name("b.zarr"), 50, 2)
    file = path / "bits/c/1/0/0"
    file.write_bytes(bytes(len(file.read_bytes())))
    with pytest.raises(InputError, match="damaged"):
        Store(path).read(0, 50)


def test_a_chunk_of_zeros_is_not_taken_for_missing(tmp_path):
    zeros = np.zeros((3, 2, 2), np.uint8)
    write_dataset(tmp_path / "z.zarr", zeros.__getitem__, (2, 2), np.zeros(3, int), {})
    np.testing.assert_array_equal(Store(tmp_path / "z.zarr").read(0, 3), zeros)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda file: file.unlink(), "is missing"),
        (lambda file: file.write_bytes(file.read_bytes()[:200]), "damaged"),
        (lambda file: file.write_bytes(b""), "damaged"),
    ],
)
def test_a_damaged_chunk_is_an_error_and_never_zeros(store, damage, message):
    lazy = store.lazy(0, 500)
    damage(store.path / "x/c/2/0/0")
    with pytest.raises(InputError, match=message):
        lazy.compute()
    with pytest.raises(InputError, match=message):
        rechunk(store, store.path.with_name("b.zarr"), 500, 4)
    assert [path.name for path in store.path.parent.iterdir()] == ["a.zarr"]


def test_a_failed_rewrite_keeps_the_old_store(store):
    def failing(rows):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        write_dataset(store.path, failing, (4, 5), np.zeros(5, int), {})
    assert len(Store(store.path).read(0, len(X))) == len(X)


def test_a_store_without_its_header_is_refused(store):
    (store.path / "zarr.json").unlink()
    with pytest.raises(InputError, match="not a complete store"):
        Store(store.path)


def test_a_later_format_is_refused(store):
    header = json.loads((store.path / "zarr.json").read_text())
    header["attributes"]["format_version"] += 1
    (store.path / "zarr.json").write_text(json.dumps(header))
    with pytest.raises(InputError, match="Upgrade mkscale"):
        Store(store.path)


@pytest.mark.parametrize("output", [".", "x", ".."])
def test_an_output_that_overlaps_the_input_is_refused(store, output):
    with pytest.raises(InputError, match="overwrite its input"):
        rechunk(store, store.path / output, 10, 2)
