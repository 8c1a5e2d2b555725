"""Headers that would turn the grid in space."""

from contextlib import nullcontext

import nibabel
import nrrd
import numpy as np
import pytest
import SimpleITK
import tifffile
from PIL import Image

import saving
from oracles import random_structures
from saving import assert_reads

pytestmark = [pytest.mark.usefixtures("folder"), pytest.mark.filterwarnings("error::UserWarning")]

VOLUME = random_structures(1, (6, 9, 11))[0]
# As in ITK, a column is the direction of one stored axis.
CYCLED = [[0, 0, 1], [1, 0, 0], [0, 1, 0]]
FLIPPED = np.diag([1, 1, -1])
SLIGHTLY_TURNED = [[0.96, -0.28, 0], [0.28, 0.96, 0], [0, 0, 1]]
SLANTED = [[1, 0, 0], [0, 1, 0.28], [0, 0, 0.96]]


def save(name, directions):
    elements = np.ravel(directions).astype(float).tolist()
    if name.endswith(".nii"):  # ITK would convert to NIfTI's own signs.
        affine = nibabel.affines.from_matvec(np.array(directions, float))
        nibabel.save(nibabel.Nifti1Image(VOLUME.T, affine), name)
    elif name.endswith(".vti"):
        xml = pytest.importorskip("vtkmodules.vtkIOXML")
        saving.by_vtk("Cell", "Binary")(name, VOLUME)
        reader, writer = xml.vtkXMLImageDataReader(), xml.vtkXMLImageDataWriter()
        reader.SetFileName(name)
        reader.Update()
        reader.GetOutput().SetDirectionMatrix(elements)
        writer.SetInputData(reader.GetOutput())
        writer.SetFileName(name)
        writer.Write()
    else:
        image = SimpleITK.GetImageFromArray(VOLUME)
        image.SetDirection(elements)
        SimpleITK.WriteImage(image, name)


@pytest.mark.parametrize("suffix", [".nii", ".nrrd", ".mha", ".vti"])
class TestHeaders:
    @pytest.mark.parametrize(
        ("directions", "words"),
        [(CYCLED, "x along y, y along z, z along x"), (SLANTED, "axes that are not at right")],
    )
    def test_moved_axes_are_read_as_stored_with_a_warning(self, suffix, directions, words):
        save(f"a{suffix}", directions)
        with pytest.warns(UserWarning, match=f"a{suffix} states {words}"):
            assert_reads(f"a{suffix}", VOLUME[None])

    @pytest.mark.parametrize("directions", [FLIPPED, SLIGHTLY_TURNED])
    def test_a_shared_flip_or_a_slight_turn_needs_no_warning(self, suffix, directions):
        for stem in "ab":
            save(stem + suffix, directions)
        assert_reads(".", np.array([VOLUME] * 2))

    def test_files_that_differ_by_a_flip(self, suffix):
        save(f"a{suffix}", np.eye(3))
        save(f"b{suffix}", FLIPPED)
        with pytest.warns(UserWarning, match=f"no turn, but .*b{suffix} states z along -z"):
            assert_reads(".", np.array([VOLUME] * 2))


def test_one_image_saved_in_several_formats_needs_no_warning():
    for name in ["s0.nii", "s1.nrrd", "s2.mha", "s3.tif"]:
        SimpleITK.WriteImage(SimpleITK.GetImageFromArray(VOLUME), name)
    assert_reads(".", np.array([VOLUME] * 4))


def test_the_worst_turn_is_named_first():
    for stem, directions in zip("abc", [np.eye(3), FLIPPED, CYCLED], strict=True):
        save(f"{stem}.mha", directions)
    with pytest.warns(UserWarning, match="c.mha states x along y"):
        assert_reads(".", np.array([VOLUME] * 3))


@pytest.mark.parametrize("space", ["right-anterior-superior", "LAS"])
@pytest.mark.parametrize("signs", [(1, 1, 1), (1, -1, 1), (-1, -1, 1)])
def test_nrrds_in_different_spaces_agree_if_they_do_for_itk(space, signs):
    save("a.nrrd", np.eye(3))
    header = {"space": space, "space directions": np.diag(signs)}
    nrrd.write("b.nrrd", VOLUME, header, index_order="C")
    a, b = (SimpleITK.ReadImage(f"{stem}.nrrd").GetDirection() for stem in "ab")
    with nullcontext() if a == b else pytest.warns(UserWarning, match="b.nrrd states"):
        assert_reads(".", np.array([VOLUME] * 2))


def test_a_nrrds_channels_are_no_axis_of_space():
    header = {"kinds": ["list", *["domain"] * 3], "space dimension": 3}
    header["space directions"] = np.vstack([[np.nan] * 3, np.transpose(CYCLED)])
    nrrd.write("a.nrrd", np.stack([VOLUME] * 2, -1), header, index_order="C")
    with pytest.warns(UserWarning, match="states x along y, y along z, z along x"):
        assert_reads("a.nrrd", VOLUME[None], key="channel=1")


def test_a_nifti_without_an_affine_states_no_turn():
    save("a.nii", np.eye(3))
    nibabel.save(nibabel.Nifti1Image(VOLUME.T, None), "b.nii")
    assert_reads(".", np.array([VOLUME] * 2))


def moves_by_pillow(orientation):
    """Where Pillow shows a step along the stored x and y."""
    corner = np.array([[1, 2], [3, 0]], np.uint8)
    tifffile.imwrite("corner.tiff", corner, extratags=[(274, "H", 1, orientation)])
    with Image.open("corner.tiff") as image:
        shown = np.asarray(image)
    words = {(0, 1): "x", (0, -1): "-x", (1, 0): "y", (-1, 0): "-y"}
    steps = [np.argwhere(shown == value)[0] - np.argwhere(shown == 1)[0] for value in (2, 3)]
    moves = zip("xy", (words[tuple(step)] for step in steps), strict=True)
    return ", ".join(f"{axis} along {along}" for axis, along in moves if axis != along)


@pytest.mark.parametrize("orientation", range(2, 9))
def test_a_slice_that_its_tag_turns(orientation):
    for number, page in enumerate(VOLUME):
        tags = [(274, "H", 1, orientation)] if number == 2 else []
        tifffile.imwrite(f"s{number}.tif", page, extratags=tags)
        tifffile.imwrite("stack.tiff", page, extratags=tags, metadata=None, append=True)
    with pytest.warns(
        UserWarning, match=rf"s2.tif states {moves_by_pillow(orientation)}(, but|\.)"
    ):
        assert_reads("s*.tif", VOLUME[None], shape=VOLUME.shape)
    with pytest.warns(UserWarning, match="Page 3 of stack.tiff differs .* Orientation"):
        assert_reads("stack.tiff", VOLUME[None])


def test_a_flat_nrrd_may_name_a_space_of_three_axes():
    header = {"space": "right-anterior-superior", "space directions": np.eye(2)}
    nrrd.write("a.nrrd", VOLUME[0], header, index_order="C")
    assert_reads("a.nrrd", VOLUME[:1])
