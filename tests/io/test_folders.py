"""Folders of slices, and folders that hold more than structures."""

import tracemalloc
from pathlib import Path

import dask
import h5py
import numpy as np
import pytest
import tifffile
from PIL import Image

import saving
from mkscale import read_structures
from mkscale.errors import InputError
from mkscale.io.listing import order_dispute, series_numbers
from oracles import random_structures
from saving import assert_reads

pytestmark = [pytest.mark.usefixtures("folder"), pytest.mark.filterwarnings("error::UserWarning")]

VOLUME, OTHER = random_structures(2, (12, 6, 8))


def save_slices(folder, volume=VOLUME, names=None):
    Path(folder).mkdir(parents=True)
    for name, plane in zip(names or range(len(volume)), volume, strict=True):
        Image.fromarray(255 * plane).save(f"{folder}/rec{name}.png")


def test_slices_are_one_volume_if_the_shape_or_the_tile_has_depth():
    save_slices("core")
    assert assert_reads("core", VOLUME[None], shape=(12, 6, 8)).names == ["core"]
    read = assert_reads("core/*.png", VOLUME.reshape(2, 6, 6, 8), tile=(6, 6, 8))
    assert read.names == ["core@0_0_0", "core@6_0_0"]
    assert_reads("core", VOLUME)
    assert_reads("core", VOLUME[:, None], shape=(1, 6, 8))


def test_slices_may_be_named_after_their_height_too():
    save_slices("core", names=[f"_{index}_z={0.0103 * index:.4f}um" for index in range(12)])
    assert_reads("core", VOLUME[None], tile=VOLUME.shape)


def test_each_folder_is_a_volume():
    save_slices("scans/b10", OTHER)
    save_slices("scans/b2")
    read = assert_reads("scans/*/*.png", np.array([VOLUME, OTHER]), shape=(12, 6, 8))
    assert read.names == ["b2", "b10"]


def test_a_scanners_preview_and_log_are_counted_aloud():
    save_slices("core")
    Image.fromarray(VOLUME[0]).save("core/rec_spr.bmp")
    Path("core/rec.log").write_text("Pixel Size (um)=5")
    with pytest.warns(UserWarning, match=r"Passed over 2 files: rec\.log .*rec_spr\.bmp"):
        assert_reads("core", VOLUME[None], shape=(12, 6, 8))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (
            {"shape": (12, 6, 8)},
            "has 11 slices, but `shape` or the model's grid says 12.*between rec4.png and rec6.png",
        ),
        ({"tile": (4, 4, 4)}, "missing between rec4.png and rec6.png"),
    ],
)
def test_a_missing_slice(options, message):
    save_slices("core")
    Path("core/rec5.png").unlink()
    with pytest.raises(InputError, match=message):
        read_structures("core", **options)
    with pytest.warns(UserWarning, match="missing between"):
        assert_reads("core", np.delete(VOLUME, 5, 0)[None], shape=(11, 6, 8))


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (["_0.5", "_0.25", "_0.75", "_1.0"], "order of the slices in core is unclear"),
        (["_-2", "_-1", "_0", "_1"], "unclear"),
        (["a1", "a2", "a3", "b1", "b2"], "not one numbered series"),
        (["1_ch0", "1_ch1", "2_ch0", "2_ch1"], "not one numbered series"),
    ],
)
def test_slices_of_doubtful_order(names, message):
    save_slices("core", VOLUME[: len(names)], names)
    with pytest.raises(InputError, match=message):
        read_structures("core", tile=(2, 2, 2))


def test_a_slice_of_another_size():
    save_slices("core")
    Image.fromarray(VOLUME[0].T).save("core/rec7.png")
    with pytest.raises(InputError, match=r"rec7\.png has the shape \(8, 6\)"):
        read_structures("core", shape=(12, 6, 8))


def test_jpegs_beside_pngs_are_read_with_a_threshold_and_else_counted():
    blocks = np.kron(VOLUME[:4], np.ones((8, 8), np.uint8))
    for index, plane in enumerate(blocks):
        Image.fromarray(255 * plane).save(f"s{index}.{'jpg' if index % 2 else 'png'}")
    assert_reads(".", blocks, threshold=127)
    with pytest.warns(UserWarning, match=r"2 files: s1\.jpg, s3\.jpg \(JPEG, which needs `thr"):
        assert_reads(".", blocks[::2])


def test_previews_and_copies_for_other_programs_are_no_further_samples():
    tifffile.imwrite("a.tif", VOLUME)
    saving.by_nibabel("a.nii.gz", VOLUME)
    saving.by_itk(compressed=False)("b.mhd", OTHER)
    Image.fromarray(VOLUME[0]).save("overview.jpg")
    VOLUME[:2].tofile("dark.raw")
    with pytest.warns(UserWarning, match=r"3 files: a\.nii\.gz.*dark\.raw.*overview\.jpg"):
        read = assert_reads(".", np.array([VOLUME, OTHER]), threshold=0.5)
    assert read.names == ["a.tif", "b.mhd"]


