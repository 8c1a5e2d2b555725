"""`mkscale predict`."""

import math
import warnings
from argparse import Namespace
from pathlib import Path

import pandas as pd

from mkscale.cli.computing import computing_on, pass_over_samples
from mkscale.cli.outputs import check_outputs
from mkscale.compute.arrays import map_samples
from mkscale.compute.devices import device_for
from mkscale.csv_files import write_table
from mkscale.data.arrangement import spelled
from mkscale.data.formats.base import Choice
from mkscale.data.phases import PhaseMap
from mkscale.data.sources import Source, open_source
from mkscale.data.structures import lazy_indices
from mkscale.errors import InputError
from mkscale.model.property_model import PropertyModel, load_model


def predict(given: Namespace) -> int:
    model = load_model(given.model)
    grid = tuple(model.training_["grid"])
    source = open_source(
        given.source,
        Choice(given.key, fallback=model.training_.get("key")),
        shape=given.shape,
        tile=given.tile,
        expected=grid,
        expected_flat=bool(model.training_.get("flat")),
        ignored=[given.model],
    )
    measurements = [Path(name) for name in [model.training_.get("targets")] if name]
    check_outputs([given.output], [given.model, *measurements, *source.files.values()])
    if given.output.suffix.lower() in (".xls", ".xlsx"):
        raise InputError(f"The output is CSV, so name it {given.output.with_suffix('.csv')}.")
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
    x = lazy_indices(source, phases := _phase_map(given, source, model))
    prediction = model._prediction.on(device_for(x, given.device))
    with (
        computing_on(given.scheduler, given.device) as place,
        pass_over_samples(f"Predicting on {place}"),
    ):
        values, flags = map_samples(prediction.with_flags, x, (2,)).compute().T
    columns = {"sample": source.names, "prediction": values, "extrapolated": flags > 0}
    write_table(pd.DataFrame(columns), given.output)
    print(
        f"Wrote {given.output}: {source.description}. "
        f"Outside the training range, and so marked as extrapolated: {int(flags.sum()):,}."
    )
    if flags.all() and len(flags) > 1:
        warnings.warn(
            f"No sample is like the training ones. They were read with "
            f"{phases.description}; check that.",
            stacklevel=1,
        )
    return 0


def _phase_map(given: Namespace, source: Source, model: PropertyModel) -> PhaseMap:
    if given.threshold is None and given.phases is None:
        remedy = "Those are the model's. If these files mark them otherwise, list that in `phases`."
        return PhaseMap(model.phases_, model.training_.get("threshold"), remedy)
    chosen = PhaseMap.of(source, given.threshold, given.phases)
    if len(chosen.values) != len(model.phases_):
        option = "phases" if given.phases else "threshold"
        raise InputError(
            f"`{option}` gives {len(chosen.values)} phases, but the model has "
            f"{len(model.phases_)}: {model.phases_}. List one value for each in `phases`."
        )
    return chosen
