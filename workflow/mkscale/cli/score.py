"""`mkscale score`."""

import warnings
from argparse import ArgumentParser, Namespace

from mkscale.cli import arguments, say
from mkscale.cli.predict import model_and_level
from mkscale.errors import with_options
from mkscale.io.options import ReadOptions

DESCRIPTION = "Print a saved model's error on new samples, and how many its intervals hold."
EXAMPLES = """\
examples:
  mkscale score modulus.model new-scans/ --targets new-lab.xlsx --plot check.png
  mkscale score k.model scan.tif --tile 32,32,32 --targets other-half.csv --labelled-only
"""


def add_arguments(parser: ArgumentParser) -> None:
    arguments.add_model_and_source(parser)
    arguments.add_targets(
        parser, "a target to score, or the column of each (default: all, as in fit)", False
    )
    add = parser.add_argument
    inputs = "the table that holds the model's inputs, if it has any (default: that of the targets)"
    add("--inputs", type=arguments.path, metavar="TABLE", help=inputs)
    add("--plot", **arguments.FILE, help="draw the parity plot, as .png, .pdf or .svg")
    level = "the share of samples that the intervals should hold (default: 0.9)"
    add("--level", type=arguments.number, metavar="SHARE", help=level)
    arguments.add_force(parser)
    arguments.add_reading(parser)
    arguments.add_computing(parser)


def score(given: Namespace) -> int:
    from mkscale.cli.computing import computing_on
    from mkscale.io.outputs import FIGURE, check_outputs
    from mkscale.io.tables import folded
    from mkscale.model.verdict import error_lines, in_words
    from mkscale.plotting.parity import save_parities
    from mkscale.prediction import NewSamples, match_columns, target_names
    from mkscale.training import read_labels, target_keys

    model, level = model_and_level(given)
    names, table = target_names(model), given.targets
    matched = match_columns(names, given.column or names)
    columns, further = list(matched.values()), model.prediction.inputs.names
    samples = NewSamples(
        model,
        given.source,
        ReadOptions.of(vars(given)),
        other_keys=target_keys(given.source, table, [*columns, *names, *further]),
        ignored=[given.model, table, *filter(None, [given.inputs])],
    )
    read = [table, given.model, given.inputs, *samples.source.inputs]
    check_outputs([(given.plot, FIGURE)], read, force=given.force)
    if note := samples.check():
        print(with_options(note))
    beside = () if given.inputs else further
    labels = read_labels(
        samples.source, table, columns, beside, labelled_only=given.labelled_only, least=1
    )
    samples.source = source = labels.source
    inputs = samples.read_inputs(given.inputs) if given.inputs else labels.inputs
    say("Model", model.spec.in_words())
    say("Samples", source.description)
    say("Targets", labels.description)
    say("Pairs", labels.first_pairs)
    samples.warn_if_seen()
    boundary = getattr(model.prediction.encoder, "boundary", None)
    if {boundary, labels.boundary} == {"periodic", "faces"}:
        warnings.warn(
            f"The labels were solved with `boundary` {labels.boundary}, but the model's is "
            f"{boundary}. Fit it again, or label with its `boundary`.",
            stacklevel=1,
        )

    with computing_on(given.scheduler, given.device, source, len(model.phases)) as announce:
        estimates = samples.estimates(inputs, level, given.device, announce, labels.fractions)
    targets = list(map(estimates.against, matched, columns, labels.values.T))
    for index, target in zip(matched, targets, strict=True):
        earlier = model.training["scores"][index]
        if folded(target.name) != folded(earlier["name"]):
            say("Target", f"'{target.name}', against the model's '{earlier['name']}'")
        elif len(names) > 1:
            say("Target", f"'{target.name}'")
        say("Score", in_words(target.accuracy, f"on {source.samples:,} samples"))
        for line in error_lines(target.accuracy, level):
            say(*line)
        if before := earlier.get("held_out", earlier.get("cross_validated")):
            say("Expected", in_words(before, "when it was fitted"))
    say("Range", f"{estimates.extrapolated.sum():,} samples are outside the training range")
    if given.plot:
        note = f"{source.samples:,} samples; {model.spec.in_words()}."
        with FIGURE.saving(given.plot) as path:
            save_parities(path, targets, level, note)
        say("Saved", str(given.plot))
    return 0
