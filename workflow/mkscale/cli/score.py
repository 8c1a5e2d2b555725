"""`mkscale score`."""

import warnings
from argparse import ArgumentParser, Namespace
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from mkscale.cli import arguments
from mkscale.cli.labelled import keys_of_targets, labelled
from mkscale.cli.model_words import error_lines, in_words, settings_of
from mkscale.cli.new_samples import NewSamples, level_of, model_of, target_names
from mkscale.cli.outputs import check_outputs, say
from mkscale.errors import InputError
from mkscale.io.listing import some
from mkscale.io.outputs import FIGURE
from mkscale.io.source import Source
from mkscale.io.tables import folded
from mkscale.model.validation import accuracy, coverage
from mkscale.plotting.parity import Parity, save_parities

DESCRIPTION = "Print a saved model's error on new samples, and how many its intervals hold."
EXAMPLES = """\
examples:
  mkscale score modulus.model new-scans/ --targets new-lab.xlsx --plot check.png
  mkscale score k.model scan.tif --tile 32,32,32 --targets other-half.csv --labelled-only
"""


def add_arguments(parser: ArgumentParser) -> None:
    arguments.add_model_and_source(parser)
    arguments.add_targets(
        parser, "for each of the model's targets, its column (default: as in fit)", False
    )
    add = parser.add_argument
    add("--plot", **arguments.FILE, help="draw the parity plot, as .png, .pdf or .svg")
    level = "the share of samples that the intervals should hold (default: 0.9)"
    add("--level", type=arguments.number, metavar="SHARE", help=level)
    arguments.add_force(parser)
    arguments.add_reading(parser)
    arguments.add_computing(parser)


def score(given: Namespace) -> int:
    model = model_of(given)
    level, names = level_of(given, model), target_names(model)
    columns = _columns_for(names, given.column or names)
    other_keys = keys_of_targets(given, columns)
    samples = NewSamples.opened(given, model, other_keys=other_keys, ignored=[given.targets])
    check_outputs([(given.plot, FIGURE)], [given.targets, *samples.paths], force=given.force)
    samples = samples.checked()
    source, y, lines, stated = labelled(given, samples.source, columns, least=1)
    for line in [("Model", settings_of(model)), ("Samples", source.description), *lines]:
        say(*line)
    _warn_if_seen(source, model.training_)

    values, low, high, extrapolated = replace(samples, source=source).estimates(level, stated)
    targets = []
    for index, column in enumerate(columns):
        target = Parity(column, y[:, index], values[:, index], low[:, index], high[:, index], None)
        if not model._prediction.has_intervals:
            target = replace(target, low=None, high=None)
        targets.append(target)
        if folded(column) != folded(names[index]):
            say("Target", f"'{column}', against the model's '{names[index]}'")
        elif len(columns) > 1:
            say("Target", f"'{column}'")
        _report(target, model.training_["scores"][index], level)
    say("Range", f"{np.count_nonzero(extrapolated):,} samples are outside the training range")
    if given.plot:
        with FIGURE.saving(given.plot) as path:
            save_parities(path, targets, level, f"{len(y):,} samples; {settings_of(model)}.")
        say("Saved", str(given.plot))
    return 0


def _columns_for(names: Sequence[str], given: Sequence[str]) -> list[str]:
    """A column with a target's own name goes with it. The others follow the model's order."""
    if len(given) != len(names):
        raise InputError(
            f"The model predicts {some([repr(name) for name in names])}, so give `column` once for "
            "each, in that order, or not at all."
        )
    others, own = list(given), {}
    for index, name in enumerate(names):
        if same := [column for column in others if folded(column) == folded(name)]:
            own[index] = others.pop(others.index(same[0]))
    return [own[index] if index in own else others.pop(0) for index in range(len(names))]


def _report(target: Parity, earlier: Mapping[str, Any], level: float) -> None:
    found = accuracy(target.measured, target.predicted)
    if target.low is not None and target.high is not None:
        found["coverage"] = coverage(target.measured, target.low, target.high)
    say("Score", in_words(found, f"on {found['samples']:,} samples"))
    for line in error_lines(found, level):
        say(*line)
    if before := earlier.get("held_out", earlier.get("cross_validated")):
        say("Expected", in_words(before, "when it was fitted"))


def _warn_if_seen(source: Source, training: Mapping[str, Any]) -> None:
    """Other folders and stacks have the same names for other samples."""
    is_same = Path(source.name).name == Path(training.get("source", "")).name
    if is_same and list(source.grid) == training["grid"]:
        known = set(training.get("names", ()))
        if seen := [name for name in source.names if name in known]:
            warnings.warn(
                f"The model was trained on {len(seen):,} of these {source.samples:,} samples "
                f"({some(seen, 2)}), so the score flatters it. Use new ones.",
                stacklevel=1,
            )
