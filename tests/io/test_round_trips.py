"""However a volume is saved, it reads back equal; and cut short, it is equal or refused."""

import logging
import warnings
from pathlib import Path

import numpy as np
import pytest

from mkscale import read_structures
from mkscale.errors import InputError
from saving import ARRAYS, IMAGES, VOLUMES, WITH_SPACING, assert_reads

pytestmark = pytest.mark.usefixtures("folder")


def slices_as(name):
    def save(folder, x):
        Path(folder).mkdir()
        for index, plane in enumerate(x):
            (IMAGES | WAYS)[name](f"{folder}/{index}-{name}", plane)

    return save


WAYS = ARRAYS | VOLUMES | {"a.raw": lambda path, x: x.tofile(path)}
WAYS |= {f"slices of {name} files": slices_as(name) for name in ("grey.png", "lzw.tif", "a.raw")}
BYTES_ONLY = ("slices of grey.png files",)


def saved(name, seed):
    """The phase indices of a random volume, their stored values, and the options that it needs."""
    rng = np.random.default_rng([seed, *name.encode()])
    dtype = "uint8" if name in BYTES_ONLY else str(rng.choice(["uint8", "uint16", "float32"]))
    values = np.sort(rng.choice(250, 3, replace=False)).astype(dtype)
    x = rng.integers(0, 3, rng.integers(5, 12, 3))
    WAYS[name](name, values[x])
    return x, values.tolist(), {"shape": x.shape, "dtype": dtype if "raw" in name else None}


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("name", WAYS)
def test_a_volume_reads_back_equal_in_pieces_of_any_size(name, seed, monkeypatch):
    x, values, options = saved(name, seed)
    monkeypatch.setattr("mkscale.io.tiling.PIECE_VOXELS", 30 * 5**seed)
    monkeypatch.setattr("mkscale.io.formats.base.MOST_IN_MEMORY", 2**20 * seed)
    with warnings.catch_warnings(action="error", category=UserWarning):
        assert assert_reads(name, x[None], **options).phases == values
        tiles = [
            x[i : i + 2, j : j + 3, k : k + 4]
            for i, j, k in np.argwhere(np.ones(np.floor_divide(x.shape, (2, 3, 4)))) * (2, 3, 4)
        ]
        assert_reads(name, np.array(tiles), tile=(2, 3, 4), phases=values, **options)


@pytest.mark.parametrize("name", WAYS | IMAGES)
def test_a_cut_file_is_refused_or_equal(name, caplog):
    if name in IMAGES:
        x = np.random.default_rng(0).integers(0, 3, (9, 8), np.uint8)
        IMAGES[name](name, x)
        options = {"shape": x.shape} if name.endswith((".txt", ".csv")) else {}
    else:
        x, _, options = saved(name, 0)
        # Without a shape, a stack that lost its last pages could pass for a smaller one.
        options = {} if name in VOLUMES else options
    whole, rng, refused = read_structures(name, **options), np.random.default_rng(0), 0
    files = sorted(path for path in Path().rglob("*") if path.is_file())
    for file in [files[index] for index in rng.choice(len(files), 24)]:
        content = file.read_bytes()
        near_the_end = len(content) - rng.integers(1, 9)
        file.write_bytes(
            content[: rng.choice([0, near_the_end, *rng.integers(len(content), size=6)])]
        )
        try:
            read = assert_reads(name, x[None], **options)
            assert (read.phases, read.spacing) == (whole.phases, whole.spacing)
        except InputError:
            refused += 1
        file.write_bytes(content)
    assert refused
    assert not [record for record in caplog.records if record.levelno >= logging.WARNING]


@pytest.mark.parametrize("name", WITH_SPACING)
def test_a_stated_voxel_size_follows_its_axes(name):
    x = np.random.default_rng(0).integers(0, 2, (5, 6, 7), np.uint8)
    WITH_SPACING[name](name, x, (50, 12.5, 10))
    assert assert_reads(name, x[None]).spacing == (50, 12.5, 10)
    assert assert_reads(name, x, shape=(6, 7)).spacing == (12.5, 10)
    assert read_structures(name, tile=(2, 2)).spacing == (12.5, 10)
