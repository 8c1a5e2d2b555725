"""The cells that the tables list: those of this run, and those that other sites have timed."""

from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict, fields, replace
from functools import cached_property
from pathlib import Path

from mkscale.errors import InputError
from mkscale.files import write_json
from mkscale.study.cells import Cell
from mkscale.study.figures import Figure, planned_figures
from mkscale.study.layout import CACHE
from mkscale.study.plan import MODEL_REASONS, Plan, Request, not_in_study
from mkscale.study.provenance import Stamps, digest
from mkscale.study.recipes import cell_settings
from mkscale.study.records import CellResult, Entry, read_record, read_study, result_of

_MOST_NAMED = 10


class CellList:
    """The `entries` of the tables: the cells `awaited` from this run, and those `kept` as they are.

    With `may_redraw`, no cell is timed if a cluster has records for this config. With `lenient`,
    a record of other settings is kept, as stale.
    """

    def __init__(self, plan: Plan, *, may_redraw: bool = False, lenient: bool = False) -> None:
        self._plan, self._stamps, self.lenient = plan, Stamps(plan.layout), lenient
        self._earlier: dict[str, Entry] = {}
        with suppress(InputError):
            self._earlier = {one["cell"]: one for one in read_study(plan.layout.study)["cells"]}
        self._recorded_sites = _sites_with_records(plan)
        self.redraws = may_redraw and bool(self._recorded_sites - {"local"})
        self.awaited = [] if self.redraws else plan.cells

    @cached_property
    def entries(self) -> list[Entry]:
        plan, awaited = self._plan, set(self.awaited)
        sites = self._recorded_sites | (set() if self.redraws else {plan.site})
        entries = {}
        for site in sorted(sites):
            for request in plan.requests.values():
                cell = replace(request.cell, site=site)
                entries[cell.name] = self._entry(replace(request, cell=cell), cell.name in awaited)
        # Only a run on its own site takes a cell off the list.
        for name, entry in self._earlier.items():
            if self.redraws or entry["axes"]["site"] != plan.site:
                unasked: Entry = {**entry, "settings": None, "checks": [], "awaited": False}
                entries.setdefault(name, unasked)
        return list(entries.values())

    @cached_property
    def untouched(self) -> list[CellResult]:
        """The cells that this run does not time."""
        entries = [entry for entry in self.entries if not entry["awaited"]]
        return [result_of(entry, self._stamps, lenient=self.lenient) for entry in entries]

    @cached_property
    def kept(self) -> list[str]:
        """The names of the untouched cells whose record is in the tables."""
        return [result.entry["cell"] for result in self.untouched if result.record]

    @cached_property
    def digest(self) -> str:
        """A hash that every run shares that would build the same tables from the same records."""
        remarks = {r.entry["cell"]: r.stale if r.record else r.reason for r in self.untouched}
        cells = [[e["cell"], e["sweeps"], remarks.get(e["cell"])] for e in self.entries]
        return digest([self._plan.config.model_dump(), cells])

    @cached_property
    def file(self) -> Path:
        """A file of the config and the entries, since they can outgrow a command line."""
        content = {"config": self._plan.config.model_dump(), "cells": self.entries}
        path = CACHE / "studies" / f"{digest(content)}.json"
        if not path.exists():
            write_json(path, "study", content)
        return path

    @cached_property
    def figures(self) -> dict[str, Figure]:
        kept = set(self.kept)
        cells = [
            Cell(**entry["axes"] | {"params": entry["params"]})
            for entry in self.entries
            if entry["settings"] and (not entry["skipped"] or entry["cell"] in kept)
        ]
        return planned_figures(self._plan, cells)

    def figure(self, name: str) -> Figure:
        if name not in self.figures:
            raise not_in_study(f"Figure {name}")
        return self.figures[name]

    def is_current(self, cell: str) -> bool:
        """Return whether this site's cell has a record that the run would leave as it is."""
        entry = self._entry(self._plan.requests[cell], awaited=True)
        result = result_of(entry, self._stamps, lenient=self.lenient)
        return result.record is not None and (self.lenient or not result.stale)

    def warnings(self) -> Iterator[str]:
        """Yield what a run says of the cells that it does not time."""
        plan, kept = self._plan, set(self.kept)
        if self.redraws:
            yield self._redrawing()
        elif reasons := Counter(why for name, why in plan.skipped.items() if name not in kept):
            total = f"{reasons.total()} of {len(plan.requests)} cells are skipped:"
            yield "\n".join([total, *(f"  {count} × {why}" for why, count in reasons.items())])

    def _redrawing(self) -> str:
        lines = [
            f"  {result.entry['cell']}: {result.stale or result.reason}"
            for result in self.untouched
            if result.stale or not (result.record or result.entry["skipped"])
        ]
        if len(lines) > _MOST_NAMED:
            lines[_MOST_NAMED:] = [f"  and {len(lines) - _MOST_NAMED} more; see summary.csv"]
        sites = " and ".join(sorted(self._recorded_sites))
        said = f"Drawing from the records of {sites}. No cell is timed."
        if lines:
            said += " These are stale or missing, and a run on their site would time them:"
        return "\n".join([said, *lines])

    def _entry(self, request: Request, awaited: bool) -> Entry:
        plan, cell = self._plan, request.cell
        if cell.site == plan.site:
            skipped = plan.skipped.get(cell.name)
        else:
            # The other site's reason holds, unless it was only for the model of that time.
            earlier = self._earlier.get(cell.name, {}).get("skipped")
            still = None if earlier and earlier.startswith(MODEL_REASONS) else earlier
            skipped = plan.why_impossible(request) or still
        return {
            "cell": cell.name,
            "axes": asdict(cell),
            "params": plan.params_of(request),
            "sweeps": request.sweeps,
            "skipped": skipped,
            "settings": cell_settings(request, plan),
            "checks": plan.checks_of(cell),
            "awaited": awaited,
        }


def _sites_with_records(plan: Plan) -> set[str]:
    """Return the sites that have a record of any cell that the plan asks for."""
    sites, known = set(), set[str]()
    for path in plan.layout.root.glob("cells/*/record.json"):
        if path.parent.name in known:  # One record of a site is enough to read.
            continue
        with suppress(InputError):
            settings = read_record(path)["settings"]
            cell = Cell(**{axis.name: settings[axis.name] for axis in fields(Cell)})
            is_asked_for = replace(cell, site=plan.site).name in plan.requests
            if is_asked_for and cell.name == path.parent.name:
                sites.add(cell.site)
                known |= {replace(one.cell, site=cell.site).name for one in plan.requests.values()}
    return sites
