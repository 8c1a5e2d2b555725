"""`mkscale info`."""

import warnings
from argparse import ArgumentParser, Namespace
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np

from mkscale.cli import arguments
from mkscale.cli.model_words import score_lines, settings_of
from mkscale.cli.outputs import check_outputs, say
from mkscale.errors import InputError
from mkscale.io.formats import suffix_of
from mkscale.io.formats.base import AXIS_NAMES
from mkscale.io.inspection import in_slices, sections_of
from mkscale.io.listing import count_passed_over, some, strays
from mkscale.io.options import Reading
from mkscale.io.outputs import FIGURE, is_model
from mkscale.io.phases import NotPhases, PhaseMap
from mkscale.io.source import NoSampleInside, Source, survey, within_specimen
from mkscale.io.tiling import VolumeOrStack, spelled
from mkscale.model.estimator import load_model
from mkscale.model.validation import weakness
from mkscale.progress import with_progress

DESCRIPTION = """\
Show the samples, axes, spacing and phases that `fit` would read with these
options, and the files it would pass over. For a model, show its training and scores."""
EXAMPLES = """\
examples:
  mkscale info scans/
  mkscale info slices/ --shape 900,1024,1024 --threshold 100 --plot look.png
  mkscale info core.raw --shape 400,400,400 --dtype uint16 --tile 50,50,50 --outside 65535
  mkscale info modulus.model
"""


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "path", type=arguments.path, metavar="PATH", help=f"a model; or {arguments.SOURCE}"
    )
    picture = "draw three slices, as .png, .pdf or .svg"
    parser.add_argument("-o", "--plot", type=arguments.path, metavar="FILE", help=picture)
    arguments.add_force(parser)
    arguments.add_reading(parser)


def info(given: Namespace) -> int:
    reading = Reading.of(vars(given))
    if given.path.is_file() and is_model(given.path):
        options = vars(reading) | {"plot": given.plot}
        if used := [name for name, value in options.items() if value is not None]:
            raise InputError(f"`{used[0]}` is for structures, but {given.path} is a model.")
        # scikit-learn is slow to load.

        describe_model(given.path)
        return 0
    source = _surveyed(given, reading)
    check_outputs([(given.plot, FIGURE)], source.paths, force=given.force)
    source = _within_specimen(source, reading.outside)
    _describe(source)
    phase_map = _describe_phases(source if source.kept is not None else in_slices(source), reading)
    if given.plot:
        from mkscale.plotting.structures import save_sections

        sections = sections_of(source, phase_map, reading.outside)
        with FIGURE.saving(given.plot) as path:
            save_sections(path, sections, _phase_names(phase_map) if phase_map else None)
        say("Saved", str(given.plot))
    return 0


def _surveyed(given: Namespace, reading: Reading) -> Source:
    """What `fit` would refuse for want of an option is still shown, with that option."""
    try:
        return survey(given.path, reading, quiet=True)
    except VolumeOrStack as either:
        warnings.warn(f"{either} It is shown as one volume.", stacklevel=1)
        return survey(given.path, replace(reading, shape=either.volume), quiet=True)


def _within_specimen(source: Source, outside: float | None) -> Source:
    """A sample that is too large to fit on, or that touches the outside, is still described."""
    source.require_total_limits()
    try:
        source.require_limits()
    except InputError as limit:
        warnings.warn(str(limit), stacklevel=1)
        return source
    try:
        return within_specimen(source, outside)
    except NoSampleInside as problem:
        warnings.warn(f"{problem} The shares are of all the specimen.", stacklevel=1)
        return source


