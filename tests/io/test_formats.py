import gzip
import struct
import sys
from functools import partial
from pathlib import Path

import h5py
import imagecodecs
import nibabel
import nrrd
import numpy as np
import pytest
import scipy.io
import tifffile
import zarr
from PIL import Image

import saving
from mkscale import read_structures
from mkscale.errors import InputError
from oracles import random_structures
from saving import ARRAYS, IMAGES, VOLUMES, assert_reads

pytestmark = pytest.mark.usefixtures("folder")

VOLUME = random_structures(1, (7, 9, 11), phases=3)[0]
IMAGE = VOLUME[0]
FORMATS = ARRAYS | VOLUMES | IMAGES


@pytest.mark.parametrize("name", FORMATS)
def test_an_image(name):
    FORMATS[name](name, 85 * IMAGE)
    read = assert_reads(name, IMAGE[None])
    assert (read.names, read.phases) == ([name], [0, 85, 170])


@pytest.mark.parametrize("name", ARRAYS | VOLUMES)
def test_a_volume_whole_in_slices_and_in_tiles(name, monkeypatch):
    monkeypatch.setattr("mkscale.io.tiling.PIECE_VOXELS", 200)
    FORMATS[name](name, VOLUME)
    assert_reads(name, VOLUME[None], shape=(7, 9, 11))
    assert_reads(name, VOLUME, shape=(9, 11))
    tiles = [VOLUME[i : i + 3, j : j + 4, :8] for i in (0, 3) for j in (0, 4)]
    assert assert_reads(name, np.array(tiles), tile=(3, 4, 8)).names[-1] == f"{name}@3_4_0"
    if name in VOLUMES:
        assert_reads(name, VOLUME[None])
    else:
        with pytest.raises(InputError, match=r"one volume or a stack of 7 images.*`shape` to 9,11"):
            read_structures(name)


@pytest.mark.parametrize("name", ARRAYS)
@pytest.mark.parametrize("flat", [False, True])
def test_a_stack_of_volumes(name, flat):
    x = random_structures(8, (3, 4, 5))
    order = "F" if name.endswith(".mat") else "C"  # as A(:) flattens
    stored = np.array([sample.ravel(order) for sample in x], float) if flat else x
    FORMATS[name](name, stored)
    assert assert_reads(name, x, shape=(3, 4, 5) if flat else None).names == list("01234567")


@pytest.mark.parametrize("name", ["old.mat", "new.mat"])
def test_matlab_may_count_samples_last(name):
    FORMATS[name](name, VOLUME)
    assert_reads(name, np.moveaxis(VOLUME, -1, 0), shape=(7, 9))


@pytest.mark.parametrize("name", ["a.npz", "compressed.npz"])
def test_a_large_npz_is_mapped(name, monkeypatch):
    for module in ("base", "numpy"):
        monkeypatch.setattr(f"mkscale.io.formats.{module}.MOST_IN_MEMORY", 0)
    FORMATS[name](name, VOLUME.astype(float))
    assert_reads(name, VOLUME, shape=(9, 11))


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="no device stands in for a full disk")
@pytest.mark.parametrize("name", ["compressed.npz", "gzip.nrrd", "two.nii.gz", "itk.mha"])
def test_a_full_temporary_folder_is_not_blamed_on_the_file(name, monkeypatch):
    FORMATS[name](name, IMAGE)
    monkeypatch.setattr("mkscale.io.formats.base.MOST_IN_MEMORY", 0)
    monkeypatch.setattr("tempfile.TemporaryFile", partial(Path("/dev/full").open, "w+b"))
    with pytest.raises(InputError, match=r"No space.*TMPDIR\.$"):
        read_structures(name)


def test_dream3d_with_several_arrays():
    saving.dream3d("a.dream3d", VOLUME + 1, FeatureIds=VOLUME * 0)
    with pytest.raises(InputError, match=r"CellData/FeatureIds.*CellData/Phases.*Set `key`"):
        read_structures("a.dream3d")
    for key in ("Phases", "/DataContainers/Volume/CellData/Phases"):
        assert assert_reads("a.dream3d", VOLUME[None], key=key).phases == [1, 2, 3]


def test_colours_are_phases_in_order_of_brightness():
    colours = np.array([[0, 0, 255], [255, 0, 0], [255, 255, 255]], np.uint8)[IMAGE]
    Image.fromarray(colours).save("a.png")
    tifffile.imwrite("a.tif", np.moveaxis(colours, -1, 0), photometric="rgb", metadata=None)
    for name in ("a.png", "a.tif"):
        assert assert_reads(name, IMAGE[None]).phases == [29.07, 76.245, 255]


