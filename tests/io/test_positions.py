import numpy as np
import pytest

from mkscale.io.options import ReadOptions
from mkscale.io.source import open_source, within_specimen

VOLUMES = np.arange(3 * 4 * 7 * 9).reshape(3, 4, 7, 9)


def read(source):
    return np.concatenate([piece.read().reshape(-1, *source.grid) for piece in source.pieces])


@pytest.mark.parametrize("tile", [None, (2, 3, 4), (3, 4)])
@pytest.mark.parametrize("name", ["stack.npy", "files"])
def test_each_sample_lies_where_its_origin_and_corner_say(tmp_path, name, tile):
    np.save(tmp_path / "stack.npy", VOLUMES)
    (tmp_path / "files").mkdir()
    for number, volume in enumerate(VOLUMES):
        np.save(tmp_path / "files" / f"{number}.npy", volume)
    whole = open_source(tmp_path / name, ReadOptions(tile=tile))
    fewer = whole.only(np.arange(whole.samples) % 3 > 0)
    fewest = fewer.only(np.arange(fewer.samples) % 2 > 0)
    assert fewest.names == whole.names[2::3]
    for source in (whole, fewer, fewest):
        for sample, origin, corner in zip(
            read(source), source.origins, source.corners, strict=True
        ):
            ends = corner + np.array((1, *source.grid)[-3:])
            assert (sample == VOLUMES[origin][tuple(map(slice, corner, ends))]).all()


def test_only_the_samples_at_the_outside_are_said_to_touch_it(tmp_path):
    np.save(tmp_path / "a.npy", np.arange(36).reshape(6, 6))
    whole = open_source(tmp_path / "a.npy", ReadOptions(tile=(2, 2), outside=0))
    assert whole.only(np.arange(9) < 5).description == "5 samples of 2×2 (4 more are left out)"
    assert within_specimen(whole).only(np.arange(8) < 5).description == (
        "5 samples of 2×2 (1 more touch the outside; 3 more are left out)"
    )
