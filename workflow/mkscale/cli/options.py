"""The arguments of the commands that work on files. Importing this loads nothing heavy."""

import argparse
import math
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from mkscale.config.units import duration_in_seconds, size_in_bytes

_SOURCE = (
    "a file, a folder or a quoted pattern: TIFF, PNG, BMP, JPEG, raw, NRRD, MetaImage, NIfTI, "
    ".vti, NumPy, zarr, HDF5, DREAM.3D, MATLAB or text"
)
_INFO_EXAMPLES = """\
examples:
  mkscale info scans/
  mkscale info slices/ --shape 900,1024,1024 --threshold 100 --plot look.png
  mkscale info core.raw --shape 400,400,400 --dtype uint16 --tile 50,50,50 --outside 65535
  mkscale info modulus.model
"""
_FIT_EXAMPLES = """\
examples:
  mkscale fit scans/ --targets lab.xlsx --column modulus -o modulus.model
  mkscale fit plates.npz --key x --shape 51,51 --targets y.csv --column y --cv -o plates.model
  mkscale fit tomogram.tif --tile 32,32,32 --threshold 100 --targets k.csv --column k -o k.model
"""
_RUNS = "a study's runs.csv, or any table with the columns samples, chunks, workers and seconds"
_ADVISE_EXAMPLES = """\
examples:
  mkscale advise results/runs.csv --samples 50000
  mkscale advise results/runs.csv --samples 50000 --deadline 2m --max-memory 64GB
  mkscale advise results/runs.csv --samples 50000 --workers 48 --stage predict --json
"""


