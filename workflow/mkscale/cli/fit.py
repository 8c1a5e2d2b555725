"""`mkscale fit`."""

import hashlib
import warnings
from argparse import Namespace
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from mkscale.cli.computing import computing_on, pass_over_samples
from mkscale.cli.outputs import check_outputs, check_plot_name, say
from mkscale.cli.scores import in_words, settings_of
from mkscale.compute.arrays import Array, map_samples
from mkscale.data.formats import READERS, suffix_of
from mkscale.data.opening import open_source
from mkscale.data.options import Reading
from mkscale.data.outside import within_specimen
from mkscale.data.own_outputs import PLOT_ENDING
from mkscale.data.phases import PhaseMap, volume_fractions
from mkscale.data.sources import Source
from mkscale.data.store import shuffled_order
from mkscale.data.structures import lazy_indices
from mkscale.data.tables import WORKBOOK_SUFFIXES
from mkscale.data.targets import Samples, read_targets
from mkscale.errors import InputError
from mkscale.model.assessment import Assessment, assess
from mkscale.model.model_file import is_model
from mkscale.model.property_model import PropertyModel
from mkscale.model.selection import Candidate
from mkscale.report.parity import save_parity

_LEAST_TRAINING, _LEAST_HELD_OUT = 4, 2


def fit(given: Namespace) -> int:
    check_plot_name(plot := given.plot or given.output.with_name(given.output.stem + PLOT_ENDING))
    reading = Reading.of(vars(given))
    other_keys = [given.column] if given.targets.resolve() == given.source.resolve() else []
    source = open_source(given.source, reading, other_keys=other_keys, ignored=[given.targets])
    check_outputs([given.output, plot], [given.targets, reading.grain_table, *source.paths])
    _refuse_to_replace_data(given.output)
    source = within_specimen(source, reading.outside)
    source.require_several()
    description = source.description
    y, pairs, paired_by, _ = read_targets(
        given.targets, given.column, Samples.of(source), gaps=True
    )
    source, y = _without_gaps(source, y, given.targets)
    rows = _split(source, given.holdout)
    if not np.ptp(y):
        raise InputError(f"{given.targets} has only the value {y[0]:g} in '{given.column}'.")
    components, degrees = _candidates(given, len(rows[0]))
    phases = PhaseMap.of(source, reading)
    model = _new_model(given, len(phases.values), min(components))
    voxels = f"; voxels of {source.spacing}" if source.spacing else ""
    say("Samples", f"{description}; {phases.description}{voxels}")
    column = f"the column '{paired_by}'" if paired_by else "the column without a header"
    pairing = "by order" if paired_by is None else f"by {column}"
    say("Targets", f"'{given.column}', {y.min():.4g} to {y.max():.4g}, paired {pairing}")
    say("Pairs", pairs)

    x = lazy_indices(source, phases)
    with computing_on(given.scheduler, given.device) as place:
        with pass_over_samples(f"Computing features on {place}"):
            matrix = model._new_pca()._feature_matrix(x)
            fractions = _fractions(x, len(phases.values))
        if given.threshold is not None and not fractions.any(axis=0).all():
            side = "above" if fractions[0, 1] else "at or below"
            raise InputError(
                f"All of {source.name} is {side} {given.threshold:g}. Change `threshold`."
            )
        result = assess(matrix, fractions, y, rows, components, degrees)
        model.set_params(n_components=result.chosen.components, degree=result.chosen.degree)
        pca = model._new_pca()
        model._fit_scores(pca, matrix, pca._fit_matrix(matrix), y, phases.values, source.spacing)
    model.training_ |= _provenance(given, reading, source, y, result)
    model.save(given.output)
    _report(model, result, given.column, plot)
    say("Saved", f"{given.output}, fitted on all {len(y):,} samples, and {plot}")
    return 0


def _refuse_to_replace_data(output: Path) -> None:
    is_data = suffix_of(output) in (*READERS, *WORKBOOK_SUFFIXES)
    if is_data and output.exists() and not is_model(output):
        raise InputError(
            f"The model would overwrite {output}, which is a scan or a table. "
            f"Name it {output.with_suffix('.model')}."
        )


def _without_gaps(source: Source, y: np.ndarray, table: Path) -> tuple[Source, np.ndarray]:
    if (has_label := ~np.isnan(y)).all():
        return source, y
    problem = (
        f"{np.count_nonzero(~has_label):,} of the {len(y):,} labels in {table} did not converge"
    )
    remedy = "Run mkscale label again with a higher --max-iter."
    if np.count_nonzero(has_label) < _LEAST_TRAINING + _LEAST_HELD_OUT:
        raise InputError(f"{problem}, which leaves too few. {remedy}")
    warnings.warn(
        f"{problem}, so their samples are left out. They are seldom typical, so the model may be "
        f"biased. {remedy}",
        stacklevel=1,
    )
    kept = np.ones(len(y), bool) if source.kept is None else source.kept.copy()
    kept[kept.copy()] = has_label
    return replace(source, kept=kept), y[has_label]


