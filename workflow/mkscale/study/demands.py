"""What each heavy job should ask a queue for, estimated from its size.

The costs are rounded up from runs on one core of a Zen 3 server. They err on the high side: a
large request waits a little longer, but a small one loses the job.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from mkscale.config.site import Site
from mkscale.config.study import Model
from mkscale.config.units import size_in_bytes
from mkscale.model_rules import MOST_ANCHORS
from mkscale.study.axes import Cell
from mkscale.study.cells import Request
from mkscale.study.datasets import DatasetInfo
from mkscale.study.learning import Usage

_MEMORY_MARGIN = 1.3
_TIME_MARGIN = 4
START_MINUTES = 10  # imports from a busy shared file system
_PROCESS_BYTES = 300e6
_CUDA_BYTES = 1.5e9  # a guess at its libraries and the pinned buffers
_PANEL_BYTES = 2**30  # as in measure/reference.py
_RESPONSE_FEATURES = 61  # for each 3-D sample and described phase


@dataclass(frozen=True)
class Demand:
    """Memory, cores and GPUs are for each node."""

    memory_mb: int
    minutes: int
    cores: int = 1
    nodes: int = 1
    gpus: int = 0


TABLES = Demand(2048, 30)  # and figures, which are made where Snakemake runs
ENGINE_CHECK = Demand(4096, START_MINUTES)  # A user's imports may be large.


@dataclass(frozen=True)
class _Costs:
    """For each voxel of a sample, unless the name says otherwise."""

    seconds: float
    seconds_per_chunk: float
    bytes_in_work: float
    bytes_per_feature: float
    tasks_per_chunk: int  # how many threads may work on one chunk at once


_ENGINES = {
    "spectral": _Costs(20e-9, 0.05, 3, 4, 1),
    "pymks": _Costs(600e-9, 5, 100, 24, 2),
}


def node_check(gpus: int) -> Demand:
    return Demand(4096 if gpus else 1024, START_MINUTES, gpus=gpus)


def synthesis(info: DatasetInfo) -> Demand:
    voxels = math.prod(info.grid)
    return _with_margins(100 * voxels, 150e-9 * voxels * info.samples)


def ingestion(info: DatasetInfo) -> Demand:
    voxels = math.prod(info.grid)
    # Some formats are decoded whole, as float64 at worst, up to the readers' limit.
    held = min(8 * info.samples * voxels, 2**32) + 40 * max(voxels, 2**22)
    return _with_margins(held, 100e-9 * voxels * info.samples)


def labelling(info: DatasetInfo) -> Demand:
    voxels, samples = math.prod(info.grid), info.label_starts.step
    # A contrast far above 50 takes ten times the iterations.
    return _with_margins((400 + 2 * samples) * voxels, 15e-6 * voxels * samples * info.load_cases)


def rechunking(info: DatasetInfo, samples: int, chunks: int) -> Demand:
    voxels = math.prod(info.grid)
    return _with_margins(3 * voxels * math.ceil(samples / chunks), 50e-9 * voxels * samples)


def reference(info: DatasetInfo, model: Model, samples: int) -> Demand:
    if not model.has_pca:  # It only counts each sample's phases.
        voxels = math.prod(info.grid)
        return _with_margins(20 * max(voxels, 2**24), 50e-9 * voxels * (samples + info.held_out))
    width, voxels = _statistics_size(info, model), math.prod(info.grid)
    rows = min(samples, max(1, _PANEL_BYTES // (8 * width)))
    transformed = _transformed_voxels(info, model)
    held = rows * (16 * width + 2 * voxels) + 24 * samples**2 + 80 * transformed
    recomputing = 50e-9 * transformed * samples * (samples / rows + 1) / 2
    algebra = samples**2 * (width + 4 * samples) / 10e9
    return _with_margins(held, recomputing + algebra)


def cell(request: Request, info: DatasetInfo, learnt: Usage | None = None) -> Demand:
    """A limit of the cell's own gives a result, so the scheduler must not strike first."""
    engine, aim = request.pipeline.engine, request.repeat_until
    demand = _unlimited_cell(request, info)
    if learnt:
        sized = _with_margins(learnt.node_bytes - _PROCESS_BYTES, learnt.seconds)
        demand = replace(demand, memory_mb=sized.memory_mb, minutes=sized.minutes)
    minutes = demand.minutes + (math.ceil(aim.or_after / 60) if aim else 0)
    demand = replace(
        demand, memory_mb=engine.memory or demand.memory_mb, minutes=engine.walltime or minutes
    )
    if limit := request.cell.memory_limit:
        held = size_in_bytes(limit) * request.cell.workers_by_node[0]
        demand = replace(demand, memory_mb=_with_margins(held, 0).memory_mb)
    if request.timeout:
        demand = replace(demand, minutes=math.ceil(request.timeout / 60) + START_MINUTES)
    return demand


