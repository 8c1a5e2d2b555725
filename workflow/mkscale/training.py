"""Fitting a model to files: their labels, their groups, and the record of how they were read.

`Training` turns files into the `LabelledSamples` from which a `PropertyModel` chooses.
"""

from __future__ import annotations

import hashlib
import re
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import nullcontext
from itertools import compress
from pathlib import Path
from typing import NamedTuple

import numpy as np

from mkscale.compute.arrays import as_samples
from mkscale.errors import InputError
from mkscale.io.source import Source, lazy_indices
from mkscale.io.tables import folded, number_in
from mkscale.io.targets import Fractions, Samples, complete_inputs, read_columns
from mkscale.model.assessment import splits_of
from mkscale.model.estimator import PropertyModel
from mkscale.model.groups import LEAST_GROUPS, Survey, with_copies
from mkscale.model.regression import FEW_SAMPLES, Crossing
from mkscale.model.samples import LabelledSamples, Labels
from mkscale.model.search import SearchSpace
from mkscale.model.transformers import checked_memory_limit
from mkscale.model.validation import LEAST_SAMPLES, Fold
from mkscale.progress import Announce
from mkscale.shuffling import shuffled

_ROUNDING = 0.005  # by which a spreadsheet may have changed a volume fraction


class Training:
    """The labelled samples of a source. Making one checks the options, and reads few voxels."""

    def __init__(
        self,
        source: Source,
        table: Path,
        columns: Sequence[str],
        space: SearchSpace,
        *,
        inputs: Sequence[str] = (),
        labelled_only: bool = False,
        holdout: float | None = None,
        holdout_by: str | None = None,
    ) -> None:
        source.require_several()
        self.labels = read_labels(
            source, table, columns, inputs, labelled_only=labelled_only, least=LEAST_SAMPLES
        )
        self.source, self.space, self._holdout = self.labels.source, space, holdout
        self._table, self._columns = table, list(columns)
        self._by = holdout_by or self.source.natural_grouping
        self._groups = _groups(self.source, self._by)
        for name, y in zip(columns, self.labels.values.T, strict=True):
            if not np.ptp(y):
                raise InputError(f"{table} has only the value {y[0]:g} in '{name}'.")
        count = self.source.samples
        self._known = Labels.checked(self.labels.values, count, self.labels.inputs)
        # The search would refuse these too, but only after reading every voxel.
        trained = min(len(split.training) for split in splits_of(self._groups, count, holdout))
        space.candidates(source.grids, trained, len(inputs), is_few=count < FEW_SAMPLES)
        # Unlabelled tiles may hold one more phase, which the model should be able to map.
        self.phases = source.phase_map
        if len(self.phases.values) < 2:
            raise InputError(f"{source.name} holds only one value, so there is nothing to learn.")
        space.correlations(len(self.phases.values))

    def samples(
        self,
        memory_limit: str | None = None,
        device: str | None = None,
        announce: Announce = nullcontext,
    ) -> tuple[LabelledSamples, list[Fold]]:
        """Read the samples once, to check them and find their copies, and then split them."""
        checked_memory_limit(memory_limit)  # Response features would not notice a wrong one.
        source, x = self.source, as_samples(lazy_indices(self.source, self.phases))
        with announce("Reading"):
            survey = Survey.of(x, len(self.phases.values))
        if stated := self.labels.fractions:
            stated.require_same(survey.fractions)
        if complaint := self.phases.complaint_if_empty(survey.fractions, source.name):
            raise InputError(complaint)
        crossings = list(_crossings(stated, self._columns, survey.fractions)) if stated else []
        samples = LabelledSamples(
            x,
            self._known._replace(names=self._columns, crossings=crossings),
            with_copies(self._groups, survey.originals),
            survey,
            source.spacing,
            {"memory_limit": memory_limit, "device": device},
            announce,
            select=lambda kept: lazy_indices(source.only(kept), self.phases),
            boundary=self.labels.boundary,
        )
        return samples, splits_of(samples.groups, survey.distinct, self._holdout)

    def describe(self, samples: LabelledSamples, splits: Sequence[Fold]) -> str:
        """Say which samples are held out."""
        source, test = self.source, splits[0].test
        axis = "zyx"[source.layer_axis - source.corners.shape[1]]
        if len(splits) > 1:
            parts = {"sample": "", "file": " of whole files", "region": f" of layers along {axis}"}
            text = f"holding out each of {len(splits)} folds{parts[self._by]} in turn"
        elif self._by == "file":
            held, count = (len(np.unique(one)) for one in (source.origins[test], source.origins))
            text = f"holding out the {len(test):,} samples of {held:,} of {count:,} files"
        elif self._by == "region":
            start = source.corners[test, source.layer_axis].min()
            text = f"holding out the {len(test):,} samples from {axis} = {start} on"
        else:
            text = f"holding out {len(test):,} samples at random"
        if self._by == "sample" and len(np.unique(source.origins)) < source.samples:
            text += "; neighbouring tiles flatter one another, so try `holdout_by` region"
        copies = source.samples - samples.survey.distinct
        if copies and (samples.groups == samples.groups[samples.survey.originals]).all():
            text += f"; {copies:,} copies stay with their originals"
        return text

    def fit(self, samples: LabelledSamples, splits: Sequence[Fold]) -> PropertyModel:
        """Choose, score and fit a model, and have it remember how its samples were read."""
        source, options = self.source, self.source.options

        def name_of(row: int) -> str:
            place = f" ({self._table}, {self.labels.places[row]})" if self.labels.places else ""
            return source.names[row] + place

        model = PropertyModel(**samples.solving)
        model._choose(samples, self.space, splits, self.phases.values, name_of)
        model.training_ |= {
            "source": source.name,
            "targets": str(self._table),
            "column": self._columns[0],
            "holdout_by": self._by,
            **{name: getattr(options, name) for name in ("key", "tile", "dtype")},
            "threshold": self.phases.threshold,
            "outside": None if options.outside is None else str(options.outside),  # JSON has no NaN
            "grains": options.grain_table and str(options.grain_table),
            "inverted": source.inverted,
            "flat": source.scans[0].is_flat,
            "sizes": len(source.grids),
            "names": source.names,
            "targets_sha256": hashlib.sha256(samples.y.astype("<f8").tobytes()).hexdigest(),
        }
        return model


