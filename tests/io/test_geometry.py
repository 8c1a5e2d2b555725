"""The size of the voxels, the shape of the specimen, and grains."""

import pickle
from contextlib import nullcontext
from pathlib import Path
from zipfile import ZipFile

import h5py
import nibabel
import nrrd
import numpy as np
import pandas as pd
import pytest
import tifffile
from PIL import Image, ImageFilter

import saving
from mkscale import read_structures
from mkscale.errors import InputError
from oracles import random_structures
from saving import assert_reads

pytestmark = [pytest.mark.usefixtures("folder"), pytest.mark.filterwarnings("error::UserWarning")]

VOLUME = random_structures(1, (6, 12, 12))[0]


@pytest.mark.parametrize(
    ("given", "sizes", "unit"),
    [
        ((50, 10, 10), (50, 10, 10), None),
        (np.array([0.5, 1, 1]), (0.5, 1, 1), None),
        (2, (2, 2, 2), None),
        ("50,10,10nm", (50, 10, 10), "nm"),
        ("50 x 10 x 10 nanometres", (50, 10, 10), "nm"),
        (".5µm", (0.5, 0.5, 0.5), "µm"),
        (["0.05 um", "10nm", "10nm"], (50, 10, 10), "nm"),
        ([5e-8, 1e-8, 1e-8, "m"], (5e-8, 1e-8, 1e-8), "m"),
    ],
)
def test_the_option_takes_the_place_of_the_files_spacing(given, sizes, unit):
    saving.imagej("a.tif", VOLUME, (7, 8, 9))
    spacing = pickle.loads(pickle.dumps(read_structures("a.tif", spacing=given).spacing))
    assert (spacing, spacing.unit) == (sizes, unit)
    assert read_structures("a.tif", spacing=str(spacing), tile=(4, 4)).spacing == sizes[1:]


@pytest.mark.parametrize(
    "given", [0, (1, -1, 1), "nm", "1,1,1 furlong", (1, 2), np.nan, [1] * 4, "1.2.3"]
)
def test_a_wrong_spacing(given):
    tifffile.imwrite("a.tif", VOLUME)
    with pytest.raises(InputError, match="`spacing`"):
        read_structures("a.tif", spacing=given)


@pytest.mark.parametrize(
    ("tags", "expected"),
    [
        ({}, "None"),
        ({"resolution": (72, 72), "resolutionunit": "none"}, "None"),
        ({"resolution": (300, 300), "resolutionunit": "inch"}, "None"),
        ({"resolution": (28.35, 28.35), "resolutionunit": "centimeter"}, "None"),
        ({"resolution": (5000, 2500), "resolutionunit": "centimeter"}, "4×2 µm"),
        ({"resolution": (127, 254), "resolutionunit": "inch"}, "0.1×0.2 mm"),
        ({"resolution": (4, 2), "imagej": True, "metadata": {"unit": "\\u00B5m"}}, "0.5×0.25 µm"),
        (
            {
                "resolution": (2000, 2000),
                "resolutionunit": 3,
                "imagej": True,
                "metadata": {"unit": "um"},
            },
            "5×5 µm",
        ),
        ({"resolution": (80, 80), "imagej": True, "metadata": {"unit": "inch"}}, "None"),
    ],
)
def test_a_resolution_for_print_is_no_pixel_size(tags, expected):
    tifffile.imwrite("a.tif", VOLUME[0], **tags)
    assert str(read_structures("a.tif").spacing) == expected


def test_inches_count_if_a_depth_is_stated():
    notes = {"axes": "ZYX", "unit": "inch", "spacing": 0.003}
    tifffile.imwrite("a.tif", VOLUME, imagej=True, resolution=(1000, 1000), metadata=notes)
    assert str(read_structures("a.tif").spacing) == "0.003×0.001×0.001 inch"


def test_a_stack_that_states_no_depth():
    notes = {"axes": "ZYX", "unit": "um"}
    tifffile.imwrite("a.tif", VOLUME, imagej=True, resolution=(4, 4), metadata=notes)
    with pytest.warns(UserWarning, match=r"pixels of 0.25×0.25 µm, but no depth.*`spacing`"):
        assert read_structures("a.tif").spacing is None


def test_hdf5_states_it_as_fiji_and_dream3d_do():
    saving.fiji_hdf5("a.h5", VOLUME, (3, 2, 1))
    assert str(read_structures("a.h5", shape=VOLUME.shape).spacing) == "3×2×1 µm"
    saving.fiji_hdf5("a.h5", VOLUME[..., None], (3, 2, 1))
    assert read_structures("a.h5", shape=VOLUME.shape).spacing == (3, 2, 1)
    saving.dream3d("a.dream3d", VOLUME)
    with h5py.File("a.dream3d", "a") as file:
        file["DataContainers/Volume/_SIMPL_GEOMETRY/SPACING"] = np.float32([0.1, 0.2, 0.3])
    assert read_structures("a.dream3d").spacing == (0.3, 0.2, 0.1)


