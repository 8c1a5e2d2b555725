"""Which samples `mkscale fit` holds out, and which stay together in cross-validation."""

from typing import NamedTuple

import numpy as np

from mkscale.data.sources import Source
from mkscale.data.store import shuffled_order
from mkscale.errors import InputError
from mkscale.model.folds import Fold

LEAST_TRAINING, LEAST_HELD_OUT = 4, 2
_LEAST_GROUPS = 3  # One is held out, and cross-validation needs two.


class Holdout(NamedTuple):
    ranks: np.ndarray  # as in model/folds.py; the highest are held out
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