def _groups(source: Source, by: str) -> np.ndarray:
    """Number the samples that stay together, or refuse too few groups."""
    groups = source.groups(by)
    if groups is None:
        return shuffled(np.arange(source.samples))
    if (count := groups.max() + 1) >= LEAST_GROUPS:
        return groups
    if by == "file":
        raise InputError(
            f"`holdout_by` file needs {LEAST_GROUPS} files or structures, but the samples of "
            f"{source.name} come from {count}. Hold out by region."
        )
    raise InputError(
        f"`holdout_by` region needs {LEAST_GROUPS} layers of tiles along some axis, but "
        f"{source.name} has {count}. Cut it with a smaller `tile`, or hold out by file."
    )


def _crossings(
    stated: Fractions, columns: Sequence[str], fractions: np.ndarray
) -> Iterator[Crossing]:
    """Yield the tortuosities among labels. Times its diffusivity, each is its phases' fraction."""
    for target, column in enumerate(map(folded, columns)):
        pair = column, column.replace("tau", "diffusivity")
        if re.fullmatch(r"tau[123]", column) and pair[1] in stated.table.header:
            cells = [
                [row[stated.table.position(name)] for name in pair] for row in stated.rows if row
            ]
            porosity = np.vectorize(number_in)(cells).prod(axis=1, keepdims=True)
            # Each phase alone may conduct, or those whose sum fits best.
            together = np.linalg.lstsq(fractions, porosity)[0].T > 0.5
            choices = np.unique(np.vstack([np.eye(fractions.shape[1]), together]), axis=0)
            misfits = abs(fractions @ choices.T - porosity).max(axis=0)
            if np.count_nonzero(misfits == misfits.min()) == 1 and misfits.min() < _ROUNDING:
                phases = np.flatnonzero(choices[misfits.argmin()]).tolist()
                yield Crossing(target, phases, int(column[-1]) - 1)


class LabelledSource(NamedTuple):
    """The samples of a source that have every label, and those labels."""

    source: Source
    values: np.ndarray  # shaped (samples, columns)
    inputs: dict[str, np.ndarray]
    places: list[str]  # of each sample's row, such as "line 3", if they come from a table
    fractions: Fractions | None  # those that the table states
    description: str
    first_pairs: str
    boundary: str


def read_labels(
    source: Source,
    table: Path,
    columns: Sequence[str],
    inputs: Sequence[str] = (),
    *,
    labelled_only: bool,
    least: int,
) -> LabelledSource:
    """Pair the samples with their labels and inputs. At `least` so many must have all."""
    for index, column in enumerate(names := [*columns, *inputs]):
        if folded(column) in map(folded, names[:index]):
            options = "`column` names" if index < len(columns) else "`column` and `input` name"
            raise InputError(f"{options} '{column}' twice. Remove one.")
    targets = read_columns(
        table, columns, Samples.of(source), inputs, gaps=True, labelled_only=labelled_only
    )
    values, further = np.split(targets.values, [len(columns)], axis=1)
    has_all = ~np.isnan(values).any(axis=1)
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
    if incomplete := np.count_nonzero(~has_all & ~np.isnan(values).all(axis=1)):
        warnings.warn(
            f"{incomplete:,} samples in {table} lack some of the columns, and are left out. To use "
            "them, fit each column on its own.",
            stacklevel=1,
        )
    if (header := targets.paired_by) is None:
        paired_by = "order"
    else:
        paired_by = f"the column '{header}'" if header else "the column without a header"
    if stated := targets.fractions:
        stated = Fractions(stated.table, list(compress(stated.rows, has_all)))
    labelled = source if has_all.all() else source.only(has_all)
    return LabelledSource(
        labelled,
        values[has_all],
        complete_inputs(table, inputs, further[has_all], labelled.names),
        list(compress(targets.places, has_all)),
        stated,
        f"{ranges_in_words(columns, values[has_all].T)}, paired by {paired_by}",
        targets.first_pairs,
        targets.boundary,
    )


def ranges_in_words(names: Iterable[str], columns: Iterable[np.ndarray]) -> str:
    pairs = zip(names, columns, strict=True)
    return "; ".join(f"'{name}', {y.min():.4g} to {y.max():.4g}" for name, y in pairs)


def target_keys(source: Path, table: Path, columns: Sequence[str]) -> Sequence[str]:
    """Return the keys of the arrays in the source that hold targets, and so no structures."""
    return columns if table.resolve() == source.resolve() else []
