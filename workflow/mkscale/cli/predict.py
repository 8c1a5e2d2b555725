"""`mkscale predict`."""

import math
import shlex
import warnings
from argparse import Namespace
from dataclasses import replace
from pathlib import Path

import pandas as pd

from mkscale.cli.computing import computing_on, pass_over_samples
from mkscale.cli.outputs import check_outputs
from mkscale.cli.predict_outputs import check_output_kind, is_map, positions
from mkscale.compute.arrays import map_samples
from mkscale.compute.devices import device_for
from mkscale.csv_files import write_table
from mkscale.data.arrangement import spelled
from mkscale.data.layouts import Expected
from mkscale.data.maps import describe_map, write_map
from mkscale.data.opening import open_source
from mkscale.data.options import Reading
from mkscale.data.outside import within_specimen
from mkscale.data.pairing import printable
from mkscale.data.phases import PhaseMap, refuse_lossy
from mkscale.data.sources import Source
from mkscale.data.structures import lazy_indices
from mkscale.data.targets import holds_arrays
from mkscale.errors import InputError
from mkscale.model.model_file import is_model
from mkscale.model.property_model import PropertyModel, load_model
from mkscale.model.voxels import check_voxels


def predict(given: Namespace) -> int:
    if given.source.is_file() and is_model(given.source) and not is_model(given.model):
        swapped = shlex.join(map(str, [given.source, given.model]))
        raise InputError(f"The model comes first: mkscale predict {swapped}")
    model = load_model(given.model)
    training, reading = model.training_, _reading(given, model)
    grid = tuple(training["grid"])
    targets = Path(training["targets"]) if "targets" in training else None
    source = open_source(
        given.source,
        reading,
        other_keys=[training["column"]] if targets and holds_arrays(targets) else [],
        ignored=[given.model],
        expected=Expected(
            grid, bool(training.get("flat")), training.get("key"), training.get("dtype")
        ),
        stride=given.stride,
    )
    check_outputs([given.output], [given.model, targets, reading.grain_table, *source.paths])
    check_output_kind(given.output, source)
    if source.tile and not (given.tile or given.shape):
        _refuse_flat_rows(source)
    if source.grid != grid:
        larger = len(source.grid) >= len(grid) and not given.tile
        larger &= all(a >= b for a, b in zip(source.grid[::-1], grid[::-1], strict=False))
        raise InputError(
            f"{source.name} has the grid {spelled(source.grid)}, but the model was fitted on the "
            f"grid {spelled(grid)}. "
            + (f"Cut it with `tile` {spelled(grid)}." if larger else "Fit a model for this grid.")
            + f" If its rows are flat samples, set `shape` {spelled(grid)}."
            * (source.grid[-1] == math.prod(grid))
        )
    check_voxels(model.spacing_, source.spacing, source.name)
    if given.phases is None:
        _warn_of_swapped_phases(source, model)
    source = _within_specimen(source, reading.outside, remembered=given.outside is None)
    x = lazy_indices(source, phases := _phase_map(reading, source, model))
    prediction = model._prediction.on(device_for(x, given.device))
    with (
        computing_on(given.scheduler, given.device) as place,
        pass_over_samples(f"Predicting on {place}"),
    ):
        values, flags = map_samples(prediction.with_flags, x, (2,)).compute().T
    if is_map(given.output):
        write_map(given.output, source, {"prediction": values})
        written, marked = f"a map of {describe_map(source)}, from {source.description}", ""
    else:
        names = list(map(printable, source.names))
        columns = {"sample": names, "prediction": values, "extrapolated": flags > 0}
        write_table(pd.DataFrame(columns | positions(source)), given.output)
        written, marked = source.description, ", and so marked as extrapolated"
    print(
        f"Wrote {given.output}: {written}. "
        f"Outside the training range{marked}: {int(flags.sum()):,}."
    )
    if flags.all() and len(flags) > 1:
        warnings.warn(
            f"No sample is like the training ones. They were read with "
            f"{phases.description}; check that.",
            stacklevel=1,
        )
    return 0


def _reading(given: Namespace, model: PropertyModel) -> Reading:
    """Unless the options say otherwise, the files mark their phases as the model's did."""
    reading, training = Reading.of(vars(given)), model.training_
    grid = tuple(training["grid"])
    if (given.stride or is_map(given.output)) and not reading.tile and reading.shape != grid:
        reading = replace(reading, tile=grid)
    if reading.threshold is None and reading.phases is None:
        if training.get("grains"):
            raise InputError(
                "The model was fitted on grain numbers. Give `phases` the table of these files' "
                "grains, or if they hold phases, the value of each."
            )
        reading = replace(reading, threshold=training.get("threshold"))
    if reading.outside is None and training.get("outside"):
        outside = float(training["outside"])
        is_phase = isinstance(given.phases, list) and outside in given.phases
        reading = reading if is_phase else replace(reading, outside=outside)
    return reading


def _refuse_flat_rows(source: Source) -> None:
    """They would pass for one image, and be cut into tiles that mean nothing."""
    scan = source.arrangements[0]
    if scan.grid[1:] == (math.prod(source.grid),) and not scan.array.is_image:
        raise InputError(
            f"The rows of {scan.array.name} may be flat samples, which have no map and no "
            f"`stride`. If it is one image, set `shape` to {spelled(scan.grid)}."
        )


def _within_specimen(source: Source, outside: float | None, *, remembered: bool) -> Source:
    # Samples that are already cut usually have no outside, so that gets no warning.
    inner = within_specimen(source, outside, quiet=remembered and not source.tile)
    if remembered and inner.samples < source.samples and not pd.isna(outside):
        print(
            f"As for the model, the value {outside:g} marks the outside. If it is a phase in "
            "these files, list it in --phases."
        )
    return inner


def _warn_of_swapped_phases(source: Source, model: PropertyModel) -> None:
    if "inverted" not in model.training_:
        source.warn_if_inverted()
    elif source.inverted != model.training_["inverted"]:
        ours, theirs = ("white", "black") if source.inverted else ("black", "white")
        remedy = "invert them"
        if model.training_.get("threshold") is None:
            remedy = f"give `phases` {','.join(map(str, model.phases_[::-1]))}"
        warnings.warn(
            f"{source.name} is shown with 0 as {ours}, but the model's files had 0 as {theirs}. "
            f"If the pictures look alike, their phases are swapped, so {remedy}.",
            stacklevel=1,
        )


def _phase_map(reading: Reading, source: Source, model: PropertyModel) -> PhaseMap:
    if reading.threshold is None and reading.phases is None:
        refuse_lossy(source)
        remedy = "Those are the model's. If these files mark them otherwise, list that in `phases`."
        return PhaseMap(model.phases_, remedy=remedy)
    chosen = PhaseMap.of(source, reading, known=model.phases_)
    if len(chosen.values) != len(model.phases_):
        option = "phases" if reading.phases else "threshold"
        raise InputError(
            f"`{option}` gives {len(chosen.values)} phases, but the model has "
            f"{len(model.phases_)}: {model.phases_}. List one value for each in `phases`."
        )
    numbers = [value for value in model.phases_ if not isinstance(value, str)]
    if reading.threshold is not None and numbers != sorted(numbers):
        warnings.warn(
            f"`threshold` makes the higher values phase 1, but the model's phases are "
            f"{model.phases_}, with the higher first. If these files look like the model's, "
            "their phases are swapped: list their values in `phases`, or invert them.",
            stacklevel=1,
        )
    return chosen
