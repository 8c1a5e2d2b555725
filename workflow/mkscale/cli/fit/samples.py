"""The labelled samples that `mkscale fit` works on."""

from argparse import Namespace
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from mkscale.cli.computing import pass_over_samples
from mkscale.cli.labelled import checked_fractions
from mkscale.data.phases import PhaseMap
from mkscale.data.sources import Source
from mkscale.data.structures import lazy_indices
from mkscale.data.targets import Fractions
from mkscale.errors import InputError
from mkscale.model.property_model import PropertyModel
from mkscale.model.workbench import Workbench


@dataclass(frozen=True)
class LabelledSamples:
    source: Source
    phases: PhaseMap
    y: np.ndarray  # with a column for each target
    ranks: np.ndarray  # as in model/folds.py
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