def test_the_files_of_a_source_must_agree():
    saving.imagej("a.tif", VOLUME, (500, 100, 100))
    saving.ome_tiff("b.ome.tif", VOLUME, (0.5, 0.1, 0.1))
    assert str(read_structures(".").spacing) == "500×100×100 nm"
    tifffile.imwrite("c.tif", VOLUME)
    with pytest.warns(UserWarning, match=r"c\.tif states no voxel size"):
        read_structures(".")
    saving.imagej("c.tif", VOLUME, (50, 10, 10))
    with pytest.warns(UserWarning, match="resample them to one size"):
        assert str(read_structures(".").spacing) == "5×1×1"
    saving.imagej("c.tif", VOLUME, (100, 100, 100))
    with pytest.raises(InputError, match=r"100×100×100 nm, but a.tif has 500×100×100 nm"):
        read_structures(".")


@pytest.mark.parametrize(
    ("outside", "options"), [(255, {}), (0.5, {"threshold": 0.2}), (np.nan, {"phases": [0, 1]})]
)
def test_only_tiles_wholly_inside_a_core_are_kept(outside, options, monkeypatch):
    monkeypatch.setattr("mkscale.io.tiling.PIECE_VOXELS", 100)
    y, x = np.indices((12, 12)) - 5.5
    inside = np.array([*[np.hypot(y, x) < 6] * 4, *[y < -99] * 2])
    np.save("core.npy", np.where(inside, VOLUME, outside))
    corners = np.argwhere(np.ones((3, 4, 4))) * (2, 3, 3)
    boxes = {"_".join(map(str, at)): tuple(map(slice, at, np.add(at, (2, 3, 3)))) for at in corners}
    kept = {name: VOLUME[box] for name, box in boxes.items() if inside[box].all()}
    expected = np.array(list(kept.values()))
    read = assert_reads("core.npy", expected, tile=(2, 3, 3), outside=outside, **options)
    assert (read.names, read.phases) == ([f"core.npy@{name}" for name in kept], [0, 1])


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("tile", [(8, 8, 8), (8, 8)])
def test_an_outside_that_is_also_the_pores_value(tile):
    y, x = np.indices((48, 48)) - 23.5
    tube = (np.hypot(y, x) < 24) & (np.hypot(y, x) > 6)
    solid = np.random.default_rng(0).random((16, 48, 48)) > 1 / np.prod(tile)
    np.save("own.npy", np.where(tube, solid, 9))
    assert read_structures("own.npy", tile=tile, outside=9).phases == [0, 1]
    np.save("shared.npy", np.where(tube, solid, 0))
    with pytest.warns(UserWarning, match="value 0, which `outside` marks, also lies within"):
        assert read_structures("shared.npy", tile=tile, outside=0).phases == [1]


def test_an_outside_that_cannot_be_meant():
    tifffile.imwrite("a.tif", np.pad(VOLUME, 1, constant_values=9))
    with pytest.raises(InputError, match=r"Every sample.*touches the value 9.*`tile`"):
        read_structures("a.tif", outside=9)
    with pytest.raises(InputError, match="`phases` lists 9"):
        read_structures("a.tif", outside=9, tile=(2, 2, 2), phases=[0, 1, 9])
    with pytest.warns(UserWarning, match=r"No sample of a.tif holds the value 255"):
        read_structures("a.tif", outside=255)


GRAINS = np.kron(
    np.arange(1, 301, dtype=np.uint16).reshape(5, 6, 10), np.ones((3, 3, 3), np.uint16)
)


def test_grain_numbers_and_grey_levels_get_their_own_advice():
    tifffile.imwrite("grains.tif", GRAINS)
    with pytest.raises(
        InputError, match=r"grain numbers, it seems. If so, map the grains to phases"
    ):
        read_structures("grains.tif")
    tifffile.imwrite("grey.tif", np.random.default_rng(0).integers(0, 255, (5, 9, 9), np.uint8))
    with pytest.raises(InputError, match=r"grey levels rather than phases. Set `threshold`"):
        read_structures("grey.tif")