@pytest.mark.parametrize(
    "content",
    [
        b"\xef\xbb\xbf0;1,0;1;\r\n\r\n1;0,0;0;\r\n",
        "0\t1\t1\n1\t0\t0\n".encode("utf-16"),
        b"% MATLAB\r  0   1   1\r  1   0   0",
        b'"0", "1", "1"\n1, 0, 0\n,,\n',
        b"0,0 1,0 1,0\n1,0 0,0 0,0\n",
        b'0,"1,0","1,0"\n"1,0","0,0",0\n',
        "0,000\t1,000\t1,000\n1,000\t\N{MINUS SIGN}0,000\t0,000\n".encode(),
    ],
)
def test_text_as_people_save_it(content):
    Path("a.txt").write_bytes(content)
    assert_reads("a.txt", np.array([[[0, 1, 1], [1, 0, 0]]]))


def test_a_grid_whose_numbers_have_two_readings_is_refused():
    Path("a.txt").write_text("0\t0\n1,200\t0\n")
    with pytest.raises(InputError, match=r"line 2.*decimals or thousands"):
        read_structures("a.txt")


def test_a_spreadsheets_error_is_no_comment():
    Path("a.csv").write_text("0,1\n#DIV/0!,1\n1,0\n")
    with pytest.raises(InputError, match="line 2 holds '#DIV/0!'"):
        read_structures("a.csv")


@pytest.mark.parametrize("columns", [1, 11])
def test_a_volume_as_text(columns):
    np.savetxt("a.dat", VOLUME.reshape(-1, columns), "%d")
    assert_reads("a.dat", VOLUME[None], shape=VOLUME.shape)


def test_a_pickle_is_never_loaded():
    for name in ("a.npy", "a.npz"):
        FORMATS[name](name, np.full((3, 3), None))
        with pytest.raises(InputError, match="object"):
            read_structures(name)


@pytest.mark.parametrize(
    ("shape", "options", "message"),
    [
        ((1, 600, 600, 600), {}, "limit is 134,217,728 voxels.*`tile`"),
        ((10**7, 9, 9), {"shape": (9, 9)}, "limits are 2,000,000 samples"),
        ((10**5, 10**5, 10**5), {"tile": (8, 8, 8)}, "limits are"),
        ((64, 10**4, 10**4), {"tile": (64, 64, 64)}, "at once, but the limit is 4 GiB"),
    ],
)
def test_what_is_too_large_is_refused_unread(shape, options, message):
    with h5py.File("a.h5", "w") as file:
        file.create_dataset("x", shape, np.uint8, chunks=True)
    with pytest.raises(InputError, match=message):
        read_structures("a.h5", **options)


@pytest.mark.parametrize(
    ("name", "phases", "load"),
    [
        ("electrode.tiff", [0, 85, 170], tifffile.imread),
        ("micrograph.tiff", [0, 255], lambda path: np.asarray(Image.open(path))),
        ("blend.txt", [0, 1], np.loadtxt),
        ("sandstone.npy", [0, 1], np.load),
    ],
)
def test_public_images(data_folder, name, phases, load):
    expected = np.searchsorted(phases, load(data_folder / name))
    assert assert_reads(data_folder / name, expected[None]).phases == phases


def test_imagejs_inverted_mask_reads_alike_from_tiff_and_png():
    mask = 255 * (IMAGE > 1).astype(np.uint8)
    tifffile.imwrite("a.tif", mask, photometric="miniswhite")
    image = Image.fromarray(mask)
    image.putpalette(np.arange(255, -1, -1).repeat(3).tolist())
    image.save("b.png")
    with pytest.warns(UserWarning, match=r"is shown with 0 as white. Its stored values"):
        assert_reads(".", np.array([mask > 0] * 2))
    tifffile.imwrite("c.tif", mask)
    with pytest.warns(UserWarning, match="only one is shown with 0 as white"):
        read_structures(".")


@pytest.mark.parametrize(
    ("name", "x", "options", "message"),
    [
        ("old.mat", np.zeros((6, 6, 6, 10)), {}, "last axis or the first.*6,6,6"),
        ("new.mat", np.zeros((8, 8, 12)), {}, "12 images. Set `shape` to 8,8"),
        ("grey.png", np.zeros((16, 16), np.uint8), {"shape": (4, 4)}, "cannot have the shape"),
        ("a.csv", np.vstack([range(11), IMAGE]), {}, "row of column numbers"),
    ],
)
def test_what_could_be_misread_is_refused(name, x, options, message):
    FORMATS[name](name, x)
    with pytest.raises(InputError, match=message):
        read_structures(name, **options)


