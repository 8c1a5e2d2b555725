"""`mkscale fit`."""

import hashlib
import warnings
from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from mkscale.cli.computing import computing_on
from mkscale.cli.fit.designs import designs_of, is_classic, template_of
from mkscale.cli.fit.holdout import LEAST_HELD_OUT, LEAST_TRAINING, hold_out
from mkscale.cli.fit.page import page_content
from mkscale.cli.fit.samples import LabelledSamples
from mkscale.cli.labelled import keys_of_targets, labelled
from mkscale.cli.model_words import Line, score_lines, settings_of
from mkscale.cli.outputs import check_outputs, say
from mkscale.data.opening import open_source
from mkscale.data.options import Reading
from mkscale.data.outside import within_specimen
from mkscale.data.own_outputs import FIGURE, FIT_PAGE, MODEL, PLOT_ENDING
from mkscale.data.phases import PhaseMap
from mkscale.data.sources import Source
from mkscale.errors import InputError, with_options
from mkscale.model.accuracy import weakness
from mkscale.model.assessment import Assessment, Outcome, shows_no_relation
from mkscale.model.design import Design
from mkscale.model.folds import folds_of
from mkscale.model.labels import Labels
from mkscale.model.property_model import PropertyModel
from mkscale.model.regression import USUAL_LEVEL
from mkscale.model.selection import Trial, cross_validate
from mkscale.progress import with_progress
from mkscale.report.fit_page import write_fit_page
from mkscale.report.parity import Parity, save_parities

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