def add_info(commands: Any) -> None:
    parser = commands.add_parser(
        "info",
        help="show what would be read from your files, or what a model was trained on",
        description="Show the samples, axes, spacing and phases that `fit` would read with these\n"
        "options, and the files it would pass over. For a model, show its training and scores.",
        epilog=_INFO_EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("path", type=_path, metavar="PATH", help=f"a model; or {_SOURCE}")
    picture = "draw three slices, as .png, .pdf or .svg"
    parser.add_argument("-o", "--plot", type=_path, metavar="FILE", help=picture)
    _add_reading(parser)


def add_fit(commands: Any) -> None:
    parser = commands.add_parser(
        "fit",
        help="fit a model to your structures and measurements",
        description="Score a model on held-out samples, then fit it on all of them and save it.",
        epilog=_FIT_EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("source", type=_path, metavar="SOURCE", help=_SOURCE)
    table = (
        "CSV, TSV or xlsx, whose rows pair with files by a name column, or else by order; "
        "or an HDF5, npz or MATLAB file"
    )
    add("--targets", type=_path, required=True, metavar="TABLE", help=table)
    add(
        "--column", required=True, metavar="NAME", help="the table's column or the array to predict"
    )
    add("-o", "--output", type=_path, required=True, metavar="MODEL", help="the file to write")
    add("--plot", type=_path, metavar="FILE", help="the parity plot (default: beside MODEL)")
    _add_reading(parser)
    add = parser.add_argument_group("the model").add_argument
    choice = "of several, cross-validation chooses"
    add("--components", type=_wholes(1), metavar="N[,N...]", help=f"default: 3; {choice}")
    add("--degree", type=_wholes(0), metavar="N[,N...]", help=f"default: up to 4; {choice}")
    add("--cv", action="store_true", help="choose among 1 to 10 components and degrees 1 to 4")
    pairs = "pairs of phase indices, such as 0,0 0,1 (default: 0,0, or all of a,a for 3 or more)"
    add("--correlations", type=_wholes(0, 2), nargs="+", metavar="A,B", help=pairs)
    add("--cutoff", type=int, metavar="N", help="the largest shift (default: the whole grid)")
    inside = "count only the pairs inside a sample"
    add("--no-periodic", dest="periodic", action="store_false", help=inside)
    share = "the share kept for scoring (default: %(default)s)"
    add("--holdout", type=_number, default=0.2, metavar="SHARE", help=share)
    limit = "such as 4GB; features beyond it go to scratch files (default: all memory)"
    _add_computing(parser).add_argument("--memory-limit", metavar="SIZE", help=limit)


def add_predict(commands: Any) -> None:
    parser = commands.add_parser(
        "predict",
        help="predict with a saved model",
        description="Write the columns sample, prediction and extrapolated, which is True for a "
        "sample outside the training range. The model remembers its grid, its voxels and how its "
        "files were read.",
    )
    add = parser.add_argument
    add("model", type=_path, metavar="MODEL", help="a file that `mkscale fit` wrote")
    add("source", type=_path, metavar="SOURCE", help=_SOURCE)
    add("-o", "--output", type=_path, required=True, metavar="CSV", help="the file to write")
    _add_reading(parser)
    _add_computing(parser)


def add_trace(commands: Any) -> None:
    parser = commands.add_parser(
        "trace",
        help="say where a Dask computation's time went",
        description="Analyse what mkscale.trace(client) saved, or a cell's trace folder.",
    )
    add = parser.add_argument
    columns = "key, kind, worker, resource, start, end and depends_on"
    add("tasks", type=_path, metavar="TASKS_CSV", help=f"with the columns {columns}; or its folder")
    add("--json", action="store_true", help="print JSON")
    add("--html", type=_path, metavar="FILE", help="also draw it, in an interactive page")
    add("--beside", type=_path, metavar="TASKS_CSV", help="a second run for that page")
    add("--chrome", type=_path, metavar="FILE", help="also export it as JSON for Perfetto")


def add_advise(commands: Any) -> None:
    parser = commands.add_parser(
        "advise",
        help="forecast time and memory, and say what to request",
        description="Fit a scaling model to measured runs, and choose the settings left open.\n"
        "The exit status is 1 if the runs cannot answer, or no setting meets the limits.",
        epilog=_ADVISE_EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add, count = parser.add_argument, {"type": _count, "metavar": "N"}
    add("runs", type=_path, metavar="RUNS_CSV", help=_RUNS)
    add("--samples", **count, required=True, help="the size to forecast")
    add("--chunks", **count, help="default: the best")
    add("--workers", **count, help="default: the best of the range that was measured")
    add("--json", action="store_true", help="print JSON, with null for what cannot be known")
    add = parser.add_argument_group("limits").add_argument
    cheapest = "such as 90s or 2h; chooses the fewest core-hours, not the least time"
    add("--deadline", type=_in_units(duration_in_seconds), metavar="TIME", help=cheapest)
    add("--max-cores", **count, help="of all nodes together")
    add("--max-memory", type=_in_units(size_in_bytes), metavar="SIZE", help="likewise, as in 64GB")
    add("--cores-per-node", **count, help="more workers than fit on a node are spread over several")
    group = parser.add_argument_group("which runs, where the table has several kinds")
    for name, default in {"stage": "fit", "engine": "spectral", "device": "cpu"}.items():
        group.add_argument(f"--{name}", help=f"default: {default}")
    group.add_argument("--dataset")
    _add_where(group)


def add_compare(commands: Any) -> None:
    parser = commands.add_parser(
        "compare",
        help="find slow-downs and lost accuracy between two studies",
        description="Match the cells of two studies, and give each ratio of times an interval. "
        "The exit status is 1 if a cell is slower, less accurate or no longer finishes, and 2 "
        "for bad input.",
    )
    add = parser.add_argument
    add("old", type=_path, metavar="OLD_RUNS_CSV", help=_RUNS)
    add("new", type=_path, metavar="NEW_RUNS_CSV", help="likewise")
    least = "smaller changes are not flagged, however sure (default: %(default)s)"
    add("--threshold", type=_per_cent, default=10, metavar="PER_CENT", help=least)
    _add_where(parser)
    add("--json", action="store_true", help="print JSON, with null for what cannot be known")


def _add_where(parser: Any) -> None:
    rows = "use only the rows with this value, such as layout=stored; can be repeated"
    parser.add_argument(
        "--where", type=_condition, action="append", default=[], metavar="COLUMN=VALUE", help=rows
    )


def _add_reading(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("reading").add_argument
    grid: dict[str, Any] = {"type": _wholes(1, 2, 3), "metavar": "A,B[,C]"}
    shape = "one structure's grid: for a stack of images, a folder of slices, .raw or flat rows"
    add("--shape", **grid, help=shape)
    add("--key", metavar="NAME", help="the array, in a file that holds several; or channel=N")
    add("--dtype", metavar="TYPE", help="of a .raw file, such as uint16 or '>u2' (default: uint8)")
    add("--tile", **grid, help="cut each structure into samples of this shape")
    add("--threshold", type=_number, metavar="VALUE", help="values above it become phase 1")
    listed = "the stored value of each phase, such as 0,255; or a table of grain and phase"
    add("--phases", type=_numbers_or_path, metavar="VALUES", help=listed)
    voxel = "the voxel's size along z, y and x, such as 50,10,10nm (default: the file's)"
    add("--spacing", metavar="SIZES", help=voxel)
    outside = "the stored value that marks what is not specimen; tiles that touch it are dropped"
    add("--outside", type=_number_or_nan, metavar="VALUE", help=outside)


def _add_computing(parser: argparse.ArgumentParser) -> Any:
    group = parser.add_argument_group("computing")
    cluster = "a running Dask cluster's address or scheduler file (default: this machine's cores)"
    group.add_argument("--scheduler", metavar="ADDRESS", help=cluster)
    place = "gpu needs CuPy (default: %(default)s)"
    group.add_argument("--device", choices=["cpu", "gpu"], default="cpu", help=place)
    return group


def _path(text: str) -> Path:
    return Path(text).expanduser()


def _wholes(least: int, *counts: int) -> Callable[[str], list[int]]:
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


def _count(text: str) -> int:
    digits = re.sub(r"[,_](?=\d{3}\b)", "", text)
    if not (digits.isdecimal() and 1 <= int(digits) <= 10**12):
        raise argparse.ArgumentTypeError(f"must be a whole number from 1 to 10^12, not {text!r}")
    return int(digits)


def _per_cent(text: str) -> float:
    if (value := _number(text.removesuffix("%"))) < 0:
        raise argparse.ArgumentTypeError(f"must be 0 or more, not {text!r}")
    return value


def _condition(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not equals:
        raise argparse.ArgumentTypeError(f"must be like layout=stored, not {text!r}")
    return name.strip().lower().replace(" ", "_"), value.strip()


def _in_units(parse: Callable[[str], float]) -> Callable[[str], float]:
    def checked(text: str) -> float:
        try:
            return parse(text)
        except ValueError as error:
            raise argparse.ArgumentTypeError(str(error)) from None

    return checked


def _number(text: str) -> float:
    try:
        if math.isfinite(value := float(text)):
            return value
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"{text!r} is not a number")


def _number_or_nan(text: str) -> float:
    return math.nan if text.lower() == "nan" else _number(text)


def _numbers_or_path(text: str) -> list[float] | Path:
    if re.search(r"\.[A-Za-z]{2}", text):  # It has a suffix.
        return _path(text)
    return [_number(word) for word in text.strip("()[] ").split(",")]
