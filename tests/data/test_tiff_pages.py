"""TIFF stacks whose pages are not all stored in one way."""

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
    with pytest.warns(UserWarning, match="Only some pages of a.tif are shown with 0 as white"):
        assert_reads("a.tif", STACK[None])


def save_with_an_odd_page(page, description=None, **options):
    """tifffile compares the first page only with the second, the eighth and the last."""
    with tifffile.TiffWriter("a.tif") as file:
        for number, usual in enumerate(STACK):
            if number == 4:
                file.write(page, metadata=None, **options)
            else:
                file.write(usual, metadata=None, description=None if number else description)


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize(
    "options",
    [{"compression": "zlib"}, {"compression": "lzw", "predictor": True}, {"tile": (16, 16)}],
    ids=str,
)
def test_a_lone_page_may_be_encoded_otherwise(options):
    save_with_an_odd_page(STACK[4], **options)
    assert_reads("a.tif", STACK[None])


@pytest.mark.parametrize(
    ("page", "options", "trait"),
    [
        (STACK[4], {"photometric": "miniswhite"}, "are shown with 0 as white"),
        (STACK[4].astype(np.uint16), {}, "have values of type uint8"),
        (STACK[4].astype(np.float32), {}, "have values of type uint8"),
        (STACK[4].astype(bool), {"photometric": "minisblack"}, "have values of type uint8"),
    ],
)
def test_a_lone_page_whose_values_may_mean_something_else(page, options, trait):
    save_with_an_odd_page(page, **options)
    with pytest.warns(UserWarning, match=f"Only some pages of a.tif {trait}"):
        assert_reads("a.tif", STACK[None])


@pytest.mark.filterwarnings("ignore:Only series 0")
@pytest.mark.parametrize("page", [np.vstack(STACK[4:6]), np.dstack([STACK[4]] * 3)])
def test_a_lone_page_of_another_shape_is_refused(page):
    save_with_an_odd_page(page)
    with pytest.raises(InputError, match="its page 5 differs in size"):
        read_structures("a.tif")


@pytest.mark.parametrize("kind", [{"imagej": True}, {"ome": True}, {}], ids=str)
@pytest.mark.parametrize(
    ("page", "options"),
    [
        (STACK[4], {"compression": "zlib"}),
        (STACK[4], {"photometric": "miniswhite"}),
        (STACK[4].astype(np.uint16), {}),
    ],
)
def test_a_page_that_belies_its_stacks_description_is_refused(kind, page, options):
    tifffile.imwrite("whole.tif", STACK, metadata={"axes": "ZYX"}, **kind)
    description = tifffile.tiffcomment("whole.tif")
    save_with_an_odd_page(STACK[4], description)
    assert_reads("a.tif", STACK[None])
    save_with_an_odd_page(page, description, **options)
    with pytest.raises(InputError, match="its page 5 differs from the first"):
        read_structures("a.tif")
