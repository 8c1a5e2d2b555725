"""`mkscale predict`."""

import warnings
from argparse import ArgumentParser, Namespace
from pathlib import Path

import numpy as np
import pandas as pd

from mkscale.cli import arguments
from mkscale.cli.new_samples import Estimates, NewSamples, level_of, model_of, target_names
from mkscale.cli.outputs import check_outputs
from mkscale.csv_files import write_table
from mkscale.errors import InputError
from mkscale.io.formats import READERS, suffix_of
from mkscale.io.formats.text import TEXT_SUFFIXES
from mkscale.io.maps import describe_map, map_sections, require_mappable, write_map
from mkscale.io.outputs import FIGURE, MAP, MAP_SUFFIXES, PREDICTIONS
from mkscale.io.pairing import printable
from mkscale.io.source import Source

DESCRIPTION = """\
Write the columns sample, prediction, extrapolated (True outside the training range),
and the interval as low and high. Tiles also get their first voxel, as z, y and x.
An output that ends in .tif is a map of one scan, which Fiji opens at its scale.
The model remembers its voxels and how its files were read."""
EXAMPLES = """\
examples:
  mkscale predict modulus.model new-scans/ -o predictions.csv
  mkscale predict k.model scan.tif --stride 16 -o map.tif
"""


def add_arguments(parser: ArgumentParser) -> None:
    arguments.add_model_and_source(parser)
    add = parser.add_argument
    add(
        "-o",
        "--output",
        **arguments.FILE,
        required=True,
        help="the table (.csv) or map (.tif) to write",
    )
    add("--plot", **arguments.FILE, help="also draw a map's first target, as .png, .pdf or .svg")
    stride = (
        "the voxels from one tile to the next, for all axes or for each (default: the tile). "
        "With this or a map, --tile defaults to the model's grid"
    )
    add("--stride", type=arguments.wholes(1, 1, 2, 3), metavar="A[,B[,C]]", help=stride)
    level = "that the intervals hold (default: 0.9). With this, a map has them as channels too"
    add("--level", type=arguments.number, metavar="SHARE", help=f"the share of samples {level}")
    arguments.add_force(parser)
    arguments.add_reading(parser)
    arguments.add_computing(parser)


_WORKBOOKS = {".xls", ".xlsx", ".xlsm", ".ods"}
_PICTURES_AND_ARRAYS = {*READERS, ".gif", ".webp", ".svg", ".pdf", ".eps", ".vtk", ".mrc", ".nc"}


def predict(given: Namespace) -> int:
    model, to_map = model_of(given), given.output.suffix.lower() in MAP_SUFFIXES
    level, names = level_of(given, model), target_names(model)
    if given.plot and not to_map:
        raise InputError("`plot` draws a map, so it needs an `output` that ends in .tif.")
    samples = NewSamples.opened(given, model, in_tiles=to_map or bool(given.stride))
    if to_map:
        require_mappable(samples.source)
    else:
        _check_table_name(given.output)
    outputs = [(given.output, MAP if to_map else PREDICTIONS), (given.plot, FIGURE)]
    check_outputs(outputs, samples.paths, force=given.force)
    samples = samples.checked()
    source, estimates = samples.source, samples.estimates(level)
    values, intervals = _columns(names, estimates)
    if to_map:
        with MAP.saving(given.output) as path:
            write_map(path, source, values | intervals if given.level else values)
        if given.plot:
            with FIGURE.saving(given.plot) as path:
                _draw(path, source, estimates.values[:, 0], names[0])
        written, marked = f"a map of {describe_map(source)}, from {source.description}", ""
    else:
        if not model._prediction.has_intervals:
            warnings.warn(
                f"{given.model} was saved without intervals, so low and high are empty. Fit it "
                "again to get them.",
                stacklevel=1,
            )
        columns = {"sample": list(map(printable, source.names)), **values}
        columns |= {"extrapolated": estimates.extrapolated, **intervals, **_positions(source)}
        with PREDICTIONS.saving(given.output) as path:
            write_table(pd.DataFrame(columns), path)
        written, marked = source.description, ", and so marked as extrapolated"
    print(
        f"Wrote {given.output}: {written}. "
        f"Outside the training range{marked}: {np.count_nonzero(estimates.extrapolated):,}."
    )
    if (
        model.training_.get("tile")
        and not source.tile
        and list(source.grid) != model.training_["grid"]
    ):
        print("The model was fitted on tiles. For one prediction of each, give --tile or --stride.")
    return 0


def _check_table_name(output: Path) -> None:
    suffix = suffix_of(output)
    table, image = (f"{str(output)[: -len(suffix)]}.{end}" for end in ("csv", "tif"))
    if suffix in _WORKBOOKS:
        raise InputError(f"The output is CSV, so name it {table}.")
    if suffix in _PICTURES_AND_ARRAYS and suffix not in TEXT_SUFFIXES:
        raise InputError(
            f"The output cannot be a {suffix} file. Name it {table} for a table, or {image} for "
            "a map."
        )


def _positions(source: Source) -> dict[str, np.ndarray]:
    """The columns of each tile's first voxel. Whole structures have none."""
    if not source.tile:
        return {}
    return dict(zip("zyx"[-source.corners.shape[1] :], source.corners.T, strict=True))


def _draw(path: Path, source: Source, values: np.ndarray, name: str) -> None:
    from mkscale.plotting.structures import save_sections  # Matplotlib takes long to import.

    save_sections(path, map_sections(source, values), None, f"Predicted {printable(name)}")


def _columns(
    names: list[str], estimates: Estimates
) -> tuple[dict[str, np.ndarray], dict[str, np.ndarray]]:
    """The predictions, and the intervals. Of several targets, each adds its name."""
    values, intervals = {}, {}
    for index, name in enumerate(names):
        ending = f"_{printable(name)}" if len(names) > 1 else ""
        values[f"prediction{ending}"] = estimates.values[:, index]
        intervals[f"low{ending}"] = estimates.low[:, index]
        intervals[f"high{ending}"] = estimates.high[:, index]
    return values, intervals
