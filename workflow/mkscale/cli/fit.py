"""`mkscale fit`."""

from __future__ import annotations

import shlex
import sys
import warnings
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from mkscale.cli import arguments, say
from mkscale.errors import InputError, with_options
from mkscale.io.options import ReadOptions
from mkscale.model.spec import ModelSpec

if TYPE_CHECKING:
    from mkscale.training import Training

DESCRIPTION = """\
Choose a model by cross-validation, and score it on held-out samples: a fifth of them, or
with fewer than 100, each fold in turn. Then fit it on all samples, and save it."""
EXAMPLES = """\
examples:
  mkscale fit scans/ --targets lab.xlsx --column modulus -o modulus.model --html modulus.html
  mkscale fit scans/ --targets lab.xlsx --column strength --input temperature -o strength.model
  mkscale fit plates.npz --key x --shape 51,51 --targets plates.npz --column y -o plates.model
  mkscale fit scan.tif --tile 32,32,32 --targets k.csv --column k11 --column k22 \\
      --labelled-only -o k.model
"""


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("source", type=arguments.path, metavar="SOURCE", help=arguments.SOURCE)
    column = "the table's column or the array to predict; repeat it for several"
    arguments.add_targets(parser, column, True)
    further = (
        "a further column that the model may use, such as a temperature; repeat it for several"
    )
    add("--input", action="append", default=[], metavar="COLUMN", help=further)
    output = "the file to write; the held-out predictions go beside it, as CSV"
    add("-o", "--output", type=arguments.path, required=True, metavar="MODEL", help=output)
    add("--plot", **arguments.FILE, help="the parity plot (default: beside MODEL)")
    page = "also write a page with the verdict, what matters, and the worst samples"
    add("--html", **arguments.FILE, help=page)
    arguments.add_force(parser)
    arguments.add_reading(parser)

    left_open = (
        "Cross-validation chooses what you leave open. But --components, --degree and --cv\n"
        "ask for a polynomial in two-point statistics, unless these options say otherwise."
    )
    group = parser.add_argument_group("the model", left_open)
    pairs = "pairs of phase indices, such as 0,0 0,1 (default: 0,0, or all of a,a for 3 or more)"
    arguments.add_options(
        group,
        ModelSpec,
        n_components=_several("--components", "components", 1, "with --degree alone, it is 3"),
        degree=_several("--degree", "degrees", 0, "with --components alone, up to 4"),
        correlations={"type": arguments.wholes(0, 2), "nargs": "+", "help": pairs},
        periodic={"help": "count only the pairs inside a sample"},
        logarithm=None,
        steps=None,
        boundary={"help": "for response features (default: as the labels were solved, or auto)"},
    )
    cv = "choose among 1 to 10 components and degrees 1 to 4"
    group.add_argument("--cv", action="store_true", help=cv)

    add = parser.add_argument_group("scoring").add_argument
    share = "the share kept for scoring (default: 0.2; or under 100 samples, each fold in turn)"
    add("--holdout", type=arguments.number, metavar="SHARE", help=share)
    whole = (
        "hold out whole files, or a slab of each scan, since neighbouring tiles flatter one "
        "another (default: for tiles, file unless one has half of them, or else region)"
    )
    add("--holdout-by", choices=["sample", "file", "region"], help=whole)
    limit = "such as 4GB; features beyond it go to scratch files (default: all memory)"
    arguments.add_computing(parser).add_argument("--memory-limit", metavar="SIZE", help=limit)


def _several(flag: str, dest: str, least: int, help: str) -> dict[str, Any]:
    """Return the keywords of a flag that lists the values for the search to try."""
    kind = arguments.wholes(least)
    return {"flag": flag, "dest": dest, "type": kind, "metavar": "N[,N...]", "help": help}