@pytest.mark.parametrize("shape", ["discs", "bars"])
@pytest.mark.parametrize("blur", [1.5, 3])
def test_black_and_white_with_smoothed_edges_needs_a_threshold(shape, blur):
    y, x = np.indices((128, 128)) % 64 - 31.3
    sharp = np.hypot(y, x) < 20 if shape == "discs" else (abs(y) < 12) & (abs(x) < 25)
    Image.fromarray(255 * sharp.astype("u1")).filter(ImageFilter.GaussianBlur(blur)).save("a.png")
    with pytest.raises(InputError, match="grey levels rather"):
        read_structures("a.png")


def test_grains_map_to_phases():
    tifffile.imwrite("a.tif", GRAINS)
    phase_of = {grain: 1 + grain % 3 for grain in range(300, 0, -1)}
    assert assert_reads("a.tif", GRAINS[None] % 3, phases=phase_of).phases == [1, 2, 3]
    names = ["Austenite", "ferrite", "Pore"]
    rows = [f"0,5;{names[grain % 3]};{grain}" for grain in phase_of]
    Path("grains.csv").write_text("\n".join(["Size;Phases;Feature_ID", *rows]))
    read = assert_reads(".", GRAINS[None] % 3, phases="grains.csv")
    assert read.phases == ["austenite", "ferrite", "pore"]
    assert_reads("a.tif", GRAINS[None] % 3, phases=pd.Series(phase_of).rename_axis("grain"))
    del phase_of[17]
    with pytest.raises(InputError, match="value 17, a grain that has no phase"):
        read_structures("a.tif", phases=phase_of).x.compute()


@pytest.mark.parametrize("missing", [None, np.nan, pd.NA])
def test_a_mapping_that_leaves_a_grain_without_a_phase(missing):
    np.save("a.npy", GRAINS[0])
    with pytest.raises(InputError, match="maps grain 2 to"):
        read_structures("a.npy", phases={1: 0, 2: missing})


def test_dream3ds_table_ends_where_its_lists_of_neighbours_begin():
    tifffile.imwrite("a.tif", GRAINS)
    rows = ["300", "Feature_ID,Phases", *(f"{grain},{grain % 3 + 1}" for grain in range(1, 301))]
    lists = ["Feature_ID,NumNeighbors,NeighborList", "1,3,2,4,7", "2,1,1"]
    Path("grains.csv").write_text("\n".join([*rows, *lists]))
    assert_reads("a.tif", GRAINS[None] % 3, phases="grains.csv")


@pytest.mark.parametrize(
    ("more", "times", "message"),
    [
        (b"<row/>", 100, None),
        (b"<row/>", 2_500_000, "limit"),
        (b"<row><c><v>1</v></c></row>", 900_000, "limit"),
        (b'<row r="2000000000"/>', 1, "last row"),
    ],
)
def test_a_workbook_that_would_take_minutes_is_refused(more, times, message):
    np.save("a.npy", VOLUME[0])
    pd.DataFrame({"grain": [0, 1], "phase": [1, 0]}).to_excel("small.xlsx", index=False)
    with ZipFile("small.xlsx") as small, ZipFile("a.xlsx", "w") as book:
        for name in small.namelist():
            end = b"</sheetData>"
            book.writestr(name, small.read(name).replace(end, more * times + end))
    with pytest.raises(InputError, match=message) if message else nullcontext():
        assert_reads("a.npy", 1 - VOLUME[:1], phases="a.xlsx")


def test_each_file_may_have_its_own_grains():
    for name in ("s1.tif", "s2.tif"):
        tifffile.imwrite(name, GRAINS)
    rows = [f"s{n},{grain},{(grain + n) % 2}" for n in (2, 1, 7) for grain in range(1, 301)]
    Path("grains.csv").write_text("\n".join(["file,grain,phase", *rows]))
    assert_reads(".", np.array([GRAINS + 1, GRAINS]) % 2, phases=Path("grains.csv"))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("grain,phase\n1,0\n1,1", "line 3 gives grain 1 a second phase"),
        ("grain,phase\n1,0\n2,", "line 3 needs a grain's number and its phase"),
        *[
            (f"grain,phase\n1,Na\n2,{missing}", "line 3 needs a grain's number and its phase")
            for missing in ("#N/A", "#DIV/0!", "NaN", "NA", "<NA>", "NULL")
        ],
        ("feature_id,label,phase\n1,1,0", "no column 'grain'"),
        ("size,phase\n1,0", "no column 'grain'"),
        ("grain,kind\n1,0", "no column 'phase'"),
        ("file,grain,phase\nb,1,0", "lists no grain of a.tif"),
    ],
)
def test_a_wrong_table_of_grains(content, message):
    tifffile.imwrite("a.tif", GRAINS)
    Path("grains.csv").write_text(content)
    with pytest.raises(InputError, match=message):
        read_structures("a.tif", phases="grains.csv")


