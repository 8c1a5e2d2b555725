"""Predictions for new files, which are read as those of a saved model were."""

from __future__ import annotations

import math
import sys
import warnings
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from itertools import compress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from mkscale.compute.arrays import as_samples, computed, map_samples, volume_fractions
from mkscale.compute.dask_internals import has_cluster
from mkscale.errors import InputError
from mkscale.files import printable
from mkscale.io.formats import holds_arrays
from mkscale.io.listing import some
from mkscale.io.options import OTSU, Expected, ReadOptions
from mkscale.io.phases import PhaseMap, refuse_lossy
from mkscale.io.source import Source, lazy_indices, open_source, within_specimen
from mkscale.io.tables import folded
from mkscale.io.targets import Fractions, complete_inputs, read_inputs
from mkscale.io.tiling import TileTooLarge, spelled
from mkscale.model.persistence import SavedModel
from mkscale.model.regression import USUAL_LEVEL
from mkscale.model.scores import Evaluation
from mkscale.progress import Announce
from mkscale.spacing import check_voxels


class NewSamples:
    """A source to predict for. Call `check` before `estimates`."""

    def __init__(
        self,
        model: SavedModel,
        path: Path,
        asked: ReadOptions,
        *,
        in_tiles: bool = False,
        stride: Sequence[int] | None = None,
        other_keys: Sequence[str] = (),
        ignored: Sequence[Path] = (),
    ) -> None:
        """Open the files, and read no voxel. With `in_tiles`, the tile defaults to the model's."""
        self.model, self._asked = model, asked
        training, options = model.training, _completed(asked, model, in_tiles=in_tiles)
        if "targets" in training and holds_arrays(Path(training["targets"])):
            other_keys = [*other_keys, *target_names(model), *training.get("inputs", ())]
        grid, flat = tuple(training["grid"]), bool(training.get("flat"))
        try:
            self.source = open_source(
                path,
                options,
                other_keys=other_keys,
                ignored=ignored,
                expected=Expected(grid, flat, training.get("key"), training.get("dtype")),
                stride=stride,
            )
        except TileTooLarge:
            if asked.tile:
                raise
            raise InputError(
                f"{path} is too small, or has too few axes, for tiles of the model's grid "
                f"{spelled(grid)}. Give a larger {len(grid)}-D scan, or a smaller `tile`."
            ) from None

    def check(self) -> str | None:
        """Refuse samples that the model cannot take, and drop those outside the specimen.

        Return a note if it was the model's value for the outside that dropped any.
        """
        asked, source = self._asked, self.source
        if source.tile and not (asked.tile or asked.shape):
            _refuse_flat_rows(source)
        _check_grid(source, self.model, has_shape=bool(asked.shape))
        check_voxels(self.model.spacing, source.spacing, source.name)
        if asked.phases is None:
            _warn_of_swapped_phases(source, self.model)
        # Samples that are already cut usually have no outside, so that gets no warning.
        self.source = within_specimen(source, quiet=asked.outside is None and not source.tile)
        assumed = source.options.outside if asked.outside is None else None
        if assumed is None or math.isnan(assumed) or not self.source.touching:
            return None
        return (
            f"As for the model, the value {assumed:g} marks the outside. If it is a phase in "
            "these files, list it in `phases`."
        )

    def read_inputs(self, table: Path | None) -> dict[str, np.ndarray]:
        """Read the model's inputs, or refuse a table that it has no use for."""
        source, names = self.source, list(self.model.prediction.inputs.names)
        if table and not names:
            raise InputError("The model was fitted without inputs. Remove `inputs`.")
        if names and not table:
            wanted = " and ".join(f"'{name}'" for name in names)
            raise InputError(f"The model needs each sample's {wanted}. Give `inputs` their table.")
        if not table:
            return {}
        return complete_inputs(table, names, read_inputs(table, names, source), source.names)

    def estimates(
        self,
        inputs: dict[str, np.ndarray],
        level: float = USUAL_LEVEL,
        device: str | None = None,
        announce: Announce = nullcontext,
        stated: Fractions | None = None,
    ) -> Estimates:
        """Predict every sample, after checking any volume fractions `stated` by their labels."""
        source, prediction = self.source, self.model.prediction
        phases = _phase_map(source, self.model)
        # Dask's arrays take longer to import than one piece takes to predict.
        is_small = len(source.pieces) == 1 and not has_cluster()
        x = source.indices(source.pieces[0], phases) if is_small else lazy_indices(source, phases)
        x = as_samples(x)
        with announce("Predicting"):
            if stated:
                count = partial(volume_fractions, phases=prediction.phases)
                stated.require_same(computed(map_samples(count, x, (prediction.phases,))))
            table = computed(prediction.estimates(x, inputs, device, level))
        values, low, high, flags = table.reshape(len(table), 4, -1).swapaxes(0, 1)
        prediction.warn_of_negative(values)
        if flags.all() and len(flags) > 1 and not inputs:
            warnings.warn(
                f"No sample is like the training ones. They were read with "
                f"{phases.description}; check that.",
                stacklevel=1,
            )
        return Estimates(source, target_names(self.model), values, low, high, flags[:, 0] > 0)

    def warn_if_seen(self) -> None:
        """Warn of samples that the model was trained on, since they flatter its score."""
        source, training = self.source, self.model.training
        # Other folders and stacks have the same names for other samples.
        is_same = Path(source.name).name == Path(training.get("source", "")).name
        if is_same and list(source.grid) == training["grid"]:
            known = set(training.get("names", ()))
            if seen := [name for name in source.names if name in known]:
                warnings.warn(
                    f"The model was trained on {len(seen):,} of these {source.samples:,} samples "
                    f"({some(seen, 2)}), so the score flatters it. Use new ones.",
                    stacklevel=1,
                )


