"""Files that say what their axes are: TIFF in its dialects, OME-Zarr and ilastik's HDF5."""

import itertools
import json
import logging
from pathlib import Path

import h5py
import numpy as np
import pytest
import tifffile
import zarr
from PIL import Image

import saving
from mkscale import read_structures
from mkscale.errors import InputError
from mkscale.io.options import Expected, ReadOptions
from mkscale.io.source import open_source
from oracles import random_structures
from saving import assert_reads

pytestmark = [pytest.mark.usefixtures("folder"), pytest.mark.filterwarnings("error::UserWarning")]

X = random_structures(5, (6, 8, 10))
VOLUME = X[0]
DIALECTS = {"a.tif": {"imagej": True}, "a.ome.tif": {}}


@pytest.mark.parametrize("name", DIALECTS)
def test_a_volume_saved_without_axes(name):
    tifffile.imwrite(name, VOLUME, **DIALECTS[name])
    assert_reads(name, VOLUME[None])
    assert_reads(name, VOLUME, shape=(8, 10))
    tifffile.imwrite(name, X, **DIALECTS[name])
    assert_reads(name, X, shape=VOLUME.shape)


@pytest.mark.parametrize("name", DIALECTS)
def test_a_few_planes_may_be_channels_or_slices(name):
    tifffile.imwrite(name, VOLUME[:2], **DIALECTS[name])
    with pytest.raises(InputError, match=r"2 channels. Set `key` to channel=0.*`shape` to 2,8,10"):
        read_structures(name)
    assert_reads(name, VOLUME[None, :2], shape=(2, 8, 10))
    assert_reads(name, VOLUME[None, 1], key="channel=1")
    with pytest.raises(InputError, match=r"asks for channel 2, but .* has 2, counted from 0"):
        read_structures(name, key="channel=2")


def test_named_channels_are_never_taken_for_depth():
    notes = {"axes": "CYX", "Channel": {"Name": ["Fe", "Ni", "Cr", "Mo", "Mn", "Si"]}}
    tifffile.imwrite("a.ome.tif", VOLUME, metadata=notes)
    tifffile.imwrite(
        "a.tif", VOLUME, imagej=True, metadata={"mode": "composite", "Ranges": [0, 1] * 6}
    )
    for name in DIALECTS:
        with pytest.raises(InputError, match="6 channels"):
            read_structures(name)


@pytest.mark.parametrize("mode", ["grayscale", "composite"])
def test_the_default_mode_of_any_tifffile_makes_no_channels(mode):
    tifffile.imwrite("a.tif", VOLUME, imagej=True, metadata={"mode": mode})
    assert_reads("a.tif", VOLUME[None])


@pytest.mark.parametrize("compression", [None, "zlib"])
@pytest.mark.parametrize("order", list(itertools.permutations("TZC")))
def test_each_order_of_time_depth_and_channels(order, compression):
    axes, stored = "".join(order) + "YX", np.stack([1 - X, X], axis=2)
    stored = stored.transpose(["TZCYX".index(axis) for axis in axes])
    tifffile.imwrite("a.ome.tif", stored, metadata={"axes": axes}, compression=compression)
    assert_reads("a.ome.tif", X, key="channel=1")
    assert_reads("a.ome.tif", 1 - X[None, 3], key="time=3,channel=0")
    with pytest.raises(InputError, match=r"2 channels. Set `key`"):
        read_structures("a.ome.tif")


def test_depth_need_not_be_stored_first():
    notes = {"axes": "XYZ"}
    tifffile.imwrite(
        "a.tif", VOLUME.T, metadata=notes, photometric="minisblack", compression="zlib"
    )
    assert_reads("a.tif", VOLUME[None])


def test_a_time_series_is_depth_only_aloud():
    tifffile.imwrite("a.tif", VOLUME, imagej=True, metadata={"axes": "TYX"})
    with pytest.warns(UserWarning, match=r"time.*`shape` to 8,10 for images"):
        assert_reads("a.tif", VOLUME[None])
    assert_reads("a.tif", VOLUME, shape=(8, 10))


@pytest.mark.parametrize("metadata", [None, {}])
@pytest.mark.parametrize("first", [False, True])
def test_a_thumbnail_is_no_slice(metadata, first):
    with tifffile.TiffWriter("a.tif") as file:
        for part in [VOLUME, VOLUME[0, :3, :5]][:: -1 if first else 1]:
            file.write(part, metadata=metadata)
    assert_reads("a.tif", VOLUME[None])


