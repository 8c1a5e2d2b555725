import itertools
from dataclasses import replace

import numpy as np
import pytest
import scipy.io
import tifffile

from mkscale.errors import InputError
from mkscale.io.options import ReadOptions
from mkscale.io.phases import PhaseMap
from mkscale.io.source import lazy_indices, open_source, within_specimen

VOLUME = np.arange(11 * 9 * 13, dtype=np.uint16).reshape(11, 9, 13)


def sliced(scan, tile, stride):
    starts = [range(0, n - t + 1, s) for n, t, s in zip(scan.shape, tile, stride, strict=True)]
    return {
        corner: scan[tuple(map(slice, corner, np.add(corner, tile)))]
        for corner in itertools.product(*starts)
    }


@pytest.mark.parametrize("piece_voxels", [1, 300, 2**22])
@pytest.mark.parametrize("name", ["v.tif", "v.mat"])
@pytest.mark.parametrize(
    ("tile", "stride", "in_full"),
    [
        ((4, 3, 5), [1], (1, 1, 1)),
        ((4, 3, 5), [3, 2, 4], (3, 2, 4)),
        ((2, 3, 2), [5], (5, 5, 5)),
        ((2, 3, 2), [50, 1, 2], (50, 1, 2)),
        ((3, 5), [2], (1, 2, 2)),
        ((3, 5), [4, 2, 7], (4, 2, 7)),
    ],
)
def test_tiles_are_the_slices_at_each_step(
    tmp_path, monkeypatch, name, piece_voxels, tile, stride, in_full
):
    monkeypatch.setattr("mkscale.io.tiling.PIECE_VOXELS", piece_voxels)
    tifffile.imwrite(tmp_path / "v.tif", VOLUME, compression="zlib")
    scipy.io.savemat(tmp_path / "v.mat", {"v": VOLUME})
    source = open_source(tmp_path / name, ReadOptions(tile=tile, outside=1), stride=stride)
    tiles = sliced(VOLUME, (1, *tile)[-3:], in_full)
    if share := 1 - len(np.unique(list(tiles.values()))) / VOLUME.size:
        assert f"leave out {share:.1%}" in source.description
    source = within_specimen(source)
    tiles = {corner: values for corner, values in tiles.items() if 1 not in values}
    assert source.corners.tolist() == list(map(list, tiles))
    assert source.names == [f"{name}@{z}_{y}_{x}" for z, y, x in tiles]
    read = [piece.read() for piece in source.pieces]
    assert np.array_equal(np.concatenate(read), list(tiles.values()))
    assert max(part.size for part in read) <= max(piece_voxels, np.prod(tile))


def test_each_entry_of_a_stack_is_cut(tmp_path, monkeypatch):
    monkeypatch.setattr("mkscale.io.tiling.PIECE_VOXELS", 300)
    np.save(tmp_path / "v.npy", VOLUME)
    source = open_source(tmp_path / "v.npy", ReadOptions(shape=(9, 13), tile=(4, 4)), stride=[3, 2])
    tiles = [tile for image in VOLUME for tile in sliced(image, (4, 4), (3, 2)).values()]
    assert np.array_equal(np.concatenate([piece.read() for piece in source.pieces]), tiles)


def test_a_slab_is_not_decoded_again_for_each_piece(tmp_path, monkeypatch):
    monkeypatch.setattr("mkscale.io.tiling.PIECE_VOXELS", 8 * 32**2)
    np.save(tmp_path / "v.npy", np.zeros((64, 32, 32), np.uint8))
    source = open_source(tmp_path / "v.npy", ReadOptions(tile=(8, 8, 8)), stride=[2])
    (scan,), rows = source.scans, []

    def take(index):
        rows.append(len(values := scan.array.take(index)))
        return values

    counted = replace(source, scans=[replace(scan, array=replace(scan.array, take=take))])
    assert len(counted.pieces) > 300
    lazy_indices(counted, PhaseMap([0])).compute(scheduler="synchronous")
    assert sum(rows) < 5 * 64


@pytest.mark.parametrize(
    ("shape", "tile", "stride", "message"),
    [
        ((9, 9, 9), (4, 4, 4), [2, 2], "2,2 has fewer axes"),
        ((9, 9), (4, 4), [2, 2, 2], "2,2,2 has more axes"),
        ((9, 9), None, [2], "Give `tile`"),
        ((1500, 1500), (4, 4), [1], "2,241,009 samples.*larger `stride`"),
    ],
)
def test_a_wrong_stride_is_explained(tmp_path, shape, tile, stride, message):
    np.save(tmp_path / "v.npy", np.zeros(shape, np.uint8))
    with pytest.raises(InputError, match=message):
        open_source(tmp_path / "v.npy", ReadOptions(tile=tile), stride=stride)
