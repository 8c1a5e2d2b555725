"""The cells that the tables list: those of this run, and those that other sites have timed."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict, replace
from functools import cached_property
from itertools import chain
from pathlib import Path

from mkscale.errors import InputError
from mkscale.files import read_json, write_json
from mkscale.study.axes import Cell, slug
from mkscale.study.figures import TASK_GRAPHS, Figure, figures_across, figures_for
from mkscale.study.layout import CACHE
from mkscale.study.plan import NO_PCA, ONLY_CLASSIC, Plan, Request, not_in_study, why_impossible
from mkscale.study.provenance import Stamps, digest
from mkscale.study.recipes import cell_settings
from mkscale.study.records import CellResult, Entry, read_study, result_of

_MOST_NAMED = 10


class Roster:
    def __init__(self, plan: Plan, *, may_redraw: bool = False, lenient: bool = False) -> None:
        """With `may_redraw`, no cell is timed if a cluster has records for this config."""
        self._plan, self._stamps, self.lenient = plan, Stamps(plan.layout), lenient
        self._earlier: dict[str, Entry] = {}
        with suppress(InputError):
            cells = read_study(plan.layout.study)["cells"]
            self._earlier = {entry["cell"]: entry for entry in cells}
        self._recorded_sites = self._sites_with_records()
        self.redraws = may_redraw and bool(self._recorded_sites - {"local"})
        self.awaited = [] if self.redraws else plan.cells

    @cached_property
    def entries(self) -> list[Entry]:
        plan, awaited = self._plan, set(self.awaited)
        sites = self._recorded_sites | (set() if self.redraws else {plan.site})
        entries = {}
        for site in sorted(sites):
            for request in plan.requests.values():
                entry = self._entry(replace(request, cell=replace(request.cell, site=site)))
                entries[entry["cell"]] = {**entry, "awaited": entry["cell"] in awaited}
        # Only a run on its own site takes a cell off the list.
        for name, entry in self._earlier.items():
            if self.redraws or entry["axes"]["site"] != plan.site:
                entries.setdefault(
                    name, {**entry, "settings": None, "checks": [], "awaited": False}
                )
        return list(entries.values())

    @cached_property
    def untouched(self) -> list[CellResult]:
        """The cells that this run does not time."""
        entries = [entry for entry in self.entries if not entry["awaited"]]
        return [result_of(entry, self._stamps, lenient=self.lenient) for entry in entries]

    @cached_property
    def kept(self) -> list[str]:
        """Those of them whose record is in the tables."""
        return [outcome.entry["cell"] for outcome in self.untouched if outcome.record]

    @cached_property
    def digest(self) -> str:
        """It is the same for every run that would build the same tables from the same records."""
        remarks = {o.entry["cell"]: o.stale if o.record else o.reason for o in self.untouched}
        cells = [[e["cell"], e["sweeps"], remarks.get(e["cell"])] for e in self.entries]
        return digest([self._plan.config.model_dump(), cells])

    @cached_property
    def file(self) -> Path:
        """The list can outgrow a command line."""
        content = {"config": self._plan.config.model_dump(), "cells": self.entries}
        path = CACHE / "studies" / f"{digest(content)}.json"
        if not path.exists():
            write_json(path, "study", content)
        return path

    @cached_property
    def figures(self) -> dict[str, Figure]:
        plan, kept = self._plan, set(self.kept)
        entries = [
            entry
            for entry in self.entries
            if entry["settings"] and (not entry["skipped"] or entry["cell"] in kept)
        ]
        cells = [Cell(**entry["axes"] | {"params": entry["params"]}) for entry in entries]
        own = [
            figures_for(info, [cell for cell in cells if cell.dataset == name])
            for name, info in plan.datasets.items()
        ]
        has_data = {"lost-time": plan.config.trace, "scores": plan.has_pca}
        return {
            figure.name: figure
            for figure in chain(*own, figures_across(plan.datasets, cells))
            if has_data.get(figure.kind, True)
        }

    @property
    def figure_names(self) -> list[str]:
        """With the task graphs, which are those of PCA and have a rule of their own."""
        return [*self.figures, TASK_GRAPHS] if self._plan.has_pca else [*self.figures]

    def is_current(self, cell: str) -> bool:
        """Whether this site's cell has a record that the run would leave as it is."""
        entry = {**self._entry(self._plan.requests[cell]), "awaited": True}
        outcome = result_of(entry, self._stamps, lenient=self.lenient)
        return outcome.record is not None and (self.lenient or not outcome.stale)

    def figure(self, name: str) -> Figure:
        if name not in self.figures:
            raise not_in_study(f"Figure {name}")
        return self.figures[name]

    def warnings(self) -> Iterator[str]:
        if not self.redraws:
            yield from self._plan.skipping(self.kept)
            return
        lines = [
            f"  {outcome.entry['cell']}: {outcome.stale or outcome.reason}"
            for outcome in self.untouched
            if outcome.stale or not (outcome.record or outcome.entry["skipped"])
        ]
        if len(lines) > _MOST_NAMED:
            lines[_MOST_NAMED:] = [f"  and {len(lines) - _MOST_NAMED} more; see summary.csv"]
        sites = " and ".join(sorted(self._recorded_sites))
        said = f"Drawing from the records of {sites}. No cell is timed."
        if lines:
            said += " These are stale or missing, and a run on their site would time them:"
        yield "\n".join([said, *lines])

    def _entry(self, request: Request) -> Entry:
        plan, cell = self._plan, request.cell
        info = plan.datasets[cell.dataset]
        if cell.site == plan.site:
            skipped = plan.skipped.get(cell.name)
        else:
            skipped = why_impossible(request, info) or self._obstacle_of(cell)
        return {
            "cell": cell.name,
            "axes": asdict(cell),
            "params": plan.params_of(request),
            "sweeps": request.sweeps,
            "skipped": skipped,
            "settings": cell_settings(request, plan),
            "checks": plan.checks_of(cell),
        }

    def _obstacle_of(self, cell: Cell) -> str | None:
        """Why another site skipped the cell, unless that was only for the model of that time."""
        reason: str | None = self._earlier.get(cell.name, {}).get("skipped")
        return None if reason in (NO_PCA, ONLY_CLASSIC) else reason

    def _sites_with_records(self) -> set[str]:
        plan = self._plan
        endings = {name.removeprefix(slug(plan.site, "site")) for name in plan.requests}
        sites = {}
        for record in plan.layout.root.glob("cells/*/record.json"):
            name = record.parent.name
            for end in (at for at, letter in enumerate(name) if letter == "_"):
                if name[end:] in endings and name[:end] not in sites:
                    with suppress(InputError):
                        site = read_json(record, "record")["settings"]["site"]
                        if slug(site, "site") == name[:end]:
                            sites[name[:end]] = site
        return set(sites.values())
