"""`mkscale label`."""

import math
import signal
import sys
import warnings
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from mkscale.cli.computing import cluster_at, describe_place, local_cores, scheduler_named
from mkscale.cli.label_outputs import Outputs, report_sizes, report_table
from mkscale.cli.materials import check_material_options, describe_material, material_of
from mkscale.cli.outputs import say
from mkscale.compute.devices import Cuda
from mkscale.data.opening import open_source
from mkscale.data.options import Grid, Reading
from mkscale.data.outside import within_specimen
from mkscale.data.phases import PhaseMap
from mkscale.data.sources import Source
from mkscale.errors import InputError
from mkscale.labelling.campaign import Campaign
from mkscale.labelling.inventory import Inventory
from mkscale.labelling.problem import Problem, problem_type
from mkscale.labelling.selection import some_of, within_region
from mkscale.labelling.table import LabelTable
from mkscale.physics.checks import grid_axes
from mkscale.quantities import load_cases


def label(given: Namespace) -> int:
    check_material_options(given)
    gpu = Cuda() if given.device == "gpu" else None
    if gpu and not scheduler_named(given.scheduler):
        with gpu.working():  # Any fault of the GPU shows before the samples are read.
            pass
    tiles = _tiles(given)
    outputs = Outputs(given, tiles)
    reading = Reading.of(vars(given) | {"tile": None})
    wholes = _sources(given.source, reading, tiles, outputs.paths)
    outputs.check([reading.grain_table, *wholes[0].paths])
    sources = [_chosen(whole, given) for whole in wholes]
    phases = _phases(
        wholes, reading
    )  # The chosen samples may lack one, which would shift the rest.
    problem = _problem(given, sources[0], phases)
    for source in sources:
        voxels = f"; voxels of {source.spacing}" if source.spacing else ""
        say("Samples", source.description + voxels)
    for index, line in enumerate(describe_material(problem.material, phases)):
        say(f"Phase {index}", line)

    with outputs.locked():
        campaigns = []
        for source in sources:
            inventory = _inventory(source, phases)
            table = LabelTable(outputs.table(source.grid), problem, inventory, force=given.force)
            campaigns.append(Campaign(table, outputs.fields(source.grid), gpu, force=given.force))
        with cluster_at(given.scheduler) as client, threadpool_limits(1), _terminating_gently():
            for campaign in campaigns:
                campaign.require_memory(client)
            for campaign in campaigns:
                _run(campaign, client, given.device)
                report_table(campaign.table, outputs.fields(campaign.table.inventory.source.grid))
    if outputs.plot:
        report_sizes([campaign.table for campaign in campaigns], given.output, outputs.plot)
    elif sources[0].samples < wholes[0].samples:
        say("Next", "Only some samples have a label, so give fit or score `labelled_only`.")
    return 0


def _tiles(given: Namespace) -> list[Grid]:
    tiles = sorted(dict.fromkeys(map(tuple, given.tile or [])), key=math.prod)
    if len(set(map(len, tiles))) > 1:
        raise InputError("`tile` gives both 2-D and 3-D sizes, which cannot be compared.")
    if given.region and not tiles:
        raise InputError("`region` chooses among the tiles of a scan. Give `tile` too.")
    return tiles


def _sources(path: Path, reading: Reading, tiles: list[Grid], ignored: list[Path]) -> list[Source]:
    readings = [replace(reading, tile=tile) for tile in tiles] or [reading]
    return [within_specimen(open_source(path, r, ignored=ignored), r.outside) for r in readings]


def _chosen(source: Source, given: Namespace) -> Source:
    if given.region:
        source = within_region(source, given.region)
    return some_of(source, given.samples) if given.samples else source


def _phases(sources: list[Source], reading: Reading) -> PhaseMap:
    """Tiles of one size may hold a value that those of another leave out."""
    if reading.threshold is not None or reading.phases is not None:
        return PhaseMap.of(sources[0], reading)
    return PhaseMap(sorted({v for source in sources for v in PhaseMap.of(source, reading).values}))


def _problem(given: Namespace, source: Source, phases: PhaseMap) -> Problem:
    dims = len(source.grid)
    cases = load_cases(given.property, grid_axes(dims, given.axis))
    settings = {"spacing": source.spacing, "tol": given.tol, "max_iter": given.max_iter}
    settings = {name: value for name, value in settings.items() if value is not None}
    return problem_type(given.property)(dims, cases, material_of(given, phases), **settings)


def _inventory(source: Source, phases: PhaseMap) -> Inventory:
    inventory = Inventory.of(source, phases)
    if phases.threshold is not None and not inventory.fractions.any(axis=0).all():
        side = "above" if inventory.fractions[0, 1] else "at or below"
        part = f"what is chosen of {source.name}" if source.left_out else source.name
        warnings.warn(
            f"All of {part} is {side} {phases.threshold:g}. Check `threshold`.", stacklevel=1
        )
    return inventory


def _run(campaign: Campaign, client: Any, device: str) -> None:
    table, left = campaign.table, np.count_nonzero(campaign.wanted)
    if done := len(table.names) - left:
        say("Resumed", f"{done:,} of {len(table.names):,} samples are done already")
    if left:
        print(f"Solving on {describe_place(client, device)}...", file=sys.stderr, flush=True)
    try:
        campaign.run(client, local_cores())
    except KeyboardInterrupt:
        if not table.tried.any():
            raise
        sys.exit(
            f"Interrupted. {table.path} has {np.count_nonzero(table.tried):,} of "
            f"{len(table.names):,} samples. The same command resumes it."
        )
    if table.was_edited:
        raise InputError(
            f"{table.path} has changed during the run, and was left as it is. Move it, and run "
            "again to write the labels. Nothing that was solved is solved again."
        )


@contextmanager
def _terminating_gently() -> Iterator[None]:
    """A queue's SIGTERM saves the work, as Ctrl-C does."""
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before)
