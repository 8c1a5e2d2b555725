"""Fitting a model to files: their labels, the holdout, and the record of how they were read.

`Training` turns files into the arrays that `model.search` works on.
"""

from __future__ import annotations

import hashlib
import warnings
from collections.abc import Sequence
from contextlib import nullcontext, suppress
from functools import partial
from itertools import compress
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from mkscale.compute.arrays import Array, map_samples
from mkscale.errors import InputError
from mkscale.io.phases import volume_fractions
from mkscale.io.source import Source, lazy_indices
from mkscale.io.store import shuffled_order
from mkscale.io.tables import folded
from mkscale.io.targets import Fractions, Samples, read_columns
from mkscale.model.estimator import PropertyModel
from mkscale.model.regression import USUAL_LEVEL
from mkscale.model.search import Announce, Assessment, LabelledSamples, SearchSpace, Trial
from mkscale.model.spec import ModelSpec
from mkscale.model.transformers import checked_memory_limit
from mkscale.model.validation import Fold
from mkscale.progress import with_progress

if TYPE_CHECKING:
    from mkscale.plotting.fit_page import FitContent

_LEAST_TRAINING, _LEAST_HELD_OUT = 4, 2
_LEAST_GROUPS = 3  # One is held out, and cross-validation needs two.
_PAGE_COMPONENTS, _PAGE_CUTOFF, _PAGE_SAMPLES = 3, 10, 2000  # of the PCA that the page shows


class Training:
    """The labelled samples of a source, split for a fit. Making one checks all the options."""

    def __init__(
        self,
        source: Source,
        table: Path,
        columns: Sequence[str],
        space: SearchSpace,
        *,
        labelled_only: bool,
        holdout: float,
        holdout_by: str,
    ) -> None:
        source.require_several()
        least = _LEAST_TRAINING + _LEAST_HELD_OUT
        self.labels = read_labels(source, table, columns, labelled_only=labelled_only, least=least)
        self.source, self.space = self.labels.source, space
        self.holdout = hold_out(self.source, holdout, holdout_by)
        for name, y in zip(columns, self.labels.values.T, strict=True):
            if not np.ptp(y):
                raise InputError(f"{table} has only the value {y[0]:g} in '{name}'.")
        # The search would refuse a space with no model too, but only after reading every voxel.
        space.candidates(source.grid, len(self.holdout.split.training))
        # Unlabelled tiles may hold one more phase, which the model should be able to map.
        self.phases = source.phase_map
        if len(self.phases.values) < 2:
            raise InputError(f"{source.name} holds only one value, so there is nothing to learn.")
        self.correlations = space.correlations(len(self.phases.values))
        self._origin = {"targets": str(table), "holdout_by": holdout_by, "column": columns[0]}

    def samples(
        self,
        memory_limit: str | None = None,
        device: str | None = None,
        announce: Announce = nullcontext,
    ) -> LabelledSamples:
        """Return the samples as a lazy array, with their targets."""
        checked_memory_limit(memory_limit)  # Response features would not notice a wrong one.
        return LabelledSamples(
            lazy_indices(self.source, self.phases),
            self.labels.values,
            self.holdout.groups,
            len(self.phases.values),
            self.source.spacing,
            memory_limit,
            device,
            announce,
            select=lambda kept: lazy_indices(self.source.only(kept), self.phases),
            boundary=self.labels.boundary,
        )

    def fractions(self, samples: LabelledSamples) -> np.ndarray:
        """Read the volume fractions of all phases but the first, since they add up to one."""
        with samples.announce("Reading"):
            fractions = checked_fractions(samples.x, samples.phases, self.labels.fractions)
        threshold = self.source.options.threshold
        if threshold is not None and not fractions.any(axis=0).all():
            side = "above" if fractions[0, 1] else "at or below"
            raise InputError(
                f"All of {self.source.name} is {side} {threshold:g}. Change `threshold`."
            )
        return fractions[:, 1:]

    def final_model(self, assessment: Assessment) -> PropertyModel:
        """Fit the assessed model on all samples, and have it remember how they were read."""
        model = assessment.fit_on_all(self.phases.values)
        source, options = self.source, self.source.options
        model.training_ |= {
            "source": source.name,
            **self._origin,
            **{name: getattr(options, name) for name in ("key", "tile", "threshold", "dtype")},
            "outside": None if options.outside is None else str(options.outside),  # JSON has no NaN
            "grains": options.grain_table and str(options.grain_table),
            "inverted": source.inverted,
            "flat": source.scans[0].is_flat,
            "names": source.names,
            "targets_sha256": hashlib.sha256(
                self.labels.values.astype("<f8").tobytes()
            ).hexdigest(),
        }
        return model

    def page_content(
        self,
        assessment: Assessment,
        trials: Sequence[Trial],
        title: str,
        summary: list[tuple[str, str]],
        problems: list[str],
    ) -> FitContent:
        """Compute what the page of a fit shows, beside the `summary` and `problems` it is given."""
        from mkscale.plotting.fit_page import FitContent

        samples, held_out = assessment.samples, assessment.split.test
        few, _ = samples.at_most(_PAGE_SAMPLES, np.arange(len(samples.y)))
        targets = with_progress(range(len(assessment.evaluations)), "Learning curves")
        best: dict[object, Trial] = {}  # of each kind
        for trial in trials:
            best.setdefault((trial.spec.features, trial.spec.regressor, trial.spec.cutoff), trial)
        return FitContent(
            title=title,
            summary=summary,
            warnings=problems,
            candidates=[
                (trial.spec.in_words(), f"R² {1 - trial.error:.4f} on {trial.tested:,} samples")
                for trial in best.values()
                if trial.tested
            ],
            level=USUAL_LEVEL,
            names=[self.source.names[row] for row in held_out],
            structure=lambda index: samples.x[int(held_out[index])].compute(),
            phases=list(map(str, self.phases.values)),
            spacing=self.source.spacing,
            targets=assessment.evaluations,
            curve_sizes=assessment.curve_sizes,
            curves=list(map(assessment.learning_curve, targets)),
            measured=few.y,
            correlations=list(self.correlations),
            **self._page_pca(few, assessment.spec),
        )

    def _page_pca(self, samples: LabelledSamples, spec: ModelSpec) -> dict[str, Any]:
        """Return a PCA of the model's statistics, or else of short shifts, as large as fits."""
        settings = {"correlations": self.correlations, "periodic": spec.periodic}
        cutoff = spec.cutoff
        if not spec.has_pca and min(self.source.grid) > 2 * _PAGE_CUTOFF + 1:
            cutoff = _PAGE_CUTOFF
        for count in range(_PAGE_COMPONENTS, 0, -1):
            with suppress(InputError), warnings.catch_warnings(action="ignore"):
                shown = ModelSpec.checked(n_components=count, cutoff=cutoff, **settings)
                found = samples.training_set(shown)
                assert found.pca is not None
                shape = found.pca._encoder.features.statistics.shape
                return {
                    "scores": found.inputs,
                    "explained": found.pca.explained_variance_ratio_,
                    "components": found.pca.components_.reshape(count, *shape),
                }
        none = np.empty(0)
        return {"scores": np.empty((len(samples.y), 0)), "explained": none, "components": none}