def test_a_png_keeps_sixteen_bits_of_each_colour():
    levels = np.array([1000, 1001, 60_000], np.uint16)
    for channels in (2, 3):  # grey with alpha, and RGB
        pixels = np.stack([levels[IMAGE]] * channels, axis=-1)
        if channels == 2:
            pixels[..., 1] = 65_535
        Path("a.png").write_bytes(imagecodecs.png_encode(pixels))
        assert assert_reads("a.png", IMAGE[None]).phases == levels.tolist()


@pytest.mark.parametrize("mode", ["L", "RGB", "CMYK"])
def test_a_jpeg_needs_a_threshold_and_is_read_as_it_is_shown(mode):
    blocks = np.kron(IMAGE > 1, np.ones((8, 8), np.uint8))
    turned, exif = Image.fromarray(255 * np.rot90(blocks)).convert(mode), Image.Exif()
    exif[0x0112] = 6  # A viewer turns it clockwise.
    turned.save("a.JPG", exif=exif)
    assert_reads("a.JPG", blocks[None], threshold=127)
    for options in ({}, {"phases": [0, 255]}):
        with pytest.raises(InputError, match=r"is a JPEG.*Set `threshold`"):
            read_structures("a.JPG", **options)


@pytest.mark.parametrize("dtype", [None, "uint16", ">u2", np.float32, np.dtype("f8")])
def test_raw(dtype):
    (100 * VOLUME).astype(dtype or np.uint8).tofile("a.raw")
    read = assert_reads("a.raw", VOLUME[None], shape=VOLUME.shape, dtype=dtype)
    assert read.phases == [0, 100, 200]
    assert_reads("a.raw", VOLUME, shape=VOLUME.shape, dtype=dtype, tile=IMAGE.shape)


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("a.raw", {}, "1,386 bytes and no header. Set `shape`"),
        ("a.raw", {"shape": (7, 9, 11)}, "take 693.*uint16 would fit"),
        ("a.raw", {"shape": (9, 11), "dtype": "uint16"}, "Correct `shape` or `dtype`"),
        ("a.raw", {"shape": (7, 9, 11), "dtype": "short int"}, "such as uint16"),
        ("a.raw", {"shape": (7, 9, 11), "dtype": "float"}, "a type with its size"),
        ("a.npy", {"dtype": "uint16"}, "`dtype` is for .raw files"),
        ("a.npy", {"key": "channel=0"}, "has no key"),
        ("a.mhd", {}, "1,386 bytes, but its header accounts for 693"),
    ],
)
def test_bare_values_must_fit_their_description(name, options, message):
    VOLUME.astype(np.uint16).tofile("a.raw")
    np.save("a.npy", IMAGE)
    saving.metaimage_by_hand("a.mhd", VOLUME, data="a.raw")
    with pytest.raises(InputError, match=message):
        read_structures(name, **options)


@pytest.mark.parametrize(
    "data", ["s%02d.bin 1 7 1", "LIST\n" + "\n".join(map("s{:02}.bin".format, range(1, 8)))]
)
def test_metaimage_with_a_file_for_each_slice(data):
    content = saving.metaimage_by_hand("a.mhd", VOLUME.astype(np.uint16), data=data)
    for index, plane in enumerate(np.frombuffer(content, np.uint8).reshape(7, -1), 1):
        plane.tofile(f"s{index:02}.bin")
    assert_reads(".", VOLUME[None])
    saving.metaimage_by_hand("a.mhd", np.tile(VOLUME.astype(np.uint16), (2, 1, 1)), data=data)
    with pytest.raises(InputError, match="names 7 files for 14 slices"):
        read_structures("a.mhd", threshold=1)
    Path("s04.bin").unlink()
    with pytest.raises(InputError, match=r"s04\.bin is missing"):
        read_structures("a.mhd")


@pytest.mark.parametrize("stem", ["30%_dry", "5%s 100%d", "LISTED", "Probe_ä"])
def test_a_metaimages_data_file_may_have_any_name(stem):
    content = saving.metaimage_by_hand(f"{stem}.mhd", VOLUME.astype("i2"), data=f"{stem}.raw")
    Path(f"{stem}.raw").write_bytes(content)
    assert assert_reads(f"{stem}.mhd", VOLUME[None]).phases == [0, 1, 2]


