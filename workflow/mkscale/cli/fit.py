"""`mkscale fit`."""

import hashlib
import warnings
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product, starmap
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from mkscale.cli import arguments
from mkscale.cli.computing import computing_on, pass_over_samples
from mkscale.cli.labelled import checked_fractions, keys_of_targets, labelled
from mkscale.cli.model_words import Line, design_in_words, score_lines, settings_of
from mkscale.cli.outputs import check_outputs, say
from mkscale.compute.backend import Grid
from mkscale.errors import InputError, with_options
from mkscale.io.options import Reading
from mkscale.io.outputs import FIGURE, FIT_PAGE, MODEL, PLOT_ENDING
from mkscale.io.phases import PhaseMap
from mkscale.io.source import Source, open_source, within_specimen
from mkscale.io.store import shuffled_order
from mkscale.io.structures import lazy_indices
from mkscale.io.targets import Fractions
from mkscale.model.design import FEATURES, REGRESSORS, Design
from mkscale.model.estimator import Labels, PropertyModel
from mkscale.model.pca import in_bytes
from mkscale.model.regression import USUAL_LEVEL
from mkscale.model.search import (
    Assessment,
    Outcome,
    Trial,
    Workbench,
    cross_validate,
    shows_no_relation,
)
from mkscale.model.validation import Fold, folds_of, weakness
from mkscale.plotting.fit_page import FitContent, TargetResult, write_fit_page
from mkscale.plotting.parity import Parity, save_parities
from mkscale.progress import with_progress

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
    arguments.add_targets(
        parser, "the table's column or the array to predict; repeat it for several", True
    )
    add(
        "-o",
        "--output",
        type=arguments.path,
        required=True,
        metavar="MODEL",
        help="the file to write",
    )
    add("--plot", **arguments.FILE, help="the parity plot (default: beside MODEL)")
    add(
        "--html",
        **arguments.FILE,
        help="also write a page with the learning curve and the worst samples",
    )
    arguments.add_force(parser)
    arguments.add_reading(parser)

    left_open = (
        "Cross-validation chooses what you leave open. But --components, --degree and --cv\n"
        "ask for a polynomial in two-point statistics, unless these options say otherwise."
    )
    add = parser.add_argument_group("the model", left_open).add_argument
    add("--features", choices=["two_point", "response"], help="response sees what is connected")
    add("--regressor", choices=["polynomial", "gp"], help="gp is a Gaussian process")
    several: dict[str, Any] = {"metavar": "N[,N...]"}
    add("--components", type=arguments.wholes(1), **several, help="with --degree alone, it is 3")
    add("--degree", type=arguments.wholes(0), **several, help="with --components alone, up to 4")
    add("--cv", action="store_true", help="choose among 1 to 10 components and degrees 1 to 4")
    pairs = "pairs of phase indices, such as 0,0 0,1 (default: 0,0, or all of a,a for 3 or more)"
    add("--correlations", type=arguments.wholes(0, 2), nargs="+", metavar="A,B", help=pairs)
    add("--cutoff", type=int, metavar="N", help="the largest shift of the two-point statistics")
    inside = "count only the pairs inside a sample"
    add("--no-periodic", dest="periodic", action="store_false", help=inside)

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


# The designs that the options of `mkscale fit` leave open.


_CUTOFFS = (2, 5, 10)
_COMPONENTS, _GP_COMPONENTS, _DEGREES = (1, 2, 3, 5, 8), (1, 3, 10), (1, 2, 3, 4)
_MOST_TERMS, _MANY_SAMPLES = 130, 150


def is_classic(given: Namespace) -> bool:
    """Whether the options ask for a polynomial in PCA scores, and for no wider search."""
    is_shaped = bool(given.components or given.degree or given.cv)
    return is_shaped and given.features != "response" and given.regressor != "gp"