class LabelledSource(NamedTuple):
    """The samples of a source that have every label, and those labels."""

    source: Source
    values: np.ndarray  # shaped (samples, columns)
    fractions: Fractions | None  # those that the table states
    description: str
    first_pairs: str
    boundary: str


def read_labels(
    source: Source, table: Path, columns: Sequence[str], *, labelled_only: bool, least: int
) -> LabelledSource:
    """Pair the samples with their labels. If some have none, at `least` so many must be left."""
    for index, column in enumerate(columns):
        if folded(column) in map(folded, columns[:index]):
            raise InputError(f"`column` names '{column}' twice. Remove one.")
    targets = read_columns(
        table, columns, Samples.of(source), gaps=True, labelled_only=labelled_only
    )
    has_all = ~np.isnan(targets.values).any(axis=1)
    too_few = not has_all.all() and np.count_nonzero(has_all) < least
    if failed := np.count_nonzero(targets.unconverged):
        tried = failed + np.count_nonzero(has_all)
        problem = f"{failed:,} of the {tried:,} labels in {table} did not converge"
        remedy = "Run mkscale label again with a higher --max-iter."
        if too_few:
            raise InputError(f"{problem}, which leaves too few. {remedy}")
        warnings.warn(
            f"{problem}, so their samples are left out. They are seldom typical, so the model may "
            f"be biased. {remedy}",
            stacklevel=1,
        )
    if too_few:
        raise InputError(
            f"{table} has every column for only {np.count_nonzero(has_all)} samples, but {least} "
            "are needed. Label more."
        )
    if incomplete := np.count_nonzero(~has_all & ~np.isnan(targets.values).all(axis=1)):
        warnings.warn(
            f"{incomplete:,} samples in {table} lack some of the columns, and are left out. To use "
            "them, fit each column on its own.",
            stacklevel=1,
        )
    values = targets.values[has_all]
    if (header := targets.paired_by) is None:
        paired_by = "order"
    else:
        paired_by = f"the column '{header}'" if header else "the column without a header"
    ranges = (
        f"'{name}', {y.min():.4g} to {y.max():.4g}"
        for name, y in zip(columns, values.T, strict=True)
    )
    pairing = f"{'; '.join(ranges)}, paired by {paired_by}"
    if stated := targets.fractions:
        stated = Fractions(stated.table, list(compress(stated.rows, has_all)))
    labelled = source if has_all.all() else source.only(has_all)
    return LabelledSource(labelled, values, stated, pairing, targets.first_pairs, targets.boundary)