def _unlimited_cell(request: Request, info: DatasetInfo) -> Demand:
    cell, engine, repeats = request.cell, request.pipeline.engine, request.repeats
    # Until a user's factory has run, it is taken to be as hungry as the hungrier of ours.
    model = Model() if engine.is_own else request.pipeline.model
    costs = _ENGINES["pymks" if engine.is_own else engine.factory]
    busy = min(cell.chunks * costs.tasks_per_chunk, cell.cores_per_node)
    if model.has_pca:
        held, sample_seconds = _statistics(cell, info, model, costs, busy)
    else:
        held, sample_seconds = _responses(cell, info, busy)
    held += cell.workers_by_node[0] * (_PROCESS_BYTES + _CUDA_BYTES * bool(cell.gpus))
    # Poor scaling is what a study is there to find, so little of it is assumed.
    speedup = math.sqrt(min(cell.chunks, cell.workers * cell.threads))
    seconds = sample_seconds * (cell.samples + info.held_out) / speedup
    seconds += costs.seconds_per_chunk * cell.chunks
    if info.settings.target and not model.is_polynomial:
        more_held, more_seconds = _gaussian_process(cell, info, model, busy)
        held, seconds = held + more_held, seconds + more_seconds
    return _with_margins(held, (repeats + 3) * seconds, cell.cores_per_node, cell.nodes, cell.gpus)


def _statistics(
    cell: Cell, info: DatasetInfo, model: Model, costs: _Costs, busy: int
) -> tuple[float, float]:
    """The bytes on a node with that many `busy` threads, and the seconds for each sample."""
    width = _statistics_size(info, model)
    transformed = _transformed_voxels(info, model)
    in_work = transformed
    if costs is _ENGINES["spectral"]:  # It transforms a few samples at a time.
        in_work = math.prod(info.grid)
        if model.periodic and model.cutoff is None:  # half spectra, complex for two phases
            width = in_work * sum(1 if a == b else 2 for a, b in model.correlations) // 2
    # Dask does not spread blocks evenly, and one node may hold all of a few chunks.
    share = min(1, max(1.5 / cell.nodes, busy / cell.chunks))
    held = (
        share * (cell.samples * costs.bytes_per_feature + cell.chunks * 8) * width
        + busy * math.ceil(cell.samples / cell.chunks) * in_work * costs.bytes_in_work
        + (busy + 1) * (40 * transformed + 24 * width * (model.n_components + 10))
    )
    return held, costs.seconds * transformed


def _responses(cell: Cell, info: DatasetInfo, busy: int) -> tuple[float, float]:
    """Likewise. A thread holds its chunk and a solver's vectors, and little of a sample is kept."""
    voxels, phases = math.prod(info.grid), _described_phases(info)
    chunk = math.ceil(cell.samples / cell.chunks) * _ENGINES["spectral"].bytes_in_work
    copies = 10 * 8 * cell.samples * _RESPONSE_FEATURES * phases  # for the regressor and its folds
    return busy * (chunk + 250) * voxels + copies, phases * (60e-9 * voxels + 2e-3)


def _gaussian_process(
    cell: Cell, info: DatasetInfo, model: Model, busy: int
) -> tuple[float, float]:
    """The bytes, and the seconds of the client's six fits, which no worker shares."""
    anchors = min(cell.samples, MOST_ANCHORS)
    inputs = model.n_components if model.has_pca else _RESPONSE_FEATURES * _described_phases(info)
    kernel = 8 * anchors * min(max(cell.samples, info.held_out), MOST_ANCHORS)
    seconds = (10e-3 * anchors + 0.5e-3 * cell.samples) * max(1, inputs / _RESPONSE_FEATURES)
    return (12 + 5 * busy) * kernel, seconds


def _described_phases(info: DatasetInfo) -> int:
    """Of two phases, one is described. Where planning cannot count them, four are assumed."""
    phases = info.phases or 4
    return phases if phases > 2 else 1


def fitted(demand: Demand, site: Site, overrides: Mapping[str, Any], attempt: int) -> Demand:
    """An estimate or its override, doubled for each retry, and within the site's limits."""
    memory = overrides.get("memory", demand.memory_mb) * 2 ** (attempt - 1)
    minutes = overrides.get("walltime", demand.minutes) * 2 ** (attempt - 1)
    # An override may name a queue with higher limits.
    most_memory = max(site.max_memory or memory, overrides.get("memory", 0))
    most_minutes = max(site.max_walltime or minutes, overrides.get("walltime", 0))
    return replace(demand, memory_mb=min(memory, most_memory), minutes=min(minutes, most_minutes))


def _with_margins(
    held_bytes: float, seconds: float, cores: int = 1, nodes: int = 1, gpus: int = 0
) -> Demand:
    megabytes = _MEMORY_MARGIN * (2 * _PROCESS_BYTES + held_bytes) / 2**20
    minutes = START_MINUTES + 5 * round(_TIME_MARGIN * seconds / 300)
    return Demand(256 * math.ceil(megabytes / 256), minutes, cores, nodes, gpus)


def _statistics_size(info: DatasetInfo, model: Model) -> int:
    window = info.grid if model.cutoff is None else [2 * model.cutoff + 1] * len(info.grid)
    return math.prod(window) * len(model.correlations)


def _transformed_voxels(info: DatasetInfo, model: Model) -> int:
    padding = 1 if model.periodic else 2 ** len(info.grid)
    return math.prod(info.grid) * padding * len(model.correlations)