def _describe(source: Source) -> None:
    files, first = source.listing.files, source.arrangements[0]
    kinds = Counter(map(suffix_of, files.values()))
    stored = f"{'×'.join(map(str, first.array.shape))} {first.array.dtype.name}"
    say("Files", ", ".join(f"{count:,} {suffix}" for suffix, count in kinds.items()))
    if source.listing.passed_over:
        say("Not read", f"passed over {count_passed_over(source.listing.passed_over)}")
    say(
        "Stored", f"{first.array.name}: {stored}" + (", with 0 as white" if source.inverted else "")
    )
    say("Axes", _axes(source))
    say("Samples", f"{source.description}: {some(source.names, 3)}")
    if len(first.grid) == 2 and len(files) > 2 and not source.tile:
        ((folder, _),) = Counter(path.parent for path in files.values()).most_common(1)
        names = [path.name for path in files.values() if path.parent == folder]
        depth = len(names) - len(strays(names))
        options = f"--shape {spelled([depth, *first.grid])}, or a --tile of three sizes"
        say("", f"If a folder holds the slices of one scan, set {options}.")
    if not (spacing := source.spacing):
        say("Spacing", "not stated, so the voxels count as cubes; --spacing gives it")
    else:
        say("Spacing", str(spacing) if spacing.unit else f"{spacing}, in no stated unit")


def _axes(source: Source) -> str:
    first = source.arrangements[0]
    if not first.array.axes:
        return "not stated; taken in the order in which they are stored"
    names = [AXIS_NAMES[letter] for letter in first.array.axes]
    if first.stacked:
        names[0] += " (as samples)"
    if len(first.grid) == 3 and len(names) > 2 and names[-3] != "z":
        names[-3] += " (as depth)"
    return ", ".join(names)


def _describe_phases(source: Source, reading: Reading) -> PhaseMap | None:
    try:
        phase_map = PhaseMap.of(source, reading)
    except NotPhases as problem:
        say("Phases", f"none yet. {problem}")
        return None
    counts = np.zeros(len(phase_map.values), int)
    for piece in with_progress(source.pieces, "Counting"):
        indices = phase_map.indices(piece, reading.outside)
        for index in range(len(counts)):
            counts[index] += np.count_nonzero(indices == index)
    if not counts.any():
        raise InputError(f"`outside` marks every voxel of {source.name}. Check its value.")
    for index, name in enumerate(_phase_names(phase_map)):
        say("" if index else "Phases", f"{counts[index] / counts.sum():7.2%}  {name}")
    return phase_map


def _phase_names(phase_map: PhaseMap) -> list[str]:
    if phase_map.threshold is not None:
        meanings = [f"{side} {phase_map.threshold:g}" for side in ("up to", "above")]
    else:
        meanings = [f"{'grains of' if phase_map.grains else 'value'} {v}" for v in phase_map.values]
    return [f"phase {index}: {meaning}" for index, meaning in enumerate(meanings)]


# What `mkscale info` says of a saved model.


_READING_OPTIONS = ("key", "tile", "threshold", "dtype", "outside", "grains")


def describe_model(path: Path) -> None:
    model = load_model(path)
    training = model.training_
    words = settings_of(model)
    if model.features == "two_point":
        window = "the whole grid, " if model.cutoff is None else ""
        words += f"; {window}{'periodic' if model.periodic else 'not periodic'}"
    say("Model", f"{words}; by mkscale {training['mkscale']}")
    samples = f"{training['samples']:,} samples of {'×'.join(map(str, training['grid']))}"
    if "source" in training:
        samples += f" from {training['source']}: {some(training['names'], 3)}"
    say("Trained", samples)
    options = [
        f"{key} {training[key]}" for key in _READING_OPTIONS if training.get(key) is not None
    ]
    if training.get("inverted"):
        options.append("0 shown as white")
    if options:
        say("Read with", ", ".join(options))
    say("Spacing", str(model.spacing_ or "not stated"))
    say("Phases", some(model.phases_, 16))
    ranges = ["{:.4g} to {:.4g}".format(*scores["range"]) for scores in training["scores"]]
    table = f" in {training['targets']}" if "targets" in training else ""
    named = (
        f"'{one['name']}'{table}, {text}"
        for one, text in zip(training["scores"], ranges, strict=True)
    )
    say("Targets", "; ".join(named))
    if "held_out" not in training:
        say("Held out", "no score, since it was fitted in Python, on all of its samples")
    for line in score_lines(training["scores"]):
        say(*line)
    if problem := weakness(training["scores"]):
        say("Warning", problem)