def target_keys(source: Path, table: Path, columns: Sequence[str]) -> Sequence[str]:
    """Return the keys of the arrays in the source that hold targets, and so no structures."""
    return columns if table.resolve() == source.resolve() else []


def checked_fractions(x: Array, phases: int, stated: Fractions | None) -> np.ndarray:
    """Compute the samples' volume fractions, which must be those that their labels state."""
    fractions = map_samples(partial(volume_fractions, phases=phases), x, (phases,)).compute()
    if stated:
        stated.require_same(fractions)
    return fractions


class Holdout(NamedTuple):
    """The samples that are kept for scoring, and the groups that stay together in a fold."""

    groups: np.ndarray  # a number for each sample; the highest are held out
    split: Fold
    description: str


def hold_out(source: Source, share: float, by: str) -> Holdout:
    """Hold out about that share of the samples, by sample, file or region."""
    if not 0 < share < 1:
        raise InputError(f"`holdout` must lie between 0 and 1, not {share:g}.")
    holdout = {"sample": _by_sample, "file": _by_file, "region": _by_region}[by](source, share)
    training, test = holdout.split
    if len(training) < _LEAST_TRAINING:
        raise InputError(
            f"{source.name} has {source.samples} samples, but {_LEAST_TRAINING} are needed beside "
            f"the {len(test)} held out. Add samples, cut them with `tile`, or lower `holdout`."
        )
    if len(test) < _LEAST_HELD_OUT:
        raise InputError(
            f"`holdout_by` {by} leaves only 1 sample of {source.name} to score on. Label more, or "
            "hold out by sample."
        )
    return holdout


def _by_sample(source: Source, share: float) -> Holdout:
    order = shuffled_order(source.samples)  # so a study of this dataset holds out the same
    count = max(_LEAST_HELD_OUT, round(share * source.samples))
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
    groups = np.argsort(shuffled_order(count))[files]
    split = _split(groups, share)
    held = len(np.unique(files[split.test]))
    return Holdout(groups, split, f"the {len(split.test):,} samples of {held:,} of {count:,} files")


def _by_region(source: Source, share: float) -> Holdout:
    """Hold out the last layers of tiles, along the axis that has the most."""
    layers = [np.unique(places, return_inverse=True) for places in source.corners.T]
    axis = int(np.argmax([len(starts) for starts, _ in layers]))
    starts, groups = layers[axis]
    if len(starts) < _LEAST_GROUPS:
        raise InputError(
            f"`holdout_by` region needs {_LEAST_GROUPS} layers of tiles along some axis, but "
            f"{source.name} has {len(starts)}. Cut it with a smaller `tile`, or hold out by file."
        )
    split, name = _split(groups, share), "zyx"[axis - len(layers)]
    start = starts[groups[split.test].min()]
    return Holdout(groups, split, f"the {len(split.test):,} samples from {name} = {start} on")


def _split(groups: np.ndarray, share: float) -> Fold:
    """Split at the group that comes nearest to the share, and leaves two or more to train on."""
    from_each_on = np.cumsum(np.bincount(groups)[::-1])[::-1]
    misfit = abs(from_each_on - share * len(groups))
    misfit[from_each_on < _LEAST_HELD_OUT] += len(groups)
    is_held = groups >= 2 + np.argmin(misfit[2:])
    return Fold(np.flatnonzero(~is_held), np.flatnonzero(is_held))