class Estimates(NamedTuple):
    """A model's answers. `values`, `low` and `high` have a column for each target."""

    source: Source
    names: list[str]  # of the targets
    values: np.ndarray
    low: np.ndarray  # NaN, for a model that was saved without intervals
    high: np.ndarray
    extrapolated: np.ndarray

    def columns(self) -> tuple[dict[str, np.ndarray], dict[str, np.ndarray]]:
        """Return the predictions and the intervals by column. Several targets add their names."""
        values, intervals = {}, {}
        for index, name in enumerate(self.names):
            ending = f"_{printable(name)}" if len(self.names) > 1 else ""
            values[f"prediction{ending}"] = self.values[:, index]
            intervals[f"low{ending}"] = self.low[:, index]
            intervals[f"high{ending}"] = self.high[:, index]
        return values, intervals

    def table(self) -> dict[str, Any]:
        """Return the columns of the table that `mkscale predict` writes."""
        source, (values, intervals) = self.source, self.columns()
        columns = {"sample": list(map(printable, source.names)), **values}
        columns |= {"extrapolated": self.extrapolated, **intervals}
        if source.tile:
            columns |= zip("zyx"[-source.corners.shape[1] :], source.corners.T, strict=True)
        return columns

    def against(self, target: int, name: str, measured: np.ndarray) -> Evaluation:
        """Set a target's predictions beside the measured values."""
        if blocked := list(compress(self.source.names, np.isinf(self.values[:, target]))):
            raise InputError(
                f"No path crosses {some(blocked)}, but its '{name}' is finite. Check that the "
                "labels are of the model's phase and axis, or leave such samples out."
            )
        values, low, high = (table[:, target] for table in (self.values, self.low, self.high))
        return Evaluation(name, measured, values, None if np.isnan(low).all() else (low, high))


def target_names(model: SavedModel) -> list[str]:
    return [scores["name"] for scores in model.training["scores"]]


def match_columns(names: Sequence[str], given: Sequence[str]) -> dict[int, str]:
    """Return each target's column by its index: that of its own name, or else the next other.

    Targets that get none are not scored, but then all the columns must bear a target's name.
    """
    others, own = list(given), {}
    for index, name in enumerate(names):
        if same := [column for column in others if folded(column) == folded(name)]:
            own[index] = others.pop(others.index(same[0]))
    if not others:
        return own
    if len(given) != len(names):
        raise InputError(
            f"The model predicts {some([repr(name) for name in names])}. Give `column` some of "
            "those names, or another name for each, in that order."
        )
    return {index: own.get(index) or others.pop(0) for index in range(len(names))}


def _completed(asked: ReadOptions, model: SavedModel, *, in_tiles: bool) -> ReadOptions:
    """Fill in the options: unless they say otherwise, files mark phases as the model's did."""
    options, training = asked, model.training
    grid = tuple(training["grid"])
    if in_tiles and not options.tile and options.shape != grid:
        options = replace(options, tile=grid)
    if options.threshold is None and options.phases is None:
        if training.get("grains"):
            raise InputError(
                "The model was fitted on grain numbers. Give `phases` the table of these files' "
                "grains, or if they hold phases, the value of each."
            )
        options = replace(options, threshold=training.get("threshold"))
    if options.outside is None and training.get("outside"):
        outside = float(training["outside"])
        is_phase = isinstance(asked.phases, list) and outside in asked.phases
        options = options if is_phase else replace(options, outside=outside)
    return options


