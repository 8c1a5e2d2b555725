"""The arguments of `mkscale fit`, `predict` and `score`. Importing this loads nothing heavy."""

import argparse
from typing import Any

from mkscale.cli import arguments
from mkscale.cli.arguments import SOURCE, add_computing, add_force, add_reading

_FIT = """\
Choose a model by cross-validation, and score it on held-out samples.
Then fit it on all samples, and save it."""
_FIT_EXAMPLES = """\
examples:
  mkscale fit scans/ --targets lab.xlsx --column modulus -o modulus.model --html modulus.html
  mkscale fit plates.npz --key x --shape 51,51 --targets plates.npz --column y -o plates.model
  mkscale fit scan.tif --tile 32,32,32 --targets k.csv --column k11 --column k22 \\
      --labelled-only --holdout-by region -o k.model
"""
_PREDICT = """\
Write the columns sample, prediction, extrapolated (True outside the training range),
and the interval as low and high. Tiles also get their first voxel, as z, y and x.
An output that ends in .tif is a map of one scan, which Fiji opens at its scale.
The model remembers its voxels and how its files were read."""
_PREDICT_EXAMPLES = """\
examples:
  mkscale predict modulus.model new-scans/ -o predictions.csv
  mkscale predict k.model scan.tif --stride 16 -o map.tif
"""
_SCORE_EXAMPLES = """\
examples:
  mkscale score modulus.model new-scans/ --targets new-lab.xlsx --plot check.png
  mkscale score k.model scan.tif --tile 32,32,32 --targets other-half.csv --labelled-only
"""
_FILE: dict[str, Any] = {"type": arguments.path, "metavar": "FILE"}


def add_fit(commands: Any) -> None:
    summary = "fit a model to your structures and measurements"
    parser = _new_parser(commands, "fit", summary, _FIT, _FIT_EXAMPLES)
    add = parser.add_argument
    add("source", type=arguments.path, metavar="SOURCE", help=SOURCE)
    _add_targets(parser, "the table's column or the array to predict; repeat it for several", True)
    add(
        "-o",
        "--output",
        type=arguments.path,
        required=True,
        metavar="MODEL",
        help="the file to write",
    )
    add("--plot", **_FILE, help="the parity plot (default: beside MODEL)")
    add("--html", **_FILE, help="also write a page with the learning curve and the worst samples")
    add_force(parser)
    add_reading(parser)

    left_open = (
        "Cross-validation chooses what you leave open. But --components, --degree and --cv\n"
        "ask for a polynomial in two-point statistics, unless these options say otherwise."
    )
    add = parser.add_argument_group("the model", left_open).add_argument
    add("--features", choices=["two_point", "response"], help="response sees what is connected")
    add("--regressor", choices=["polynomial", "gp"], help="gp is a Gaussian process")
    several: dict[str, Any] = {"metavar": "N[,N...]"}
    add("--components", type=arguments.wholes(1), **several, help="with --degree alone, it is 3")
    add("--degree", type=arguments.wholes(0), **several, help="with --components alone, up to 4")
    add("--cv", action="store_true", help="choose among 1 to 10 components and degrees 1 to 4")
    pairs = "pairs of phase indices, such as 0,0 0,1 (default: 0,0, or all of a,a for 3 or more)"
    add("--correlations", type=arguments.wholes(0, 2), nargs="+", metavar="A,B", help=pairs)
    add("--cutoff", type=int, metavar="N", help="the largest shift of the two-point statistics")
    inside = "count only the pairs inside a sample"
    add("--no-periodic", dest="periodic", action="store_false", help=inside)

    add = parser.add_argument_group("scoring").add_argument
    share = "the share kept for scoring (default: %(default)s)"
    add("--holdout", type=arguments.number, default=0.2, metavar="SHARE", help=share)
    whole = (
        "hold out whole files, or a slab of each scan, since neighbouring tiles flatter one "
        "another (default: %(default)s)"
    )
    add("--holdout-by", choices=["sample", "file", "region"], default="sample", help=whole)
    limit = "such as 4GB; features beyond it go to scratch files (default: all memory)"
    add_computing(parser).add_argument("--memory-limit", metavar="SIZE", help=limit)


def add_predict(commands: Any) -> None:
    summary = "predict with a saved model, or map a scan"
    parser = _new_parser(commands, "predict", summary, _PREDICT, _PREDICT_EXAMPLES)
    _add_model_and_source(parser)
    add = parser.add_argument
    add("-o", "--output", **_FILE, required=True, help="the table (.csv) or map (.tif) to write")
    add("--plot", **_FILE, help="also draw a map's first target, as .png, .pdf or .svg")
    stride = (
        "the voxels from one tile to the next, for all axes or for each (default: the tile). "
        "With this or a map, --tile defaults to the model's grid"
    )
    add("--stride", type=arguments.wholes(1, 1, 2, 3), metavar="A[,B[,C]]", help=stride)
    level = "that the intervals hold (default: 0.9). With this, a map has them as channels too"
    add("--level", type=arguments.number, metavar="SHARE", help=f"the share of samples {level}")
    add_force(parser)
    add_reading(parser)
    add_computing(parser)


def add_score(commands: Any) -> None:
    summary = "test a saved model on new labelled samples"
    description = "Print a saved model's error on new samples, and how many its intervals hold."
    parser = _new_parser(commands, "score", summary, description, _SCORE_EXAMPLES)
    _add_model_and_source(parser)
    _add_targets(parser, "for each of the model's targets, its column (default: as in fit)", False)
    add = parser.add_argument
    add("--plot", **_FILE, help="draw the parity plot, as .png, .pdf or .svg")
    level = "the share of samples that the intervals should hold (default: 0.9)"
    add("--level", type=arguments.number, metavar="SHARE", help=level)
    add_force(parser)
    add_reading(parser)
    add_computing(parser)


def _new_parser(
    commands: Any, name: str, summary: str, description: str, examples: str
) -> argparse.ArgumentParser:
    form = argparse.RawDescriptionHelpFormatter
    return commands.add_parser(
        name, help=summary, description=description, epilog=examples, formatter_class=form
    )


def _add_model_and_source(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", type=arguments.path, metavar="MODEL", help="a file that `mkscale fit` wrote")
    add("source", type=arguments.path, metavar="SOURCE", help=SOURCE)


def _add_targets(parser: argparse.ArgumentParser, column: str, needs_column: bool) -> None:
    add = parser.add_argument
    table = (
        "CSV, TSV or xlsx, whose rows pair with files by a name column, or else by order; "
        "or an HDF5, npz or MATLAB file"
    )
    add("--targets", type=arguments.path, required=True, metavar="TABLE", help=table)
    add("--column", action="append", required=needs_column, metavar="NAME", help=column)
    add("--labelled-only", action="store_true", help="leave out the samples that have no label")
