"""`mkscale predict`."""

import warnings
from argparse import Namespace
from pathlib import Path

import numpy as np
import pandas as pd

from mkscale.cli.new_samples import Estimates, NewSamples, level_of, model_of, target_names
from mkscale.cli.outputs import check_outputs, check_plot_name
from mkscale.cli.predict_outputs import check_output_kind, is_map, positions
from mkscale.csv_files import write_table
from mkscale.data.maps import describe_map, map_sections, write_map
from mkscale.data.pairing import printable
from mkscale.data.sources import Source
from mkscale.errors import InputError


def predict(given: Namespace) -> int:
    model, to_map = model_of(given), is_map(given.output)
    level, names = level_of(given, model), target_names(model)
    if given.plot:
        check_plot_name(given.plot)
        if not to_map:
            raise InputError("`plot` draws a map, so it needs an `output` that ends in .tif.")
    samples = NewSamples.opened(given, model, in_tiles=to_map or bool(given.stride))
    check_outputs(list(filter(None, [given.output, given.plot])), samples.paths)
    check_output_kind(given.output, samples.source)
    samples = samples.checked()
    source, estimates = samples.source, samples.estimates(level)
    values, intervals = _columns(names, estimates)
    if to_map:
        write_map(given.output, source, values | intervals if given.level else values)
        if given.plot:
            _draw(given.plot, source, estimates.values[:, 0], names[0])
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


def _draw(path: Path, source: Source, values: np.ndarray, name: str) -> None:
    from mkscale.report.sections import save_sections  # Matplotlib takes long to import.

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
