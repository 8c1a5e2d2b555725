"""`mkscale predict`, and the steps that `mkscale score` shares with it."""

from __future__ import annotations

import math
import shlex
import warnings
from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import TYPE_CHECKING

from mkscale.cli import arguments
from mkscale.errors import InputError, with_options
from mkscale.io.options import ReadOptions

if TYPE_CHECKING:
    from mkscale.model.persistence import SavedModel
    from mkscale.prediction import Estimates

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
_WORKBOOKS = {".xls", ".xlsx", ".xlsm", ".ods"}
_OTHER_PICTURES_AND_ARRAYS = {".gif", ".webp", ".svg", ".pdf", ".eps", ".vtk", ".mrc", ".nc"}


def add_arguments(parser: ArgumentParser) -> None:
    arguments.add_model_and_source(parser)
    add = parser.add_argument
    output = "the table (.csv) or map (.tif) to write"
    add("-o", "--output", **arguments.FILE, required=True, help=output)
    add("--plot", **arguments.FILE, help="also draw a map's first target, as .png, .pdf or .svg")
    inputs = "a table of the model's inputs, with a row for each sample or scan, or one for all"
    add("--inputs", type=arguments.path, metavar="TABLE", help=inputs)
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


def predict(given: Namespace) -> int:
    from mkscale.cli.computing import computing_on
    from mkscale.io.maps import require_mappable
    from mkscale.io.outputs import FIGURE, MAP, MAP_SUFFIXES, PREDICTIONS, check_outputs
    from mkscale.prediction import NewSamples

    model, level = model_and_level(given)
    to_map = given.output.suffix.lower() in MAP_SUFFIXES
    if given.plot and not to_map:
        raise InputError("`plot` draws a map, so it needs an `output` that ends in .tif.")
    samples = NewSamples(
        model,
        given.source,
        ReadOptions.of(vars(given)),
        in_tiles=to_map or bool(given.stride),
        stride=given.stride,
        ignored=[given.model, *filter(None, [given.inputs])],
    )
    if to_map:
        require_mappable(samples.source)
    else:
        _check_table_name(given.output)
    outputs = [(given.output, MAP if to_map else PREDICTIONS), (given.plot, FIGURE)]
    check_outputs(outputs, [given.model, given.inputs, *samples.source.inputs], force=given.force)
    if note := samples.check():
        print(with_options(note))
    source, inputs = samples.source, samples.read_inputs(given.inputs)
    with computing_on(given.scheduler, given.device, source, len(model.phases)) as announce:
        estimates = samples.estimates(inputs, level, given.device, announce)
    if to_map:
        _write_map(given, estimates)
    else:
        _write_table(given, estimates, model.prediction.has_intervals)
    training = model.training
    if training.get("tile") and not source.tile and list(source.grid) != training["grid"]:
        print("The model was fitted on tiles. For one prediction of each, give --tile or --stride.")
    return 0


def model_and_level(given: Namespace) -> tuple[SavedModel, float]:
    """Load the model, warn if it is weak, and check the level of its intervals."""
    from mkscale.io.outputs import is_model
    from mkscale.model.persistence import read_model
    from mkscale.model.regression import USUAL_LEVEL, checked_level
    from mkscale.model.verdict import weakness

    if given.source.is_file() and is_model(given.source) and not is_model(given.model):
        swapped = shlex.join(map(str, [given.source, given.model]))
        raise InputError(f"The model comes first: mkscale {given.command} {swapped}")
    model = read_model(given.model)
    if problem := weakness(model.training):
        warnings.warn(problem, stacklevel=1)
    if given.level is None:
        return model, USUAL_LEVEL
    if not model.prediction.has_intervals:
        raise InputError(
            f"{given.model} was saved without intervals. Fit it again, or remove `level`."
        )
    return model, checked_level(given.level)


def _check_table_name(output: Path) -> None:
    from mkscale.io.formats import SUFFIXES, TEXT_SUFFIXES, suffix_of

    suffix = suffix_of(output)
    table, image = (f"{str(output)[: -len(suffix)]}.{end}" for end in ("csv", "tif"))
    if suffix in _WORKBOOKS:
        raise InputError(f"The output is CSV, so name it {table}.")
    if suffix in {*SUFFIXES, *_OTHER_PICTURES_AND_ARRAYS} and suffix not in TEXT_SUFFIXES:
        raise InputError(
            f"The output cannot be a {suffix} file. Name it {table} for a table, or {image} for "
            "a map."
        )


def _write_map(given: Namespace, estimates: Estimates) -> None:
    from mkscale.files import printable
    from mkscale.io.maps import describe_map, map_slices, write_map
    from mkscale.io.outputs import FIGURE, MAP

    source, (values, intervals) = estimates.source, estimates.columns()
    with MAP.saving(given.output) as path:
        write_map(path, source, values | intervals if given.level else values)
    if given.plot:
        from mkscale.plotting.structures import save_slices  # Matplotlib takes long to import.

        title = f"Predicted {printable(estimates.names[0])}"
        with FIGURE.saving(given.plot) as path:
            save_slices(path, map_slices(source, estimates.values[:, 0]), None, title)
    print(
        f"Wrote {given.output}: a map of {describe_map(source)}, from {source.description}. "
        f"Outside the training range: {estimates.extrapolated.sum():,}."
    )


def _write_table(given: Namespace, estimates: Estimates, has_intervals: bool) -> None:
    import pandas as pd

    from mkscale.csv_files import write_table
    from mkscale.io.outputs import PREDICTIONS

    if not has_intervals:
        warnings.warn(
            f"{given.model} was saved without intervals, so low and high are empty. Fit it "
            "again to get them.",
            stacklevel=1,
        )
    with PREDICTIONS.saving(given.output) as path:
        write_table(pd.DataFrame(estimates.table()), path)
    print(
        f"Wrote {given.output}: {estimates.source.description}. Outside the training range, and so "
        f"marked as extrapolated: {estimates.extrapolated.sum():,}."
    )
    if blocked := (estimates.values == math.inf).any(axis=1).sum():
        print(f"No path crosses {blocked:,} samples, so their tortuosity is inf.")