def designs_of(given: Namespace, grid: Grid, training: int) -> list[Design]:
    """`training` is the number of training samples."""
    _refuse_unused(given)
    if is_classic(given):
        designs = list(_classic(given, training))
    else:
        designs = list(_open(given, grid, training))
    least = min(designs, key=lambda design: (design.is_polynomial, design.terms))
    if least.is_polynomial and (least.terms > training or least.n_components >= training):
        raise InputError(
            f"{least.n_components} components at degree {least.degree} make {least.terms} terms, "
            f"but there are only {training} training samples. Lower `components` or `degree`."
        )
    return designs


def template_of(given: Namespace, phases: int) -> PropertyModel:
    """A model with the settings that all designs share."""
    if phases < 2:
        raise InputError(f"{given.source} holds only one value, so there is nothing to learn.")
    # Of two phases, either one's autocorrelation says all.
    pairs = given.correlations or [(a, a) for a in range(phases if phases > 2 else 1)]
    if (highest := max(map(max, pairs))) >= phases:
        raise InputError(
            f"`correlations` names phase {highest}, but the phases are numbered 0 to {phases - 1}."
        )
    in_bytes(given.memory_limit)  # Response features would not notice a wrong one.
    settings = {name: getattr(given, name) for name in ("periodic", "memory_limit", "device")}
    return PropertyModel(correlations=tuple(map(tuple, pairs)), **settings)


def _statistics_options(given: Namespace) -> list[str]:
    options = {
        "cutoff": given.cutoff is not None,
        "correlations": given.correlations,
        "no_periodic": not given.periodic,
    }
    return [name for name, is_given in options.items() if is_given]


def _refuse_unused(given: Namespace) -> None:
    if given.features == "response" and (unused := _statistics_options(given)):
        raise InputError(f"`{unused[0]}` is for `features` two_point, not response. Remove it.")
    if given.regressor == "gp" and given.degree:
        raise InputError("`degree` is for `regressor` polynomial, not gp. Remove it.")
    if (given.features, given.regressor) == ("response", "gp") and (given.components or given.cv):
        option = "components" if given.components else "cv"
        raise InputError(f"A Gaussian process takes all response features. Remove `{option}`.")