@pytest.mark.parametrize("name", ["a.tif", "a.ome.tif"])
def test_a_second_series(name):
    def save(second):
        with tifffile.TiffWriter(name) as file:
            for part in (VOLUME, second):
                file.write(part, metadata={"axes": "ZYX"})

    save(X[1, :5, :5, :5])
    with pytest.warns(UserWarning, match=r"Only series 0.*`key` to 1"):
        assert_reads(name, VOLUME[None])
    save(X[1])
    with pytest.raises(InputError, match=r"\['0', '1'\]. Set `key`"):
        read_structures(name)
    assert_reads(name, X[None, 1], key="1")


def test_pages_keep_their_order_whatever_their_compression():
    with tifffile.TiffWriter("a.tif") as file:
        for index, page in enumerate(VOLUME):
            file.write(page, metadata=None, compression="zlib" if index % 2 else None)
    assert_reads("a.tif", VOLUME[None])


def test_a_page_of_another_size_is_not_skipped():
    with tifffile.TiffWriter("a.tif") as file:
        for index, page in enumerate(VOLUME):
            file.write(page[:3, :5] if index == 2 else page, metadata=None)
    with pytest.raises(InputError, match="page 3 differs in size"):
        read_structures("a.tif")


def one_ome_file_for_each_slice():
    planes = "".join(
        f'<TiffData FirstZ="{z}" IFD="0" PlaneCount="1">'
        f'<UUID FileName="z{z}.ome.tif">urn:uuid:{z}</UUID></TiffData>'
        for z in range(6)
    )
    for z, plane in enumerate(VOLUME):
        xml = (
            f'<OME xmlns="http://www.openmicroscopy.org/Schemas/OME/2016-06" UUID="urn:uuid:{z}">'
            '<Image ID="Image:0"><Pixels ID="Pixels:0" DimensionOrder="XYZCT" Type="uint8" '
            'SizeX="10" SizeY="8" SizeZ="6" SizeC="1" SizeT="1">'
            f'<Channel ID="Channel:0:0" SamplesPerPixel="1"/>{planes}</Pixels></Image></OME>'
        )
        tifffile.imwrite(f"z{z}.ome.tif", plane, description=xml, metadata=None)


def test_one_ome_file_for_each_slice_is_one_volume():
    one_ome_file_for_each_slice()
    for source in (".", "z3.ome.tif", "*.tif"):
        assert_reads(source, VOLUME[None])
    assert_reads(".", VOLUME[None], shape=VOLUME.shape)
    Path("z4.ome.tif").unlink()
    with pytest.raises(InputError, match="missing"):
        read_structures(".")


@pytest.mark.parametrize("level", [logging.NOTSET, logging.CRITICAL])
@pytest.mark.parametrize("damage", ["planes", "pages", "tile"])
def test_what_a_tiff_lacks_is_no_phase(damage, level, caplog):
    caplog.set_level(level, "tifffile")
    if damage == "planes":
        tifffile.imwrite("a.tif", VOLUME, ome=True, metadata={"axes": "ZYX"})
        xml = tifffile.tiffcomment("a.tif")
        tifffile.tiffcomment("a.tif", xml.replace('SizeZ="6"', 'SizeZ="9"'))
    elif damage == "pages":
        saving.tiff_by_pillow("a.tif", VOLUME)
        with tifffile.TiffFile("a.tif") as file:
            end = file.pages[4].offset
        Path("a.tif").write_bytes(Path("a.tif").read_bytes()[:end])
    else:
        tiles = iter([np.ones((16, 16), np.uint8), None])
        tifffile.imwrite("a.tif", tiles, shape=(16, 32), dtype="u1", tile=(16, 16))
    with pytest.raises(InputError, match=r"missing|cut short|never written"):
        read_structures("a.tif")


@pytest.mark.parametrize("version", [2, 3])
def test_ome_zarr(version):
    saving.ome_zarr("two.zarr", X[:2], (4, 2, 1), axes="czyx", version=version)
    for source, key in [("two.zarr", None), ("two.zarr", "0"), ("two.zarr/0", None)]:
        with pytest.raises(InputError, match="2 channels"):
            read_structures(source, key=key)
    assert str(assert_reads("two.zarr", X[None, 1], key="channel=1").spacing) == "4×2×1 µm"
    assert_reads("two.zarr", X[None, 1, :, ::2, ::2], key="1,channel=1")
    saving.ome_zarr("turned.zarr", VOLUME.T[None], (1, 2, 4), axes="cxyz", version=version)
    assert assert_reads("turned.zarr", VOLUME[None]).spacing == (4, 2, 1)
    saving.ome_zarr("times.zarr", X[:, None], axes="tczyx", version=version)
    assert_reads("times.zarr", X)
    saving.ome_zarr("film.zarr", VOLUME[:, None, None], axes="tczyx", version=version)
    assert_reads("film.zarr", VOLUME)
    saving.ome_zarr("times.zarr/labels/pores", 1 - X, axes="tzyx", version=version)
    assert_reads("times.zarr/labels/pores", 1 - X)


