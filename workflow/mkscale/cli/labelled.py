"""The samples that have labels, for `mkscale fit` and `score`."""

import warnings
from argparse import Namespace
from collections.abc import Sequence
from functools import partial
from itertools import compress
from typing import Any, NamedTuple

import numpy as np

from mkscale.compute.arrays import map_samples
from mkscale.errors import InputError
from mkscale.io.phases import volume_fractions
from mkscale.io.source import Source
from mkscale.io.tables import folded
from mkscale.io.targets import Fractions, Samples, read_columns


class Labelled(NamedTuple):
    source: Source
    values: np.ndarray  # shaped (samples, columns)
    lines: list[tuple[str, str]]  # to print
    stated: Fractions | None


def keys_of_targets(given: Namespace, columns: Sequence[str]) -> Sequence[str]:
    """The arrays in the source that hold targets, and so not the structures."""
    return columns if given.targets.resolve() == given.source.resolve() else []


def labelled(given: Namespace, source: Source, columns: Sequence[str], least: int) -> Labelled:
    """If some samples have no label, at `least` so many must be left."""
    for index, column in enumerate(columns):
        if folded(column) in map(folded, columns[:index]):
            raise InputError(f"`column` names '{column}' twice. Remove one.")
    table, only = given.targets, given.labelled_only
    targets = read_columns(table, columns, Samples.of(source), gaps=True, labelled_only=only)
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
    named = (
        f"the column '{targets.paired_by}'" if targets.paired_by else "the column without a header"
    )
    ranges = (
        f"'{name}', {y.min():.4g} to {y.max():.4g}"
        for name, y in zip(columns, values.T, strict=True)
    )
    pairing = f"{'; '.join(ranges)}, paired by {'order' if targets.paired_by is None else named}"
    lines = [("Targets", pairing), ("Pairs", targets.first_pairs)]
    if stated := targets.fractions:
        stated = Fractions(stated.table, list(compress(stated.rows, has_all)))
    return Labelled(source if has_all.all() else source.only(has_all), values, lines, stated)


def checked_fractions(x: Any, phases: int, stated: Fractions | None) -> np.ndarray:
    """Compute the samples' volume fractions, which must be those that their labels state."""
    fractions = map_samples(partial(volume_fractions, phases=phases), x, (phases,)).compute()
    if stated:
        stated.require_same(fractions)
    return fractions