@pytest.mark.parametrize("size", [5, -1])
def test_a_metaimages_data_file_may_have_a_header_of_its_own(size):
    content = saving.metaimage_by_hand("a.mhd", VOLUME.astype("f4"), data="a.raw")
    Path("a.raw").write_bytes(b"title" + content)
    header = Path("a.mhd").read_text()
    Path("a.mhd").write_text(header.replace("ElementData", f"HeaderSize = {size}\nElementData"))
    assert assert_reads("a.mhd", VOLUME[None]).phases == [0, 1, 2]


@pytest.mark.parametrize(
    "order",
    ["ElementByteOrderMSB : True", "ElementByteOrderMSB = False\nBinaryDataByteOrderMSB = True"],
)
def test_a_metaimages_byte_order_has_two_names(order):
    Path("a.raw").write_bytes(saving.metaimage_by_hand("a.mhd", VOLUME.astype("i2"), data="a.raw"))
    header = Path("a.mhd").read_text()
    Path("a.mhd").write_text(header.replace("BinaryDataByteOrderMSB = True", order))
    assert assert_reads("a.mhd", VOLUME[None]).phases == [0, 1, 2]


def test_nifti_is_scaled_as_its_header_says():
    image = nibabel.Nifti1Image(VOLUME.T, np.eye(4))
    image.header.set_slope_inter(2.5, -1)
    nibabel.save(image, "a.nii")
    assert assert_reads("a.nii", VOLUME[None]).phases == [-1, 1.5, 4]
    for dtype in ("uint8", "int16"):  # nibabel stretches a mask over the whole type.
        nibabel.save(nibabel.Nifti1Image(1.0 * (VOLUME.T > 0), np.eye(4), dtype=dtype), "a.nii")
        assert assert_reads("a.nii", VOLUME[None] > 0).phases == [0, 1]


@pytest.mark.filterwarnings("ignore:a.nrrd states x along")
def test_the_layers_of_a_slicer_segmentation_are_channels():
    directions = [[np.nan] * 3, [0, -2, 0], [3, 0, 0], [0, 3, 4]]
    header = {"kinds": ["list", *["domain"] * 3], "space directions": np.array(directions)}
    nrrd.write("a.nrrd", np.stack([0 * VOLUME, VOLUME], -1), header, index_order="C")
    with pytest.raises(InputError, match="2 channels"):
        read_structures("a.nrrd")
    assert assert_reads("a.nrrd", VOLUME[None], key="channel=1").spacing == (5, 3, 2)


def test_without_vtk_the_message_says_how_to_get_it(monkeypatch):
    Path("a.vti").write_text("<VTKFile/>")
    monkeypatch.setitem(sys.modules, "vtkmodules.vtkIOXML", None)
    with pytest.raises(InputError, match="pip install vtk"):
        read_structures("a.vti")


def vti_in_pieces(place, spans):
    """Each piece holds the slices of VOLUME in one span, and the extents start from 3."""

    def extent(start, stop):
        more = place == "Cell"
        return f"3 {13 + more} 3 {11 + more} {3 + start} {2 + stop + more}"

    pieces = "".join(
        f'<Piece Extent="{extent(*span)}"><{place}Data><DataArray type="UInt8" Name="x" '
        f'format="ascii">{" ".join(map(str, VOLUME[slice(*span)].flat))}</DataArray>'
        f"</{place}Data></Piece>"
        for span in spans
    )
    image = f'<ImageData WholeExtent="{extent(0, 7)}">{pieces}</ImageData>'
    Path("a.vti").write_text(f'<VTKFile type="ImageData">{image}</VTKFile>')


@pytest.mark.parametrize("place", ["Cell", "Point"])
def test_the_pieces_of_a_vti_must_fill_it(place):
    pytest.importorskip("vtkmodules")
    for spans in [(0, 3), (3, 7)], [(2, 7), (0, 4)]:
        vti_in_pieces(place, spans)
        assert_reads("a.vti", VOLUME[None])
    for spans in [(0, 6)], [(0, 3), (4, 7)], [(0, 4), (0, 4)], []:
        vti_in_pieces(place, spans)
        with pytest.raises(InputError, match="WholeExtent" if spans else "no array"):
            read_structures("a.vti")


