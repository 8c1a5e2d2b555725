"""TIFF stacks whose pages are not all stored in one way."""

import logging
import re
from pathlib import Path

import imagecodecs
import numpy as np
import pytest
import tifffile

from mkscale import read_structures
from mkscale.errors import InputError
from oracles import random_structures
from saving import assert_reads

pytestmark = pytest.mark.usefixtures("folder")

STACK = random_structures(1, (12, 9, 11))[0]


@pytest.mark.parametrize("metadata", [None, {}], ids=["plain", "described"])
def test_a_stack_whose_pages_are_shown_in_two_ways(metadata):
    with tifffile.TiffWriter("a.tif") as file:
        for number, page in enumerate(STACK):
            file.write(
                page, photometric=["minisblack", "miniswhite"][number % 2], metadata=metadata
            )
    with pytest.warns(UserWarning, match="Page 2 of a.tif differs .* 0 is shown as white"):
        assert_reads("a.tif", STACK[None])


def save_with_an_odd_page(page, description=None, usually=None, **options):
    """tifffile compares the first page only with the second, the eighth and the last."""
    with tifffile.TiffWriter("a.tif") as file:
        for number, usual in enumerate(STACK):
            if number == 4:
                file.write(page, metadata=None, **options)
            else:
                note = None if number else description
                file.write(usual, metadata=None, description=note, **usually or {})


def description_by(**kind):
    tifffile.imwrite("whole.tif", STACK, metadata={"axes": "ZYX"}, **kind)
    return tifffile.tiffcomment("whole.tif")


@pytest.fixture(params=[{"imagej": True}, {"ome": True}, {}, None], ids=str)
def description(request, folder):
    return None if request.param is None else description_by(**request.param)


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize(
    "options",
    [{"compression": "zlib"}, {"compression": "lzw", "predictor": True}, {"tile": (16, 16)}],
    ids=str,
)
def test_a_lone_page_may_be_encoded_otherwise(description, options):
    save_with_an_odd_page(STACK[4], description, **options)
    assert_reads("a.tif", STACK[None])


def test_a_page_in_more_strips_is_read_only_in_a_stack_without_a_description(description):
    save_with_an_odd_page(STACK[4], description, rowsperstrip=2)
    if description is None:
        assert_reads("a.tif", STACK[None])
    else:
        with pytest.raises(InputError, match=r"in size or layout.*Save all pages in one way"):
            read_structures("a.tif")


@pytest.mark.filterwarnings("error::UserWarning")
def test_pages_that_lie_between_long_tags(description):
    """They keep their description if a program saves them anew, but are no longer one block."""
    long_tag = {"extratags": [(65000, "s", 0, "note " * 400)]}
    save_with_an_odd_page(STACK[4], description, long_tag, **long_tag)
    assert_reads("a.tif", STACK[None])


def palette(*colours):
    return {"colormap": np.pad(np.transpose(colours), [(0, 0), (0, 254)]).astype(np.uint16)}


@pytest.mark.parametrize(
    ("usually", "options", "trait"),
    [
        ({}, {"photometric": "miniswhite"}, "whether 0 is shown as white"),
        ({}, {"extratags": [(274, "H", 1, 3)]}, "its Orientation tag"),
        (palette((9, 0, 0), (0, 0, 9)), palette((0, 0, 9), (9, 0, 0)), "its palette"),
    ],
)
def test_a_lone_page_that_is_shown_otherwise(description, usually, options, trait):
    save_with_an_odd_page(STACK[4], description, usually, **options)
    with pytest.warns(UserWarning, match=f"Page 5 of a.tif differs from the first in {trait}"):
        assert_reads("a.tif", STACK[None])


def test_palettes_are_compared_where_channels_are_read_as_depth():
    tifffile.imwrite("whole.tif", STACK, imagej=True)
    usually, swapped = palette((9, 0, 0), (0, 0, 9)), palette((0, 0, 9), (9, 0, 0))
    save_with_an_odd_page(STACK[4], tifffile.tiffcomment("whole.tif"), usually, **swapped)
    with pytest.warns(UserWarning, match="Page 5 of a.tif differs from the first in its palette"):
        assert_reads("a.tif", STACK[None])


