"""`mkscale info`: the words for what io/inspection.py finds out, and for a saved model.

The library is imported where it is used, so that `--help` loads none of it, and structures load
no scikit-learn.
"""

from argparse import ArgumentParser, Namespace
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING

from mkscale.cli import arguments, say
from mkscale.errors import InputError
from mkscale.io.formats import suffix_of
from mkscale.io.options import ReadOptions
from mkscale.io.outputs import FIGURE, check_outputs, is_model

if TYPE_CHECKING:
    from mkscale.io.source import Source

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
    options = ReadOptions.of(vars(given))
    if given.path.is_file() and is_model(given.path):
        for name in [*options.kinds(), "plot"]:
            if getattr(given, name) is not None:
                raise InputError(f"`{name}` is for structures, but {given.path} is a model.")
        _describe_model(given.path)
    else:
        _describe_structures(given.path, options, given.plot, given.force)
    return 0


def _describe_structures(path: Path, options: ReadOptions, plot: Path | None, force: bool) -> None:
    from mkscale.io.inspection import first_slices, inspect_source, phase_shares
    from mkscale.io.phases import NotPhases

    source = inspect_source(
        path, options, lambda found: check_outputs([(plot, FIGURE)], found.inputs, force=force)
    )
    _describe_files(source)
    phase_map, names = None, None
    try:
        phase_map, shares = phase_shares(source)
    except NotPhases as problem:
        say("Phases", f"none yet. {problem}")
    else:
        names = [f"phase {index}: {meaning}" for index, meaning in enumerate(phase_map.meanings)]
        for index, name in enumerate(names):
            say("" if index else "Phases", f"{shares[index]:7.2%}  {name}")
    if plot:
        from mkscale.plotting.structures import save_slices

        with FIGURE.saving(plot) as partial:
            save_slices(partial, first_slices(source, phase_map), names)
        say("Saved", str(plot))


def _describe_files(source: "Source") -> None:
    from mkscale.io.inspection import shape_if_stacked
    from mkscale.io.listing import count_passed_over, some
    from mkscale.io.tiling import spelled

    kinds, first = Counter(map(suffix_of, source.files.values())), source.scans[0].array
    say("Files", ", ".join(f"{count:,} {suffix}" for suffix, count in kinds.items()))
    if source.passed_over:
        say("Not read", f"passed over {count_passed_over(source.passed_over)}")
    look = ", with 0 as white" if source.inverted else ""
    say("Stored", f"{first.name}: {'×'.join(map(str, first.shape))} {first.dtype.name}{look}")
    say("Axes", _axes(source))
    say("Samples", f"{source.description}: {some(source.names, 3)}")
    if shape := shape_if_stacked(source):
        options = f"--shape {spelled(shape)}, or a --tile of three sizes"
        say("", f"If a folder holds the slices of one scan, set {options}.")
    if not (spacing := source.spacing):
        say("Spacing", "not stated, so the voxels count as cubes; --spacing gives it")
    else:
        say("Spacing", str(spacing) if spacing.unit else f"{spacing}, in no stated unit")


def _axes(source: "Source") -> str:
    from mkscale.io.formats.base import AXIS_NAMES

    first = source.scans[0]
    if not first.array.axes:
        return "not stated; taken in the order in which they are stored"
    names = [AXIS_NAMES[letter] for letter in first.array.axes]
    if first.stacked:
        names[0] += " (as samples)"
    if len(first.grid) == 3 and len(names) > 2 and names[-3] != "z":
        names[-3] += " (as depth)"
    return ", ".join(names)


def _describe_model(path: Path) -> None:
    from mkscale.io.listing import some
    from mkscale.model.estimator import load_model

    model = load_model(path)
    training = model.training_
    words = (spec := model._fitted_spec).in_words()
    if spec.has_pca:
        window = "the whole grid, " if spec.cutoff is None else ""
        words += f"; {window}{'periodic' if spec.periodic else 'not periodic'}"
    else:
        words += f"; boundary {model.boundary_}"
    say("Model", f"{words}; by mkscale {training['mkscale']}")
    size = ("up to " if training.get("sizes", 1) > 1 else "") + "×".join(map(str, training["grid"]))
    samples = f"{training['samples']:,} samples of {size}"
    if "source" in training:
        samples += f" from {training['source']}: {some(training['names'], 3)}"
    say("Trained", samples)
    remembered = ("key", "tile", "threshold", "dtype", "outside", "grains")
    options = [f"{key} {training[key]}" for key in remembered if training.get(key) is not None]
    if training.get("inverted"):
        options.append("0 shown as white")
    if options:
        say("Read with", ", ".join(options))
    say("Spacing", str(model.spacing_ or "not stated"))
    say("Phases", some(model.phases_, 16))
    table = f" in {training['targets']}" if "targets" in training else ""
    ranges = ((scores["name"], *scores["range"]) for scores in training["scores"])
    say("Targets", "; ".join(f"'{name}'{table}, {a:.4g} to {b:.4g}" for name, a, b in ranges))
    if training.get("inputs"):
        say("Inputs", ", ".join(f"'{name}'" for name in training["inputs"]))
    for line in model._summary():
        say(*line)
    for problem in training.get("warnings", ()):
        say("Warning", problem)
