"""`mkscale fit`."""

from __future__ import annotations

import warnings
from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from mkscale.cli import arguments, say
from mkscale.errors import InputError, with_options
from mkscale.io.options import ReadOptions
from mkscale.model.spec import ModelSpec

if TYPE_CHECKING:
    from mkscale.training import Training

DESCRIPTION = """\
Choose a model by cross-validation, and score it on held-out samples.
Then fit it on all samples, and save it."""
EXAMPLES = """\
examples:
  mkscale fit scans/ --targets lab.xlsx --column modulus -o modulus.model --html modulus.html
  mkscale fit plates.npz --key x --shape 51,51 --targets plates.npz --column y -o plates.model
  mkscale fit scan.tif --tile 32,32,32 --targets k.csv --column k11 --column k22 \\
      --labelled-only --holdout-by region -o k.model
"""


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("source", type=arguments.path, metavar="SOURCE", help=arguments.SOURCE)
    column = "the table's column or the array to predict; repeat it for several"
    arguments.add_targets(parser, column, True)
    output = "the file to write"
    add("-o", "--output", type=arguments.path, required=True, metavar="MODEL", help=output)
    add("--plot", **arguments.FILE, help="the parity plot (default: beside MODEL)")
    page = "also write a page with the learning curve and the worst samples"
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
    share = "the share kept for scoring (default: %(default)s)"
    add("--holdout", type=arguments.number, default=0.2, metavar="SHARE", help=share)
    whole = (
        "hold out whole files, or a slab of each scan, since neighbouring tiles flatter one "
        "another (default: %(default)s)"
    )
    add("--holdout-by", choices=["sample", "file", "region"], default="sample", help=whole)
    limit = "such as 4GB; features beyond it go to scratch files (default: all memory)"
    arguments.add_computing(parser).add_argument("--memory-limit", metavar="SIZE", help=limit)


def _several(flag: str, dest: str, least: int, help: str) -> dict[str, Any]:
    """Return the keywords of a flag that lists the values for the search to try."""
    kind = arguments.wholes(least)
    return {"flag": flag, "dest": dest, "type": kind, "metavar": "N[,N...]", "help": help}


def fit(given: Namespace) -> int:
    from mkscale.cli.computing import computing_on
    from mkscale.cli.model_words import score_lines, settings_of
    from mkscale.io.outputs import FIGURE, FIT_PAGE, PLOT_ENDING
    from mkscale.model.regression import USUAL_LEVEL
    from mkscale.model.search import Assessment, search
    from mkscale.model.validation import weakness
    from mkscale.plotting.fit_page import write_fit_page
    from mkscale.plotting.parity import save_parities

    summary, problems = [], []  # The page repeats them.

    def report(label: str, text: str) -> None:
        say(label, text)
        summary.append((label, with_options(text)))

    plot = given.plot or given.output.with_name(given.output.stem + PLOT_ENDING)
    training = _training(given, plot)
    source, split = training.source, training.holdout.split
    voxels = f"; voxels of {source.spacing}" if source.spacing else ""
    report("Samples", f"{source.description}; {training.phases.description}{voxels}")
    report("Targets", training.labels.description)
    report("Pairs", training.labels.first_pairs)
    report("Split", f"holding out {training.holdout.description}")

    phases = len(training.phases.values)
    with computing_on(given.scheduler, given.device, source, phases) as announce:
        samples = training.samples(given.memory_limit, given.device, announce)
        fractions = training.fractions(samples)
        trials = search(samples, training.space, split.training)
        best = trials[0]
        chosen = f"; the best of {len(trials)} by cross-validation" if best.tested else ""
        report("Model", settings_of(samples.new_model(best.spec)) + chosen)

        assessment = Assessment(samples, best.spec, split, given.column, fractions)
        model = training.final_model(assessment)
        model.save(given.output)
        if model.boundary_:
            report("Boundary", model.boundary_)
        for line in score_lines(scores := model.training_["scores"]):
            report(*line)
        if problem := weakness(scores):
            advice = "more samples"
            if training.space.is_classic or not best.tested:
                advice = "again with no model options, or with more samples"
            problems.append(f"{problem} Try {advice}.")
            say("Warning", problems[-1])
        for problem in assessment.doubts(scores):
            problems.append(problem)
            warnings.warn(problem, stacklevel=1)

        note = f"{len(split.test):,} held-out samples; {settings_of(model)}."
        with FIGURE.saving(plot) as path:
            save_parities(path, assessment.evaluations, USUAL_LEVEL, note)
        if given.html:
            content = training.page_content(
                assessment, trials, given.output.name, summary, problems
            )
            with FIT_PAGE.saving(given.html) as path:
                write_fit_page(content, path)
    pictures = f"{plot} and {given.html}" if given.html else plot
    say("Saved", f"{given.output}, fitted on all {source.samples:,} samples, and {pictures}")
    return 0


def _training(given: Namespace, plot: Path) -> Training:
    """Check the options and the outputs, and open the labelled samples."""
    from mkscale.io.outputs import FIGURE, FIT_PAGE, MODEL, check_outputs
    from mkscale.io.source import read_source
    from mkscale.model.search import SearchSpace
    from mkscale.training import Training, target_keys

    if given.html and given.html.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"`html` must end in .html, unlike {given.html}.")
    outputs = [(given.output, MODEL), (plot, FIGURE), (given.html, FIT_PAGE)]
    source = read_source(
        given.source,
        ReadOptions.of(vars(given)),
        other_keys=target_keys(given.source, given.targets, given.column),
        ignored=[given.targets],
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
        labelled_only=given.labelled_only,
        holdout=given.holdout,
        holdout_by=given.holdout_by,
    )
