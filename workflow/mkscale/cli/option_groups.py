"""The arguments that several commands share."""

import argparse
from typing import Any

from mkscale.cli import values

SOURCE = (
    "a file, a folder or a quoted pattern: TIFF, PNG, BMP, JPEG, raw, NRRD, MetaImage, NIfTI, "
    ".vti, NumPy, zarr, HDF5, DREAM.3D, MATLAB or text"
)


def add_force(parser: argparse.ArgumentParser) -> None:
    anyway = "overwrite an output even if mkscale did not write it, or it was edited since"
    parser.add_argument("--force", action="store_true", help=anyway)


def add_reading(parser: argparse.ArgumentParser, *, several_tiles: bool = False) -> None:
    add = parser.add_argument_group("reading").add_argument
    grid: dict[str, Any] = {"type": values.wholes(1, 2, 3), "metavar": "A,B[,C]"}
    shape = "one structure's grid: for a stack of images, a folder of slices, .raw or flat rows"
    add("--shape", **grid, help=shape)
    add("--key", metavar="NAME", help="the array, in a file that holds several; or channel=N")
    add("--dtype", metavar="TYPE", help="of a .raw file, such as uint16 or '>u2' (default: uint8)")
    tile = "cut each structure into samples of this shape"
    if several_tiles:
        add("--tile", **grid, action="append", help=f"{tile}; repeat it to compare sizes")
    else:
        add("--tile", **grid, help=tile)
    add("--threshold", type=values.number, metavar="VALUE", help="values above it become phase 1")
    listed = "the stored value of each phase, such as 0,255; or a table of grain and phase"
    add("--phases", type=values.numbers_or_path, metavar="VALUES", help=listed)
    voxel = "the voxel's size along z, y and x, such as 50,10,10nm (default: the file's)"
    add("--spacing", metavar="SIZES", help=voxel)
    outside = "the stored value that marks what is not specimen; tiles that touch it are dropped"
    add("--outside", type=values.number_or_nan, metavar="VALUE", help=outside)


def add_computing(parser: argparse.ArgumentParser) -> Any:
    group = parser.add_argument_group("computing")
    cluster = "a running Dask cluster's address or scheduler file (default: this machine's cores)"
    group.add_argument("--scheduler", metavar="ADDRESS", help=cluster)
    place = "gpu needs CuPy (default: %(default)s)"
    group.add_argument("--device", choices=["cpu", "gpu"], default="cpu", help=place)
    return group
