"""`mkscale predict`."""

import warnings
from argparse import Namespace

import numpy as np
import pandas as pd

from mkscale.cli.new_samples import Estimates, NewSamples, level_of, model_of, target_names
from mkscale.cli.outputs import check_outputs
from mkscale.cli.predict_outputs import check_output_kind, is_map, positions
from mkscale.csv_files import write_table
from mkscale.data.maps import describe_map, write_map
from mkscale.data.pairing import printable


def predict(given: Namespace) -> int:
    model, to_map = model_of(given), is_map(given.output)
    level = level_of(given, model)
    samples = NewSamples.opened(given, model, in_tiles=to_map or bool(given.stride))
    check_outputs([given.output], samples.paths)
    check_output_kind(given.output, samples.source)
    samples = samples.checked()
    source, estimates = samples.source, samples.estimates(level)
    values, intervals = _columns(target_names(model), estimates)
    if to_map:
        write_map(given.output, source, values | intervals if given.level else values)
        written, marked = f"a map of {describe_map(source)}, from {source.description}", ""
    else:
        if not model._prediction.has_intervals:
            warnings.warn(
                f"{given.model} was saved without intervals, so low and high are empty. Fit it "
                "again to get them.",
                stacklevel=1,
            )
        columns = {"sample": list(map(printable, source.names)), **values}
        columns |= {"extrapolated": estimates.extrapolated, **intervals, **positions(source)}
        write_table(pd.DataFrame(columns), given.output)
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