def test_a_preview_does_not_displace_the_scans():
    for index, volume in enumerate([VOLUME, OTHER]):
        saving.by_pynrrd("gzip")(f"{index}.nrrd", volume)
    Image.fromarray(VOLUME[0]).save("preview.png")
    with pytest.warns(UserWarning, match=r"1 file: preview\.png"):
        assert_reads(".", np.array([VOLUME, OTHER]))


def test_slices_of_two_pixel_sizes():
    for index, plane in enumerate(VOLUME):
        saving.imagej(f"{index}.tif", plane, (2, 2) if index < 9 else (4, 4))
    with pytest.raises(InputError, match=r"9\.tif has pixels of .*4×4 nm"):
        read_structures(".", shape=VOLUME.shape)
    assert_reads(".", VOLUME[None], shape=VOLUME.shape, spacing="3nm")


def test_a_number_after_a_dot_is_no_suffix_of_a_folder():
    save_slices("run.2")
    save_slices("run.10", OTHER)
    names = assert_reads("*/*.png", np.stack([VOLUME, OTHER]), shape=VOLUME.shape).names
    assert order_dispute(names) is None
    assert series_numbers(names) == [2, 10]


def test_a_file_that_another_links_to_is_still_a_structure():
    for name, volume in [("s0.h5", VOLUME), ("s1.h5", OTHER)]:
        with h5py.File(name, "w") as file:
            file["x"] = volume
    with h5py.File("s2.h5", "w") as file:
        file["x"] = h5py.ExternalLink("s0.h5", "x")
    assert_reads(".", np.stack([VOLUME, OTHER, VOLUME]))


def test_one_threshold_for_two_bit_depths():
    tifffile.imwrite("a.tif", VOLUME)
    tifffile.imwrite("b.tif", VOLUME.astype(np.uint16))
    with pytest.warns(UserWarning, match=r"a\.tif has 8 bits and b\.tif has 16 bits"):
        read_structures(".", threshold=0.5)


@pytest.mark.parametrize(
    "name", ["a.raw", "itk.nrrd", "gzip.nrrd", "itk.nii", "two.nii.gz", "slices"]
)
def test_a_large_volume_is_read_in_pieces(name, monkeypatch):
    for module in ("tiling", "source"):
        monkeypatch.setattr(f"mkscale.io.{module}.PIECE_VOXELS", 2**16)
    monkeypatch.setattr("mkscale.io.formats.base.CHUNK_BYTES", 2**17)
    monkeypatch.setattr("mkscale.io.formats.base.MOST_IN_MEMORY", 2**20)
    # Python now and then rebuilds its 8 MB table of interned strings, which pathlib fills.
    monkeypatch.setattr("sys.intern", str)
    volume = np.zeros((40, 400, 400), np.uint8)
    volume[30, 399, 399] = 1
    savers = saving.WITH_SPACING | {"a.raw": lambda path, x: x.tofile(path), "slices": save_slices}
    savers[name](name, volume)
    options = {"shape": volume.shape, "tile": (2, 400, 400)}
    read_structures(name, threshold=0, **options).x[0].compute()  # Imports are not to count.
    tracemalloc.start()
    with dask.config.set(scheduler="sync"):
        found = read_structures(name, **options).x.max(axis=(1, 2, 3)).compute()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert found.nonzero() == ([15],)
    assert peak < volume.nbytes / 2


def test_one_slice_of_more_bits_gets_a_warning_without_a_threshold_too():
    for name, dtype in [("s1.tif", np.uint8), ("s2.tif", np.uint16)]:
        tifffile.imwrite(name, np.eye(5, dtype=dtype) * np.iinfo(dtype).max)
    with pytest.warns(UserWarning, match=r"s1\.tif has 8 bits and s2\.tif has 16 bits"):
        assert read_structures(".", shape=(2, 5, 5)).phases == [0, 255, 65535]


@pytest.mark.parametrize(
    ("odd", "depth"),
    [
        (np.eye(5, dtype=bool), "1 bit"),
        (np.eye(5, dtype="i2"), "16 bits with a sign"),
        (np.eye(5, dtype="f8"), "64 bits in floating point"),
        (np.dstack([np.eye(5, dtype="u2")] * 3), "16 bits"),
    ],
)
def test_one_slice_of_another_type_gets_a_warning(odd, depth):
    tifffile.imwrite("s1.tif", 255 * np.eye(5, dtype="u1"))
    tifffile.imwrite("s2.tif", odd, photometric="rgb" if odd.ndim == 3 else "minisblack")
    with pytest.warns(UserWarning, match=rf"s1\.tif has 8 bits and s2\.tif has {depth}\."):
        read_structures(".", shape=(2, 5, 5), threshold=127)


@pytest.mark.parametrize(
    ("suffix", "modes"), [("tif", ["L", "RGB"]), ("png", ["L", "RGB", "P", "1"])]
)
def test_slices_whose_colours_have_the_same_scale_as_grey_get_none(suffix, modes):
    for number, mode in enumerate(modes):
        Image.fromarray(255 * VOLUME[number]).convert(mode).save(f"s{number}.{suffix}")
    volume = VOLUME[: len(modes)]
    assert_reads(".", volume[None], shape=volume.shape)