@pytest.mark.parametrize(("dtype", "scale"), [(np.uint16, 256), (np.float32, 0.5), (bool, 1)])
def test_a_lone_page_of_another_type_keeps_its_values(dtype, scale):
    page = (STACK[4].astype(float) * scale).astype(dtype)
    save_with_an_odd_page(page, photometric="minisblack")
    with pytest.warns(UserWarning, match="Page 5 of a.tif differs from the first in its type"):
        read = read_structures("a.tif")
    values = np.take(read.phases, read.x.compute()[0])
    np.testing.assert_array_equal(values, [*STACK[:4], page, *STACK[5:]])


@pytest.mark.filterwarnings("ignore:Only series 0")
@pytest.mark.parametrize("page", [np.vstack(STACK[4:6]), np.dstack([STACK[4]] * 3)])
def test_a_lone_page_of_another_shape_is_refused(page):
    save_with_an_odd_page(page)
    with pytest.raises(InputError, match="its page 5 differs in size or colours"):
        read_structures("a.tif")


@pytest.mark.parametrize("kind", [{"imagej": True}, {"ome": True}, {}], ids=str)
@pytest.mark.parametrize("page", [STACK[4].astype(np.uint16), STACK[4, :-1]])
def test_a_page_that_belies_its_stacks_description_is_refused(kind, page):
    save_with_an_odd_page(page, description_by(**kind))
    with pytest.raises(InputError, match=r"page 5 of a\.tif differs from the first in size or"):
        read_structures("a.tif")


def test_an_odd_page_in_another_file_of_an_ome_set():
    files = "".join(
        f'<TiffData FirstZ="{6 * half}" IFD="0" PlaneCount="6">'
        f'<UUID FileName="{half}.ome.tif">urn:uuid:{half}</UUID></TiffData>'
        for half in (0, 1)
    )
    whole = re.sub("<TiffData[^>]*/>", files, description_by(ome=True))
    for number, page in enumerate(STACK):
        half, within = divmod(number, 6)
        own = re.sub('UUID="[^"]*"', f'UUID="urn:uuid:{half}"', whole)
        options = {"compression": "zlib", "photometric": "miniswhite"} if number == 9 else {}
        options |= {"metadata": None, "description": None if within else own, "ome": False}
        tifffile.imwrite(f"{half}.ome.tif", page, append="force", **options)
    with pytest.warns(UserWarning, match="Page 4 of 1.ome.tif differs from the first in whether"):
        assert_reads("0.ome.tif", STACK[None])


@pytest.mark.filterwarnings("error::UserWarning")
def test_smaller_pages_at_the_end_are_left_out_in_silence_only_if_marked_as_previews():
    large = STACK.repeat(2, 1).repeat(2, 2)
    for name, mark in [("marked.tif", 1), ("plain.tif", 0)]:
        with tifffile.TiffWriter(name) as file:
            file.write(large, metadata=None)
            file.write(STACK, metadata=None, subfiletype=mark)
    assert_reads("marked.tif", large[None])
    with pytest.warns(UserWarning, match="Page 13 of plain.tif is smaller than the first"):
        assert_reads("plain.tif", large[None])


@pytest.mark.parametrize("harm", ["cut", "short"])
def test_a_strip_that_ends_early_is_not_padded(harm, caplog, monkeypatch):
    """A new tifffile pads it, and only logs that, perhaps from a thread of its own."""
    monkeypatch.setattr(tifffile.TIFF, "MAXWORKERS", 2)
    image = np.random.default_rng(0).integers(1, 3, (1024, 512), np.uint8)
    strips = [imagecodecs.lzw_encode(rows.tobytes()) for rows in np.split(image, 4)]
    if harm == "short":
        strips[0] = imagecodecs.lzw_encode(image[:250].tobytes())
    layout = {"shape": image.shape, "dtype": "u1", "rowsperstrip": 256, "compression": "lzw"}
    tifffile.imwrite("a.tif", iter(strips), **layout)
    if harm == "cut":
        caplog.set_level(logging.CRITICAL, "tifffile")
        Path("a.tif").write_bytes(Path("a.tif").read_bytes()[:-100])
    with pytest.raises(InputError, match="cannot be read"):
        read_structures("a.tif")