def test_attributes_of_other_programs_do_no_harm():
    with h5py.File("a.h5", "w") as file:
        file["x"] = IMAGE
        file["x"].attrs.update({"axistags": "yx", "element_size_um": "unknown"})
    zarr.create_group("a.zarr", attributes={"ome": "no", "multiscales": "none"})["x"] = IMAGE
    for name in ("a.h5", "a.zarr"):
        assert_reads(name, IMAGE[None])


def test_a_nrrd_must_say_which_byte_comes_first():
    header = b"NRRD0004\ntype: ushort\ndimension: 2\nsizes: 2 2\nencoding: %s\n\n"
    Path("a.nrrd").write_bytes(header % b"raw" + np.array([1, 256, 1, 1], ">u2").tobytes())
    with pytest.raises(InputError, match="endian"):
        read_structures("a.nrrd")
    Path("a.nrrd").write_bytes(header % b"text" + b"1 256\n1 1\n")
    assert_reads("a.nrrd", np.array([[[0, 1], [0, 0]]]))


@pytest.mark.parametrize(
    ("encoding", "content"),
    [
        ("RAW", b"\0\1\1\0\0\1\0\1"),
        ("GZip", gzip.compress(b"\0\1\1\0\0\1\0\1")),
        ("Text", b"1 256 1 1\n"),
    ],
    ids=["raw", "gzip", "text"],
)
def test_a_nrrds_words_may_have_capitals_and_its_data_any_name(encoding, content):
    fields = f"Type: UShort\ndimension: 2\nsizes: 2 2\nendian: BIG\nencoding: {encoding}"
    Path("a.nhdr").write_text(
        f"NRRD0004\n{fields}\ndata file: Probe ä.bin", "utf-8", newline="\r\n"
    )
    Path("Probe ä.bin").write_bytes(content)
    assert assert_reads("a.nhdr", np.array([[[0, 1], [0, 0]]])).phases == [1, 256]


def test_the_data_bar_of_an_fei_microscope_is_no_structure():
    scanned = random_structures(1, (8, 10))
    shown = np.concatenate([scanned[0], np.ones((3, 10), "u1")])
    settings = "[Image]\r\nResolutionX=10\r\nResolutionY=8\r\n"
    tifffile.imwrite("a.tif", shown, extratags=[(34682, "s", 0, settings, True)])
    assert_reads("a.tif", scanned)
    assert_reads("a.tif", scanned.reshape(2, 4, 10), tile=(4, 10))
    assert_reads("a.tif", shown[None], shape=(11, 10))


def test_an_object_in_a_matlab_file_does_not_hide_its_arrays():
    def element(kind, content):
        return struct.pack("<2I", kind, len(content)) + content + bytes(-len(content) % 8)

    image = random_structures(1, (8, 10))
    scipy.io.savemat("a.mat", {"x": image[0]})
    flags = element(6, struct.pack("<2I", 17, 0))  # MATLAB's class of strings and tables is 17.
    names = b"".join(element(1, name) for name in (b"note", b"MCOS", b"string"))
    with Path("a.mat").open("ab") as file:
        file.write(element(14, flags + names + element(14, b"")))
    assert_reads("a.mat", image)


def test_matlabs_own_bytes_beside_a_function_are_no_array():
    image = random_structures(1, (8, 10))
    scipy.io.savemat("a.mat", {"x": image[0], "own": np.zeros((1, 64), "u1")})
    named, nameless = b"\1\0\3\0own\0", b"\1" + bytes(7)
    Path("a.mat").write_bytes(Path("a.mat").read_bytes().replace(named, nameless))
    assert scipy.io.whosmat("a.mat")[1][0] == "__function_workspace__"
    assert_reads("a.mat", image)


@pytest.mark.parametrize("name", ["a.mat", "A.MAT"])
def test_a_matlab_file_with_only_a_struct(name):
    scipy.io.savemat(name, {"scan": {"x": IMAGE}}, appendmat=False)
    with pytest.raises(InputError, match="structs and sparse arrays are not read"):
        read_structures(name)


def test_an_hdf5_compression_that_needs_a_plugin():
    with h5py.File("a.h5", "w") as file:
        options = {"chunks": (4, 4), "compression": 32001, "allow_unknown_filter": True}
        file.create_dataset("x", (4, 4), "u1", **options).id.write_direct_chunk((0, 0), b"packed")
    with pytest.raises(InputError, match=r"filter 32001, needs a plugin.*HDF5_PLUGIN_PATH"):
        read_structures("a.h5")