def _split(source: Source, holdout: float) -> tuple[np.ndarray, np.ndarray]:
    if not 0 < holdout < 1:
        raise InputError(f"`holdout` must lie between 0 and 1, not {holdout:g}.")
    held_out = max(_LEAST_HELD_OUT, round(holdout * source.samples))
    if source.samples - held_out < _LEAST_TRAINING:
        raise InputError(
            f"{source.name} has {source.samples} samples, but {_LEAST_TRAINING} are needed beside "
            f"the {held_out} held out. Add samples, cut them with `tile`, or lower `holdout`."
        )
    order = shuffled_order(source.samples)  # so a study of this dataset holds out the same
    return order[:-held_out], order[-held_out:]


def _candidates(given: Namespace, training: int) -> tuple[Sequence[int], Sequence[int]]:
    components = given.components or (range(1, 11) if given.cv else [min(3, training // 2 - 1)])
    # Few samples get a lower degree, since a fit needs well more of them than it has terms.
    affordable = [n for n in (2, 3, 4) if 2 * Candidate(min(components), n).terms <= training]
    degrees = given.degree or (range(1, 5) if given.cv else [max(affordable, default=1)])
    least = Candidate(min(components), min(degrees))
    if least.terms > training or least.components >= training:
        raise InputError(
            f"{least.components} components at degree {least.degree} make {least.terms} terms, "
            f"but there are only {training} training samples. Lower `components` or `degree`."
        )
    return sorted(set(components)), sorted(set(degrees))


def _new_model(given: Namespace, phases: int, components: int) -> PropertyModel:
    if phases < 2:
        raise InputError(f"{given.source} holds only one value, so there is nothing to learn.")
    # Of two phases, either one's autocorrelation says all.
    pairs = given.correlations or [(a, a) for a in range(phases if phases > 2 else 1)]
    if (highest := max(map(max, pairs))) >= phases:
        raise InputError(
            f"`correlations` names phase {highest}, but the phases are numbered 0 to {phases - 1}."
        )
    settings = {
        name: getattr(given, name) for name in ("periodic", "cutoff", "memory_limit", "device")
    }
    return PropertyModel(components, correlations=tuple(map(tuple, pairs)), **settings)


def _fractions(x: Array, phases: int) -> np.ndarray:
    return map_samples(partial(volume_fractions, phases=phases), x, (phases,)).compute()


def _provenance(
    given: Namespace, reading: Reading, source: Source, y: np.ndarray, result: Assessment
) -> dict[str, Any]:
    return {
        **{name: str(getattr(given, name)) for name in ("source", "targets", "column")},
        **{name: getattr(reading, name) for name in ("key", "tile", "threshold", "dtype")},
        "outside": None if reading.outside is None else str(reading.outside),  # JSON has no NaN.
        "grains": reading.grain_table and str(reading.grain_table),
        "inverted": source.inverted,
        "flat": source.arrangements[0].is_flat,
        "names": source.names,
        "targets_sha256": hashlib.sha256(y.astype("<f8").tobytes()).hexdigest(),
        "held_out": {"samples": len(result.measured), **result.accuracy(result.predicted)},
        "volume_fraction_alone": result.accuracy(result.baseline),
    }


def _report(model: PropertyModel, result: Assessment, column: str, plot: Path) -> None:
    settings = settings_of(model)
    chosen = f"; the best of {result.compared} by cross-validation" * (result.compared > 1)
    ours, alone = (
        in_words(result.accuracy(values)) for values in (result.predicted, result.baseline)
    )
    say("Model", settings + chosen)
    say("Held out", f"{ours} on {len(result.measured):,} samples")
    say("Baseline", f"{alone} from the volume fraction alone")
    errors = [np.linalg.norm(v - result.measured) for v in (result.predicted, result.baseline)]
    if errors[0] >= errors[1]:
        advice = "" if chosen else " Try --cv, or more samples."
        say("Warning", f"The model is no better than the volume fraction alone.{advice}")
    if result.finds_no_relation:
        warnings.warn(
            f"Not even the volume fraction predicts '{column}', so the labels may be mispaired "
            "with the samples. Check the pairs above against your records.",
            stacklevel=1,
        )
    lines = {f"model: {ours}": result.predicted, f"volume fraction alone: {alone}": result.baseline}
    save_parity(
        plot, result.measured, lines, column, f"{len(result.measured):,} samples; {settings}."
    )