def _refuse_flat_rows(source: Source) -> None:
    # They would pass for one image, and be cut into tiles that mean nothing.
    scan = source.scans[0]
    if scan.grid[1:] == (math.prod(source.grid),) and not scan.array.is_image:
        raise InputError(
            f"The rows of {scan.array.name} may be flat samples, which have no map and no "
            f"`stride`. If it is one image, set `shape` to {spelled(scan.grid)}."
        )


def _check_grid(source: Source, model: SavedModel, *, has_shape: bool) -> None:
    grid, least = tuple(model.training["grid"]), model.prediction.encoder.least_side
    may_be_flat = source.grid[-1] == math.prod(grid) and not (has_shape or source.tile)
    fits = least and len(source.grid) == len(grid) and min(map(min, source.grids)) >= least
    if source.grids == [grid]:
        return
    if fits and not may_be_flat:
        if not (has_shape or source.tile):
            _warn_if_ambiguous(source)
        return
    larger = len(source.grid) >= len(grid) and not source.tile
    smallest = np.min(source.grids, axis=0)
    larger &= all(a >= b for a, b in zip(smallest[::-1], grid[::-1], strict=False))
    if larger:
        remedy = f"Cut it with `tile` {spelled(grid)}."
    elif least:
        remedy = f"It takes other {len(grid)}-D grids too"
        remedy += f", with at least {least} voxels along each axis." if least > 1 else "."
    else:
        remedy = "Fit a model for this grid, or one with `features` response, which takes any."
    other = min((one for one in source.grids if one != grid), key=min)
    if may_be_flat:
        remedy += f" If its rows are flat samples, set `shape` {spelled(grid)}."
    raise InputError(
        f"{source.name} has the grid {spelled(other)}, but the model was fitted on the "
        f"grid {spelled(grid)}. {remedy}"
    )


def _warn_if_ambiguous(source: Source) -> None:
    # Only the model's own grid tells one plain array from a stack of images, or of flat rows.
    array = source.scans[0].array
    could_be_several = len(source.grid) == 3 or not array.is_image
    if source.samples == 1 and could_be_several and not array.is_structure:
        warnings.warn(
            f"{source.name} is taken as one sample with the grid {spelled(source.grid)}. If it "
            "holds several, set `shape` to the grid of one. If not, set it to this.",
            stacklevel=1,
        )


def _warn_of_swapped_phases(source: Source, model: SavedModel) -> None:
    if "inverted" not in model.training:
        source.warn_if_inverted()
    elif source.inverted != model.training["inverted"]:
        ours, theirs = ("white", "black") if source.inverted else ("black", "white")
        remedy = "invert them"
        if model.training.get("threshold") is None:
            remedy = f"give `phases` {','.join(map(str, model.phases[::-1]))}"
        warnings.warn(
            f"{source.name} is shown with 0 as {ours}, but the model's files had 0 as {theirs}. "
            f"If the pictures look alike, their phases are swapped, so {remedy}.",
            stacklevel=1,
        )


def _phase_map(source: Source, model: SavedModel) -> PhaseMap:
    options = source.options
    if options.threshold is None and options.phases is None:
        refuse_lossy(source)
        remedy = "Those are the model's. If these files mark them otherwise, list that in `phases`."
        return PhaseMap(model.phases, remedy=remedy)
    chosen = PhaseMap.of(source, known=model.phases)
    if len(chosen.values) != len(model.phases):
        option, remedy = "phases", "List one value for each in `phases`."
        if options.threshold is not None:
            option = "threshold"
            remedy = "Give a value between each two, or leave it out to read as the model did."
        raise InputError(
            f"`{option}` gives {len(chosen.values)} phases, but the model has "
            f"{len(model.phases)}: {model.phases}. {remedy}"
        )
    if options.threshold == OTSU:
        theirs = model.training.get("threshold")
        beside = "" if theirs is None else f"; the model's was {theirs:.12g}"
        print(
            f"Otsu's threshold for these files is {chosen.threshold:.12g}{beside}.", file=sys.stderr
        )
    numbers = [value for value in model.phases if not isinstance(value, str)]
    if options.threshold is not None and numbers != sorted(numbers):
        warnings.warn(
            f"`threshold` numbers the phases from the lowest values up, but the model's are "
            f"{model.phases}, with the higher first. If these files look like the model's, "
            "their phases are swapped: list their values in `phases`, or invert them.",
            stacklevel=1,
        )
    return chosen