@pytest.mark.parametrize(
    "names", [("k", "j", "i"), ("a", "b", "c"), ("depth", "Y", "X"), ("slice", "z", "x")]
)
def test_the_space_of_an_ome_zarr_may_have_any_names(names):
    saving.ome_zarr("a.zarr", VOLUME[None], (4, 2, 1), axes="tzyx")
    notes = json.loads(Path("a.zarr/zarr.json").read_text())
    for axis, name in zip(
        notes["attributes"]["ome"]["multiscales"][0]["axes"][1:], names, strict=True
    ):
        axis["name"] = name
    Path("a.zarr/zarr.json").write_text(json.dumps(notes))
    assert str(assert_reads("a.zarr", VOLUME[None]).spacing) == "4×2×1 µm"


def test_ilastiks_volume_is_no_stack_of_images():
    with h5py.File("a.h5", "w") as file:
        file["exported_data"] = VOLUME[..., None]
        tags = {"axes": [{"key": axis} for axis in "zyxc"]}
        file["exported_data"].attrs["axistags"] = json.dumps(tags)
    assert_reads("a.h5", VOLUME[None])


def test_labelled_channels_are_no_samples():
    with h5py.File("a.h5", "w") as file:
        for axis, label in zip(file.create_dataset("x", data=X).dims, "czyx", strict=True):
            axis.label = label
    zarr.create_array("a.zarr", data=X, dimension_names=list("czyx"))
    zarr.create_group("b.zarr").create_array("x", data=X, dimension_names=list("czyx"))
    for name in ("a.h5", "a.zarr", "b.zarr"):
        with pytest.raises(InputError, match="5 channels"):
            read_structures(name)
        assert_reads(name, X[None, 2], key="channel=2")
    zarr.create_group("c.zarr").create_array("x", data=X)
    with pytest.raises(InputError, match="does not say what its axes are"):
        read_structures("c.zarr", key="channel=2")


def test_planes_of_colour_are_slices_only_aloud():
    tifffile.imwrite("a.tif", VOLUME[:3], photometric="rgb", planarconfig="separate")
    with pytest.warns(UserWarning, match="3 planes of colour"):
        assert_reads("a.tif", VOLUME[None, :3])
    assert_reads("a.tif", VOLUME[None, :3], shape=(3, 8, 10))
    assert_reads("a.tif", VOLUME[None, 1], key="channel=1")
    tifffile.imwrite("a.tif", X[:, :3], photometric="rgb", planarconfig="separate")
    with pytest.warns(UserWarning, match="3 planes of colour.*`shape` to 3,8,10"):
        assert_reads("a.tif", X[:, :3])


@pytest.mark.parametrize("images", [X[:3], X[:3, :1]])
def test_each_file_of_an_ome_set_gives_its_own_image(images):
    depth = images.shape[1]
    listed = "".join(
        f'<Image ID="Image:{n}"><Pixels ID="Pixels:{n}" DimensionOrder="XYZCT" Type="uint8" '
        f'SizeX="10" SizeY="8" SizeZ="{depth}" SizeC="1" SizeT="1">'
        f'<Channel ID="Channel:{n}:0" SamplesPerPixel="1"/><TiffData PlaneCount="{depth}">'
        f'<UUID FileName="p{n}.ome.tif">urn:uuid:{n}</UUID></TiffData></Pixels></Image>'
        for n in range(3)
    )
    for n, image in enumerate(images):
        schema = "http://www.openmicroscopy.org/Schemas/OME/2016-06"
        xml = f'<OME xmlns="{schema}" UUID="urn:uuid:{n}">{listed}</OME>'
        tifffile.imwrite(f"p{n}.ome.tif", image, description=xml, metadata=None)
    assert_reads(".", images.squeeze())
    assert_reads("p2.ome.tif", images.squeeze()[2:])
    with pytest.raises(InputError, match="no key '1'"):
        read_structures("p0.ome.tif", key="1")


def test_grey_images_that_are_labelled_as_times_stay_images():
    with h5py.File("a.h5", "w") as file:
        dataset = file.create_dataset("x", data=VOLUME[..., None])
        for axis, label in zip(dataset.dims, "tyxc", strict=True):
            axis.label = label
    assert_reads("a.h5", VOLUME)


@pytest.mark.parametrize("name", ["a.tif", "a.png"])
def test_one_colour_is_picked_by_the_key_or_as_the_model_had_it(name):
    red, green, blue = 255 * VOLUME[:3]
    Image.fromarray(np.stack([red, green, blue], axis=-1)).save(name)
    assert_reads(name, VOLUME[None, 1], key="channel=1")
    remembered = open_source(Path(name), ReadOptions(), expected=Expected(key="channel=2"))
    np.testing.assert_array_equal(remembered.pieces[0].read(), blue[None])