def fit(given: Namespace) -> int:
    from mkscale.cli.computing import computing_on
    from mkscale.csv_files import write_table
    from mkscale.files import printable
    from mkscale.io.outputs import FIGURE, FIT_PAGE, HELD_OUT, HELD_OUT_ENDING, PLOT_ENDING
    from mkscale.model.regression import USUAL_LEVEL
    from mkscale.plotting.fit_page import write_page
    from mkscale.plotting.parity import note_on, save_parities
    from mkscale.training import ranges_in_words

    details = []  # The page repeats them.

    def report(label: str, text: str) -> None:
        say(label, text)
        details.append((label, with_options(text)))

    plot = given.plot or given.output.with_name(given.output.stem + PLOT_ENDING)
    table = given.output.with_name(given.output.stem + HELD_OUT_ENDING)
    with _noting_warnings() as problems:
        training = _training(given, plot, table)
        source, labels = training.source, training.labels
        voxels = f"; voxels of {source.spacing}" if source.spacing else ""
        report("Samples", f"{source.description}; {training.phases.description}{voxels}")
        report("Targets", labels.description)
        if labels.inputs:
            report("Inputs", ranges_in_words(labels.inputs, labels.inputs.values()))
        report("Pairs", labels.first_pairs)
        phases = len(training.phases.values)
        with computing_on(given.scheduler, given.device, source, phases) as announce:
            samples, splits = training.samples(given.memory_limit, given.device, announce)
            report("Split", training.describe(samples, splits))
            model = training.fit(samples, splits)
    command = printable(shlex.join(["mkscale", *sys.argv[1:]]))
    model.training_ |= {"warnings": problems, "details": [*details, ("Command", command)]}
    model.save(given.output)

    tried = len(model.training_["candidates"])
    chosen = f"; the best of {tried} by cross-validation" if tried else ""
    say("Model", model._fitted_spec.in_words() + chosen)
    if model.boundary_:
        say("Boundary", model.boundary_)
    for line in model._summary():
        say(*line)
    is_beaten = any(scores["standing"] == "no better" for scores in model.training_["scores"])
    if is_beaten and training.space.is_sized:
        say("Next", "Try again with no model options.")

    with HELD_OUT.saving(table) as path:
        write_table(model.held_out_, path)
    with FIGURE.saving(plot) as path:
        save_parities(path, model._evidence.evaluations, USUAL_LEVEL, note_on(model))
    if given.html:
        with FIT_PAGE.saving(given.html) as path:
            write_page(model, path, samples.x, title=given.output.name)
    others = ", ".join(map(str, filter(None, [table, plot, given.html])))
    say("Saved", f"{given.output}, fitted on all {source.samples:,} samples; and {others}")
    return 0


@contextmanager
def _noting_warnings() -> Iterator[list[str]]:
    """Yield a list that gains each warning as it is shown."""
    noted, show = list[str](), warnings.showwarning

    def note(message: Warning | str, *where: Any, **more: Any) -> None:
        noted.append(with_options(str(message)))
        show(message, *where, **more)

    warnings.showwarning = note
    try:
        yield noted
    finally:
        warnings.showwarning = show


def _training(given: Namespace, plot: Path, table: Path) -> Training:
    """Check the options and the outputs, and open the labelled samples."""
    from mkscale.io.outputs import FIGURE, FIT_PAGE, HELD_OUT, MODEL, check_outputs
    from mkscale.io.source import read_source
    from mkscale.model.search import SearchSpace
    from mkscale.training import Training, target_keys

    if given.html and given.html.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"`html` must end in .html, unlike {given.html}.")
    outputs = [(given.output, MODEL), (table, HELD_OUT), (plot, FIGURE), (given.html, FIT_PAGE)]
    source = read_source(
        given.source,
        ReadOptions.of(vars(given)),
        other_keys=target_keys(given.source, given.targets, [*given.column, *given.input]),
        ignored=[given.targets, table],
        check=lambda found: check_outputs(
            outputs, [given.targets, *found.inputs], force=given.force
        ),
    )
    settings = {name: vars(given).get(name) for name in ModelSpec.kinds()}
    fixed = {name: value for name, value in settings.items() if value is not None}
    return Training(
        source,
        given.targets,
        given.column,
        SearchSpace(fixed, given.components or (), given.degrees or (), given.cv),
        inputs=given.input,
        labelled_only=given.labelled_only,
        holdout=given.holdout,
        holdout_by=given.holdout_by,
    )