def _classic(given: Namespace, training: int) -> Iterator[Design]:
    components = given.components or (
        range(1, 11) if given.cv else [max(1, min(3, training // 2 - 1))]
    )
    # Few samples get a lower degree, since a fit needs well more of them than it has terms.
    affordable = [n for n in (2, 3, 4) if 2 * Design(min(components), n).terms <= training]
    degrees = given.degree or (_DEGREES if given.cv else [max(affordable, default=1)])
    for count, degree in product(sorted(set(components)), sorted(set(degrees))):
        yield Design(count, degree, cutoff=given.cutoff)


def _open(given: Namespace, grid: Grid, training: int) -> Iterator[Design]:
    is_shaped = given.components or given.degree or given.cv
    features: Sequence[str] = ["two_point"] if is_shaped or _statistics_options(given) else FEATURES
    regressors: Sequence[str] = ["polynomial"] if is_shaped else REGRESSORS
    components = given.components or (range(1, 11) if given.cv else None)
    for kind, regressor in product(
        [given.features] if given.features else features,
        [given.regressor] if given.regressor else regressors,
    ):
        if (kind, regressor) == ("response", "gp"):
            yield Design(features=kind, regressor=regressor)
            continue
        if regressor == "gp":
            # With enough samples, a Gaussian process finds by itself which scores matter.
            usual = _GP_COMPONENTS if training < _MANY_SAMPLES else _GP_COMPONENTS[-1:]
            shapes = list(map(Design, sorted(set(components or usual))))
        else:
            shapes = _polynomials(components, given.degree, training)
        # Where the regressor is our own choice, positive targets must stay positive.
        logarithm = regressor == "polynomial" and len(regressors) > 1 and not given.regressor
        for shape, cutoff in product(
            shapes, _cutoffs(given, grid) if kind == "two_point" else [None]
        ):
            yield Design(shape.n_components, shape.degree, kind, regressor, logarithm, cutoff)


def _polynomials(
    components: Sequence[int] | None, degrees: Sequence[int] | None, training: int
) -> list[Design]:
    """Of what is left open, only those that the samples can well afford, or else the smallest."""
    pairs = product(sorted(set(components or _COMPONENTS)), sorted(set(degrees or _DEGREES)))
    smallest, *others = starmap(Design, pairs)
    most = training if components and degrees else min(training // 3, _MOST_TERMS)
    return [smallest, *(design for design in others if design.terms <= most)]


def _cutoffs(given: Namespace, grid: Grid) -> list[int | None]:
    if given.cutoff is not None:
        return [given.cutoff]
    return [*(cutoff for cutoff in _CUTOFFS if 2 * cutoff + 1 < min(grid)), None]


# Which samples `mkscale fit` holds out, and which stay together in cross-validation.


LEAST_TRAINING, LEAST_HELD_OUT = 4, 2
_LEAST_GROUPS = 3  # One is held out, and cross-validation needs two.


class Holdout(NamedTuple):
    ranks: np.ndarray  # as in model/validation.py; the highest are held out
    split: Fold
    description: str


def hold_out(source: Source, share: float, by: str) -> Holdout:
    if not 0 < share < 1:
        raise InputError(f"`holdout` must lie between 0 and 1, not {share:g}.")
    holdout = {"sample": _by_sample, "file": _by_file, "region": _by_region}[by](source, share)
    training, test = holdout.split
    if len(training) < LEAST_TRAINING:
        raise InputError(
            f"{source.name} has {source.samples} samples, but {LEAST_TRAINING} are needed beside "
            f"the {len(test)} held out. Add samples, cut them with `tile`, or lower `holdout`."
        )
    if len(test) < LEAST_HELD_OUT:
        raise InputError(
            f"`holdout_by` {by} leaves only 1 sample of {source.name} to score on. Label more, or "
            "hold out by sample."
        )
    return holdout


def _by_sample(source: Source, share: float) -> Holdout:
    order = shuffled_order(source.samples)  # so a study of this dataset holds out the same
    count = max(LEAST_HELD_OUT, round(share * source.samples))
    description = f"{count:,} samples at random"
    if source.tile and len(np.unique(source.origins)) < source.samples:
        description += "; neighbouring tiles flatter one another, so try `holdout_by` region"
    return Holdout(np.argsort(order), Fold(order[:-count], order[-count:]), description)


def _by_file(source: Source, share: float) -> Holdout:
    _, files = np.unique(source.origins, return_inverse=True)
    if (count := int(files.max()) + 1) < _LEAST_GROUPS:
        raise InputError(
            f"`holdout_by` file needs {_LEAST_GROUPS} files or structures, but the samples of "
            f"{source.name} come from {count}. Hold out by region."
        )
    ranks = np.argsort(shuffled_order(count))[files]
    split = _split(ranks, share)
    held = len(np.unique(files[split.test]))
    return Holdout(ranks, split, f"the {len(split.test):,} samples of {held:,} of {count:,} files")


def _by_region(source: Source, share: float) -> Holdout:
    """Layers of tiles, along the axis that has the most."""
    layers = [np.unique(places, return_inverse=True) for places in source.corners.T]
    axis = int(np.argmax([len(starts) for starts, _ in layers]))
    starts, ranks = layers[axis]
    if len(starts) < _LEAST_GROUPS:
        raise InputError(
            f"`holdout_by` region needs {_LEAST_GROUPS} layers of tiles along some axis, but "
            f"{source.name} has {len(starts)}. Cut it with a smaller `tile`, or hold out by file."
        )
    split, name = _split(ranks, share), "zyx"[axis - len(layers)]
    start = starts[ranks[split.test].min()]
    return Holdout(ranks, split, f"the {len(split.test):,} samples from {name} = {start} on")


def _split(ranks: np.ndarray, share: float) -> Fold:
    """At the rank that comes nearest to the share, and leaves two ranks or more to train on."""
    from_each_on = np.cumsum(np.bincount(ranks)[::-1])[::-1]
    misfit = abs(from_each_on - share * len(ranks)) + len(ranks) * (from_each_on < LEAST_HELD_OUT)
    is_held = ranks >= 2 + np.argmin(misfit[2:])
    return Fold(np.flatnonzero(~is_held), np.flatnonzero(is_held))


# The labelled samples that `mkscale fit` works on.


@dataclass(frozen=True)
class LabelledSamples:
    source: Source
    phases: PhaseMap
    y: np.ndarray  # with a column for each target
    ranks: np.ndarray  # as in model/validation.py
    template: PropertyModel
    place: str  # where they are computed on

    @cached_property
    def bench(self) -> Workbench:
        return Workbench(
            lazy_indices(self.source, self.phases),
            self.template,
            len(self.phases.values),
            self.source.spacing,
            lambda features: pass_over_samples(f"Computing {features} on {self.place}"),
        )

    def at_most(self, count: int, rows: np.ndarray) -> tuple[Self, np.ndarray]:
        """Of many `rows` a random few, so that trials cost little. It also gives their new rows."""
        if len(rows) <= count:
            return self, rows
        kept = np.zeros(len(self.y), bool)
        kept[np.random.default_rng(0).choice(rows, count, replace=False)] = True
        few = replace(self, source=self.source.only(kept), y=self.y[kept], ranks=self.ranks[kept])
        return few, np.arange(count)

    def free_fractions(self, given: Namespace, stated: Fractions | None) -> np.ndarray:
        """The fractions of all phases but the first, since they add up to one."""
        with pass_over_samples(f"Reading on {self.place}"):
            fractions = checked_fractions(self.bench.x, len(self.phases.values), stated)
        if given.threshold is not None and not fractions.any(axis=0).all():
            side = "above" if fractions[0, 1] else "at or below"
            raise InputError(
                f"All of {self.source.name} is {side} {given.threshold:g}. Change `threshold`."
            )
        return fractions[:, 1:]

    def structure(self, row: int) -> np.ndarray:
        return self.bench.x[row].compute()


# What `mkscale fit --html` shows beyond that which it prints.


_SHOWN_COMPONENTS, _CUTOFF, _MOST_IN_PCA = 3, 10, 2000


def page_content(
    title: str,
    samples: LabelledSamples,
    assessment: Assessment,
    outcomes: dict[str, Outcome],
    trials: Sequence[Trial],
    summary: list[Line],
    problems: list[str],
) -> FitContent:
    few, _ = samples.at_most(_MOST_IN_PCA, np.arange(len(samples.y)))
    held_out, source = assessment.split.test, samples.source
    targets = []
    for index, (name, outcome) in enumerate(with_progress(outcomes.items(), "Learning curves")):
        curve = assessment.learning_curve(samples.y[:, index], outcome)
        targets.append(
            TargetResult(name, **outcome._asdict(), everywhere=few.y[:, index], curve=curve)
        )
    return FitContent(
        title=title,
        summary=summary,
        warnings=problems,
        candidates=_best_of_each_kind(trials),
        level=USUAL_LEVEL,
        names=[source.names[row] for row in held_out],
        structure=lambda index: samples.structure(int(held_out[index])),
        phases=list(map(str, samples.phases.values)),
        spacing=source.spacing,
        targets=targets,
        curve_sizes=assessment.curve_sizes,
        correlations=[(a, b) for a, b in samples.template.correlations],
        **_pca(few, assessment.design),
    )


def _best_of_each_kind(trials: Sequence[Trial]) -> list[Line]:
    best: dict[object, Trial] = {}
    for trial in trials:
        best.setdefault((trial.design.features, trial.design.regressor, trial.design.cutoff), trial)
    return [
        (design_in_words(trial.design), f"R² {1 - trial.error:.4f} on {trial.tested:,} samples")
        for trial in best.values()
    ]


def _pca(samples: LabelledSamples, design: Design) -> dict[str, Any]:
    """The model's own statistics, or else those of short shifts, with as many components as fit."""
    cutoff = design.cutoff
    if design.features == "response":
        cutoff = _CUTOFF if min(samples.source.grid) > 2 * _CUTOFF + 1 else None
    for count in range(_SHOWN_COMPONENTS, 0, -1):
        with suppress(InputError), warnings.catch_warnings(action="ignore"):
            found = samples.bench.training_set(Design(count, cutoff=cutoff))
            assert found.pca is not None
            shape = found.pca._projection.features.statistics.shape
            return {
                "scores": found.encoded.inputs,
                "explained": found.pca.explained_variance_ratio_,
                "components": found.pca.components_.reshape(count, *shape),
            }
    return {
        "scores": np.empty((len(samples.y), 0)),
        "explained": np.empty(0),
        "components": np.empty(0),
    }


_MOST_TO_CHOOSE_ON = 1500


class _Summary(list[Line]):
    """What has been printed, which the page repeats."""

    def say(self, *lines: Line) -> None:
        for label, text in lines:
            say(label, text)
            self.append((label, with_options(text)))


def fit(given: Namespace) -> int:
    plot = given.plot or given.output.with_name(given.output.stem + PLOT_ENDING)
    reading, summary = Reading.of(vars(given)), _Summary()
    whole = _source(given, reading, plot)
    least = LEAST_TRAINING + LEAST_HELD_OUT
    source, y, pairing, stated = labelled(given, whole, given.column, least)
    ranks, split, held_out = hold_out(source, given.holdout, given.holdout_by)
    for name, column in zip(given.column, y.T, strict=True):
        if not np.ptp(column):
            raise InputError(f"{given.targets} has only the value {column[0]:g} in '{name}'.")
    designs = designs_of(given, source.grid, len(split.training))
    phases = PhaseMap.of(whole, reading)  # Unlabelled tiles may hold one more, to be mapped later.
    template = template_of(given, len(phases.values))
    voxels = f"; voxels of {source.spacing}" if source.spacing else ""
    summary.say(("Samples", f"{source.description}; {phases.description}{voxels}"), *pairing)
    summary.say(("Split", f"holding out {held_out}"))

    with computing_on(given.scheduler, given.device, source, len(phases.values)) as place:
        samples = LabelledSamples(source, phases, y, ranks, template, place)
        fractions = samples.free_fractions(given, stated)
        trials = _trials(samples, designs, split.training, given) if len(designs) > 1 else []
        design = trials[0].design if trials else designs[0]
        chosen = f"; the best of {len(trials)} by cross-validation" if trials else ""
        summary.say(("Model", settings_of(samples.bench.new_model(design)) + chosen))

        assessment = Assessment.of(design, samples.bench, split)
        outcomes = {
            name: assessment.outcome(y[:, index], fractions, ranks)
            for index, name in enumerate(with_progress(given.column, "Scoring"))
        }
        model = _fitted_on_all(samples, design, fractions, outcomes)
        model.training_ |= _provenance(given, reading, source, y)
        model.save(given.output)
        summary.say(*score_lines(model.training_["scores"]))
        problems = _warn_of_scores(model, is_chosen=len(designs) > 1 and not is_classic(given))
        problems += _warn_of_copies(assessment, y[:, 0])

        parities = [Parity(name, *outcome) for name, outcome in outcomes.items()]
        note = f"{len(split.test):,} held-out samples; {settings_of(model)}."
        with FIGURE.saving(plot) as path:
            save_parities(path, parities, USUAL_LEVEL, note)
        if given.html:
            parts = samples, assessment, outcomes, trials, summary, problems
            with FIT_PAGE.saving(given.html) as path:
                write_fit_page(page_content(given.output.name, *parts), path)
    pictures = f"{plot} and {given.html}" if given.html else plot
    say("Saved", f"{given.output}, fitted on all {len(y):,} samples, and {pictures}")
    return 0


def _source(given: Namespace, reading: Reading, plot: Path) -> Source:
    """The outputs are checked too, before any work."""
    if given.html and given.html.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"`html` must end in .html, unlike {given.html}.")
    other_keys = keys_of_targets(given, given.column)
    source = open_source(given.source, reading, other_keys=other_keys, ignored=[given.targets])
    outputs = [(given.output, MODEL), (plot, FIGURE), (given.html, FIT_PAGE)]
    check_outputs(outputs, [given.targets, reading.grain_table, *source.paths], force=given.force)
    source = within_specimen(source, reading.outside)
    source.require_several()
    return source


def _trials(
    samples: LabelledSamples, designs: Sequence[Design], training: np.ndarray, given: Namespace
) -> list[Trial]:
    """The winner comes first. A wide search is a race, on not too many samples."""
    if race := not is_classic(given):
        samples, training = samples.at_most(_MOST_TO_CHOOSE_ON, training)
    folds = folds_of(samples.ranks, training)
    return cross_validate(samples.bench, designs, samples.y, folds, race=race)


def _fitted_on_all(
    samples: LabelledSamples, design: Design, fractions: np.ndarray, outcomes: dict[str, Outcome]
) -> PropertyModel:
    """It keeps the held-out scores of the model that was fitted on the rest."""
    training = samples.bench.training_set(design)._replace(fractions=fractions)
    targets = Labels(samples.y, list(outcomes), (len(outcomes),) if len(outcomes) > 1 else ())
    model = samples.bench.new_model(design)
    model._fit_set(training, targets, samples.phases.values, samples.source.spacing, samples.ranks)
    for scores in model.training_["scores"]:
        scores |= outcomes[scores["name"]].scores
    model.training_ |= next(iter(outcomes.values())).scores
    return model


def _provenance(
    given: Namespace, reading: Reading, source: Source, y: np.ndarray
) -> dict[str, Any]:
    return {
        **{name: str(getattr(given, name)) for name in ("source", "targets", "holdout_by")},
        "column": given.column[0],
        **{name: getattr(reading, name) for name in ("key", "tile", "threshold", "dtype")},
        "outside": None if reading.outside is None else str(reading.outside),  # JSON has no NaN.
        "grains": reading.grain_table and str(reading.grain_table),
        "inverted": source.inverted,
        "flat": source.arrangements[0].is_flat,
        "names": source.names,
        "targets_sha256": hashlib.sha256(y.astype("<f8").tobytes()).hexdigest(),
    }


def _warn_of_scores(model: PropertyModel, *, is_chosen: bool) -> list[str]:
    targets, problems = model.training_["scores"], []
    if problem := weakness(targets):
        advice = (
            "more samples" if is_chosen else "again with no model options, or with more samples"
        )
        problems.append(f"{problem} Try {advice}.")
        say("Warning", problems[-1])
    if all(map(shows_no_relation, targets)):
        problems.append(
            f"Not even the volume fraction predicts '{targets[0]['name']}', so the labels may be "
            "mispaired with the samples. Check the pairs above against your records."
        )
        warnings.warn(problems[-1], stacklevel=1)
    return problems


def _warn_of_copies(assessment: Assessment, y: np.ndarray) -> list[str]:
    """A few may be chance, such as tiles that lie within one grain."""
    held_out, copies = len(assessment.split.test), assessment.repeated(y)
    if copies <= max(1, held_out / 10):
        return []
    problem = (
        f"{copies:,} of the {held_out:,} held-out samples have the features and the target of "
        "another, as copies and tiles of only one phase do. So that score flatters the model: go "
        "by the folds' score, or remove the copies."
    )
    warnings.warn(problem, stacklevel=1)
    return [problem]