@pytest.mark.parametrize("unit", [["um", "um", "um"], 3])
def test_a_unit_that_is_no_word_does_no_harm(unit):
    tifffile.imwrite("a.tif", VOLUME, metadata={"unit": unit})
    assert assert_reads("a.tif", VOLUME[None]).spacing is None


def test_each_axis_of_a_nrrds_space_has_its_own_unit():
    directions = [[0, 2, 0], [0, 0, 50], [3, 0, 0]]
    header = {"space dimension": 3, "space directions": directions}
    nrrd.write("a.nrrd", VOLUME.T, header | {"space units": ["um", "um", "nm"]})
    with pytest.warns(UserWarning, match="x along y"):
        spacing = assert_reads("a.nrrd", VOLUME[None]).spacing
    assert (list(spacing), spacing.unit) == (pytest.approx([3, 0.05, 2]), "µm")


def test_nan_as_text_may_have_capitals():
    core = VOLUME.astype(float)
    core[0] = np.nan
    np.save("a.npy", core)
    assert_reads("a.npy", VOLUME[None, 3:], tile=(3, 12, 12), outside="NaN")


def test_a_threshold_on_values_that_imagej_shows_calibrated():
    stored = np.where(VOLUME, 1500, -1000) + 2**15
    notes = {"axes": "ZYX", "cf": 0, "c0": -(2**15), "c1": 1}
    tifffile.imwrite("a.tif", stored.astype(np.uint16), imagej=True, metadata=notes)
    assert_reads("a.tif", VOLUME[None])
    with pytest.warns(UserWarning, match="`threshold` applies to the stored ones"):
        assert_reads("a.tif", VOLUME[None], threshold=2**15)


@pytest.mark.parametrize(
    ("written", "unit"), [("\\u00B5m", "µm"), ("\\u005Cu00B5m", "µm"), ("\\u212B", "Å")]
)
def test_a_unit_with_javas_escapes(written, unit):
    notes = f"ImageJ=1.54f\nunit={written}\n"
    tifffile.imwrite("a.tif", VOLUME[0], description=notes, metadata=None, resolution=(4, 4))
    assert str(read_structures("a.tif").spacing) == f"0.25×0.25 {unit}"


@pytest.mark.parametrize(
    ("sform", "pixdim"),
    [((1, 1, 4), (1, 1, 1)), ((1, 1, -4), (2, 2, 2)), ((1, 1, 1), (1, 1, 4)), (None, (1, 1, 4))],
)
def test_a_nifti_states_its_voxels_in_the_sform_or_else_in_pixdim(sform, pixdim):
    image = nibabel.Nifti1Image(VOLUME.T, sform and np.diag([*sform, 1]))
    image.header.set_zooms(pixdim)
    image.header["xyzt_units"] = 3 + 56  # µm, and a unit of time that has no meaning
    nibabel.save(image, "a.nii")
    assert nibabel.load("a.nii").header.get_zooms() == pixdim
    assert str(assert_reads("a.nii", VOLUME[None]).spacing) == "4×1×1 µm"


@pytest.mark.parametrize(
    ("lines", "encoding"),
    [
        ('spacings: 1 2 4\nunits: "µm" "µm" "µm"', "utf-8"),
        ('space directions: (1,0,0) (0,2,0) (0,0,4)\nspace units: "µm" "µm" "µm"', "utf-8"),
        ('space directions: (1,0,0) (0,2,0) (0,0,4)\nspace units: "µm" "µm" "µm"', "latin-1"),
        ('Space Directions: ( 1, 0, 0 )(0, 2, 0)  (0 ,0 ,4)\nspaceunits: "um" "um" "um"', "ascii"),
        ('axis mins: 0 -4 1\naxis maxs: 12 20 25\nunits: "um" "um" "um"', "ascii"),
        ("axismins: 0 0 0\naxismaxs: 11 24 20\ncenters: node cell NODE\nunits: um um um", "ascii"),
        (
            "spacings: 1 2 NaN\naxis mins: nan nan 0\naxis maxs: nan nan 24\nunits: um um um",
            "ascii",
        ),
        ("spacings: 1 2 4\nunits: um um um\nunits:=HU\n# a note: 5", "ascii"),
    ],
)
def test_each_way_in_which_a_nrrd_states_its_voxels(lines, encoding):
    header = f"NRRD0004\ntype: uchar\ndimension: 3\nsizes: 12 12 6\nencoding: raw\n{lines}\n\n"
    Path("a.nrrd").write_bytes(header.encode(encoding) + VOLUME.astype("u1").tobytes())
    assert str(assert_reads("a.nrrd", VOLUME[None]).spacing) == "4×2×1 µm"
