"""The arguments that several commands share, and the types of their values."""

import argparse
import math
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

# The types of the commands' arguments: each turns a word into its value, or refuses it.


def path(text: str) -> Path:
    return Path(text).expanduser()


def wholes(least: int, *counts: int) -> Callable[[str], list[int]]:
    def parse(text: str) -> list[int]:
        words = re.split(r"\s*[,x×]\s*|\s+", text.strip("()[] "))
        values = [int(word) for word in words if word.isdecimal()]
        if (
            len(values) < len(words)
            or min(values) < least
            or len(values) not in (counts or [len(values)])
        ):
            amount = " or ".join(map(str, counts))
            raise argparse.ArgumentTypeError(
                f"needs {amount or 'one or more'} whole numbers of at least {least}, separated by "
                f"commas, not {text!r}"
            )
        return values

    return parse


def count(text: str) -> int:
    digits = re.sub(r"[,_](?=\d{3}\b)", "", text)
    if not (digits.isdecimal() and 1 <= int(digits) <= 10**12):
        raise argparse.ArgumentTypeError(f"must be a whole number from 1 to 10^12, not {text!r}")
    return int(digits)


def region(text: str) -> list[slice]:
    ranges = []
    for word in text.strip("()[] ").split(","):
        if not (found := re.fullmatch(r"\s*(\d{1,12})?\s*:\s*(\d{1,12})?\s*", word)):
            raise argparse.ArgumentTypeError(
                "needs a range of voxels START:STOP for each axis, counted from 0, such as "
                f"0:128,:,: and not {text!r}"
            )
        start, stop = (int(end) if end else None for end in found.groups())
        if stop is not None and stop <= (start or 0):
            raise argparse.ArgumentTypeError(f"{word!r} is empty, so end it after its start")
        ranges.append(slice(start, stop))
    return ranges


def per_cent(text: str) -> float:
    if (value := number(text.removesuffix("%"))) < 0:
        raise argparse.ArgumentTypeError(f"must be 0 or more, not {text!r}")
    return value


def condition(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not equals:
        raise argparse.ArgumentTypeError(f"must be like layout=stored, not {text!r}")
    return name.strip().lower().replace(" ", "_"), value.strip()


def in_units(parse: Callable[[str], float]) -> Callable[[str], float]:
    def checked(text: str) -> float:
        try:
            return parse(text)
        except ValueError as error:
            raise argparse.ArgumentTypeError(str(error)) from None

    return checked


def number(text: str) -> float:
    try:
        if math.isfinite(value := float(text)):
            return value
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"{text!r} is not a number")


def number_or_nan(text: str) -> float:
    return math.nan if text.lower() == "nan" else number(text)


def numbers_or_path(text: str) -> list[float] | Path:
    if re.search(r"\.[A-Za-z]{2}", text):  # It has a suffix.
        return path(text)
    return numbers(text)


def numbers(text: str) -> list[float]:
    return [number(word) for word in text.strip("()[] ").split(",")]


# The arguments that several commands share.


SOURCE = (
    "a file, a folder or a quoted pattern: TIFF, PNG, BMP, JPEG, raw, NRRD, MetaImage, NIfTI, "
    ".vti, NumPy, zarr, HDF5, DREAM.3D, MATLAB or text"
)


def add_force(parser: argparse.ArgumentParser) -> None:
    anyway = "overwrite an output even if mkscale did not write it, or it was edited since"
    parser.add_argument("--force", action="store_true", help=anyway)


def add_reading(parser: argparse.ArgumentParser, *, several_tiles: bool = False) -> None:
    add = parser.add_argument_group("reading").add_argument
    grid: dict[str, Any] = {"type": wholes(1, 2, 3), "metavar": "A,B[,C]"}
    shape = "one structure's grid: for a stack of images, a folder of slices, .raw or flat rows"
    add("--shape", **grid, help=shape)
    add("--key", metavar="NAME", help="the array, in a file that holds several; or channel=N")
    add("--dtype", metavar="TYPE", help="of a .raw file, such as uint16 or '>u2' (default: uint8)")
    tile = "cut each structure into samples of this shape"
    if several_tiles:
        add("--tile", **grid, action="append", help=f"{tile}; repeat it to compare sizes")
    else:
        add("--tile", **grid, help=tile)
    add("--threshold", type=number, metavar="VALUE", help="values above it become phase 1")
    listed = "the stored value of each phase, such as 0,255; or a table of grain and phase"
    add("--phases", type=numbers_or_path, metavar="VALUES", help=listed)
    voxel = "the voxel's size along z, y and x, such as 50,10,10nm (default: the file's)"
    add("--spacing", metavar="SIZES", help=voxel)
    outside = "the stored value that marks what is not specimen; tiles that touch it are dropped"
    add("--outside", type=number_or_nan, metavar="VALUE", help=outside)


def add_computing(parser: argparse.ArgumentParser) -> Any:
    group = parser.add_argument_group("computing")
    cluster = "a running Dask cluster's address or scheduler file (default: this machine's cores)"
    group.add_argument("--scheduler", metavar="ADDRESS", help=cluster)
    place = "gpu needs CuPy (default: %(default)s)"
    group.add_argument("--device", choices=["cpu", "gpu"], default="cpu", help=place)
    return group


FILE: dict[str, Any] = {"type": path, "metavar": "FILE"}
RUNS = "a study's runs.csv, or any table with the columns samples, chunks, workers and seconds"


def add_where(parser: Any) -> None:
    rows = "use only the rows with this value, such as layout=stored; can be repeated"
    parser.add_argument(
        "--where",
        type=condition,
        action="append",
        default=[],
        metavar="COLUMN=VALUE",
        help=rows,
    )


def add_model_and_source(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", type=path, metavar="MODEL", help="a file that `mkscale fit` wrote")
    add("source", type=path, metavar="SOURCE", help=SOURCE)


def add_targets(parser: argparse.ArgumentParser, column: str, needs_column: bool) -> None:
    add = parser.add_argument
    table = (
        "CSV, TSV or xlsx, whose rows pair with files by a name column, or else by order; "
        "or an HDF5, npz or MATLAB file"
    )
    add("--targets", type=path, required=True, metavar="TABLE", help=table)
    add("--column", action="append", required=needs_column, metavar="NAME", help=column)
    add("--labelled-only", action="store_true", help="leave out the samples that have no label")
