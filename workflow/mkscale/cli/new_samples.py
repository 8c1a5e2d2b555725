"""Reading new structures as a saved model's were read, for `mkscale predict` and `score`."""

import math
import shlex
import warnings
from argparse import Namespace
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from mkscale.cli.computing import computing_on, pass_over_samples
from mkscale.cli.labelled import checked_fractions
from mkscale.compute.devices import device_for
from mkscale.errors import InputError
from mkscale.io.options import Reading
from mkscale.io.outputs import is_model
from mkscale.io.phases import PhaseMap, refuse_lossy
from mkscale.io.source import Source, open_source, within_specimen
from mkscale.io.structures import lazy_indices
from mkscale.io.targets import Fractions, holds_arrays
from mkscale.io.tiling import Expected, TileTooLarge, spelled
from mkscale.model.estimator import PropertyModel, check_voxels, load_model
from mkscale.model.regression import USUAL_LEVEL, checked_level
from mkscale.model.validation import weakness


class Estimates(NamedTuple):
    """The first three have a column for each target."""

    values: np.ndarray
    low: np.ndarray
    high: np.ndarray
    extrapolated: np.ndarray


def model_of(given: Namespace) -> PropertyModel:
    if given.source.is_file() and is_model(given.source) and not is_model(given.model):
        swapped = shlex.join(map(str, [given.source, given.model]))
        raise InputError(f"The model comes first: mkscale {given.command} {swapped}")
    model = load_model(given.model)
    if problem := weakness(model.training_["scores"]):
        warnings.warn(problem, stacklevel=1)
    return model


def level_of(given: Namespace, model: PropertyModel) -> float:
    if given.level is None:
        return USUAL_LEVEL
    if not model._prediction.has_intervals:
        raise InputError(
            f"{given.model} was saved without intervals. Fit it again, or remove `level`."
        )
    return checked_level(given.level)


def target_names(model: PropertyModel) -> list[str]:
    return [scores["name"] for scores in model.training_["scores"]]


@dataclass(frozen=True)
class NewSamples:
    given: Namespace
    model: PropertyModel
    reading: Reading
    source: Source

    @classmethod
    def opened(
        cls,
        given: Namespace,
        model: PropertyModel,
        *,
        in_tiles: bool = False,
        other_keys: Sequence[str] = (),
        ignored: Sequence[Path] = (),
    ) -> Self:
        """It reads no voxel. With `in_tiles`, the tile defaults to the model's grid."""
        training, reading = model.training_, _reading(given, model, in_tiles=in_tiles)
        if "targets" in training and holds_arrays(Path(training["targets"])):
            other_keys = [*other_keys, *target_names(model)]
        grid, flat = tuple(training["grid"]), bool(training.get("flat"))
        try:
            source = open_source(
                given.source,
                reading,
                other_keys=other_keys,
                ignored=[given.model, *ignored],
                expected=Expected(grid, flat, training.get("key"), training.get("dtype")),
                stride=vars(given).get("stride"),
            )
        except TileTooLarge:
            if given.tile:
                raise
            raise InputError(
                f"{given.source} is too small, or has too few axes, for tiles of the model's grid "
                f"{spelled(grid)}. Give a larger {len(grid)}-D scan, or a smaller `tile`."
            ) from None
        return cls(given, model, reading, source)

    @property
    def paths(self) -> list[Path | None]:
        """What no output may overwrite."""
        return [self.given.model, self.reading.grain_table, *self.source.paths]

    def checked(self) -> Self:
        """Those that lie within the specimen, if the model can take them."""
        given, source = self.given, self.source
        if source.tile and not (given.tile or given.shape):
            _refuse_flat_rows(source)
        _check_grid(source, self.model, has_shape=bool(given.shape))
        check_voxels(self.model.spacing_, source.spacing, source.name)
        if given.phases is None:
            _warn_of_swapped_phases(source, self.model)
        inner = _within_specimen(source, self.reading.outside, remembered=given.outside is None)
        return replace(self, source=inner)

    def estimates(self, level: float, stated: Fractions | None = None) -> Estimates:
        given, source = self.given, self.source
        x = lazy_indices(source, phases := _phase_map(self.reading, source, self.model))
        prediction = self.model._prediction.for_grid(source.grid).on(device_for(x, given.device))
        with (
            computing_on(given.scheduler, given.device, source, prediction.phases) as place,
            pass_over_samples(f"Predicting on {place}"),
        ):
            if stated:
                checked_fractions(x, prediction.phases, stated)
            table = prediction.estimates(x, level).compute()
        values, low, high, flags = table.reshape(len(table), 4, -1).swapaxes(0, 1)
        prediction.warn_of_negative(values)
        if flags.all() and len(flags) > 1:
            warnings.warn(
                f"No sample is like the training ones. They were read with "
                f"{phases.description}; check that.",
                stacklevel=1,
            )
        return Estimates(values, low, high, flags[:, 0] > 0)


def _check_grid(source: Source, model: PropertyModel, *, has_shape: bool) -> None:
    grid, least = tuple(model.training_["grid"]), model._prediction.encoder.least_side
    may_be_flat = source.grid[-1] == math.prod(grid) and not (has_shape or source.tile)
    fits = least and len(source.grid) == len(grid) and min(source.grid) >= least
    if source.grid == grid:
        return
    if fits and not may_be_flat:
        if not (has_shape or source.tile):
            _warn_if_ambiguous(source)
        return
    larger = len(source.grid) >= len(grid) and not source.tile
    larger &= all(a >= b for a, b in zip(source.grid[::-1], grid[::-1], strict=False))
    if larger:
        remedy = f"Cut it with `tile` {spelled(grid)}."
    elif least:
        remedy = f"It takes other {len(grid)}-D grids too"
        remedy += f", with at least {least} voxels along each axis." if least > 1 else "."
    else:
        remedy = "Fit a model for this grid, or one with `features` response, which takes any."
    if may_be_flat:
        remedy += f" If its rows are flat samples, set `shape` {spelled(grid)}."
    raise InputError(
        f"{source.name} has the grid {spelled(source.grid)}, but the model was fitted on the "
        f"grid {spelled(grid)}. {remedy}"
    )


def _warn_if_ambiguous(source: Source) -> None:
    """Only the model's own grid tells one plain array from a stack of images, or of flat rows."""
    array = source.arrangements[0].array
    could_be_several = len(source.grid) == 3 or not array.is_image
    if source.samples == 1 and could_be_several and not array.is_structure:
        warnings.warn(
            f"{source.name} is taken as one sample with the grid {spelled(source.grid)}. If it "
            "holds several, set `shape` to the grid of one. If not, set it to this.",
            stacklevel=1,
        )


def _reading(given: Namespace, model: PropertyModel, *, in_tiles: bool) -> Reading:
    """Unless the options say otherwise, the files mark their phases as the model's did."""
    reading, training = Reading.of(vars(given)), model.training_
    grid = tuple(training["grid"])
    if in_tiles and not reading.tile and reading.shape != grid:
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
    if (
        outside is not None
        and remembered
        and inner.samples < source.samples
        and not math.isnan(outside)
    ):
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
