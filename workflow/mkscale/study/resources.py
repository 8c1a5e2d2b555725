"""What each heavy job should ask a queue for, estimated from its size.

The costs are rounded up from runs on one core of a Zen 3 server. They err on the high side: a
large request waits a little longer, but a small one loses the job.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from mkscale.errors import InputError
from mkscale.files import read_json
from mkscale.model.spec import MOST_ANCHORS
from mkscale.study.axes import Cell
from mkscale.study.config import Model
from mkscale.study.datasets import DatasetInfo
from mkscale.study.layout import Layout
from mkscale.study.plan import Request
from mkscale.study.site import Site
from mkscale.study.units import size_in_bytes

# What a cell of a user's factory should ask a queue for, going by the study's smaller cells.


_IDLE_BYTES = 100e6  # No process holds less, so that much does not grow with the samples.
_STEEPEST_TIME, _STEEPEST_MEMORY = 3, 2  # powers of the samples, as in a dense kernel method
_UNTIMED_RUNS = 3  # the warm-up, the trace, and the fit before stage predict


@dataclass(frozen=True)
class Usage:
    """What a whole cell took, its untimed parts too."""

    node_bytes: float  # on its fullest node
    seconds: float


def learnt_usage(request: Request, smaller: Sequence[Request], layout: Layout) -> Usage | None:
    """An upper estimate. It is None until the first of the `smaller` cells has finished."""
    lessons = [_scaled(teacher, request, layout) for teacher in smaller]
    if not lessons or not (nearest := lessons[0]):
        return None
    cell, sizes = request.cell, [teacher.cell.samples for teacher in smaller]
    growth, memory_power, time_power = cell.samples / sizes[0], 1.0, 1.0
    if len(lessons) > 1 and (further := lessons[1]):
        # Both were scaled in proportion, so they disagree as far as the cost grows faster.
        step = sizes[0] / sizes[1]
        memory_power += math.log(max(1, nearest.node_bytes / further.node_bytes), step)
        time_power += math.log(max(1, nearest.seconds / further.seconds), step)
    return Usage(
        nearest.node_bytes * growth ** (min(memory_power, _STEEPEST_MEMORY) - 1) + _idle(cell),
        nearest.seconds * growth ** (min(time_power, _STEEPEST_TIME) - 1),
    )


def _scaled(teacher: Request, request: Request, layout: Layout) -> Usage | None:
    """The teacher's usage beyond idling, in proportion to whatever the cell has most more of."""
    try:
        record = read_json(layout.record(teacher.cell.name), "record")
    except InputError:
        return None
    if "usage" not in record or record["settings"]["model"] != request.pipeline.settings:
        return None
    small, large, usage = teacher.cell, request.cell, Usage(**record["usage"])
    more_samples = large.samples / small.samples
    more_memory = max(
        more_samples * max(1, small.nodes / large.nodes),
        _samples_in_work(large) / _samples_in_work(small),
        large.cores_per_node / small.cores_per_node,
    )
    more_time = max(more_samples, large.chunks / small.chunks) * max(1, _busy(small) / _busy(large))
    runs = (request.repeats + _UNTIMED_RUNS) / (len(record["repeats"]) + _UNTIMED_RUNS)
    held = max(_IDLE_BYTES, usage.node_bytes - _idle(small))
    return replace(usage, node_bytes=held * more_memory, seconds=usage.seconds * more_time * runs)


def _idle(cell: Cell) -> float:
    return _IDLE_BYTES * (cell.workers_by_node[0] + 1)


def _busy(cell: Cell) -> int:
    return min(cell.chunks, cell.workers * cell.threads)


def _samples_in_work(cell: Cell) -> float:
    return cell.samples / cell.chunks * min(cell.chunks, cell.cores_per_node)


_MEMORY_MARGIN = 1.3
_TIME_MARGIN = 4
START_MINUTES = 10  # imports from a busy shared file system
_PROCESS_BYTES = 300e6
_SNAKEMAKE_BYTES = 190e6  # It runs in the job too, outside what a cell measures.
# Without control groups, Slurm counts the shared libraries again in each of the job's processes.
_LEAST_MARGIN_BYTES = 260e6
_CUDA_BYTES = 1.5e9  # a guess at its libraries and the pinned buffers
_PANEL_BYTES = 2**30  # as in study/jobs/reference.py
_SKETCH_BYTES = 2**26  # as in model/pca_solver.py
_COMPILED_VOXELS, _COMPILED_WINDOW_VOXELS = 2**21, 2**18  # as in compute/host.py and statistics.py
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
    tasks_per_chunk: int  # how many threads may work on one chunk at once
    idle_client_bytes: float  # with the scheduler and the supervisor
    idle_worker_bytes: float


_ENGINES = {
    "spectral": _Costs(20e-9, 0.05, 1, 230e6, 140e6),
    "pymks": _Costs(600e-9, 5, 2, 470e6, 270e6),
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
        idle = min(learnt.node_bytes, _idle_bytes(request.cell, _ENGINES["spectral"]))
        memory = _cell_memory(idle, learnt.node_bytes - idle)
        demand = replace(demand, memory_mb=memory, minutes=_minutes(learnt.seconds))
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
    sample_seconds = costs.seconds * _transformed_voxels(info, model)
    if costs is _ENGINES["pymks"]:
        held = _pymks_bytes(cell, info, model, busy)
    elif model.has_pca:
        held = _spectral_bytes(cell, info, model, busy)
    else:
        held, sample_seconds = _responses(cell, info, busy)
    # Poor scaling is what a study is there to find, so little of it is assumed.
    speedup = math.sqrt(min(cell.chunks, cell.workers * cell.threads))
    seconds = sample_seconds * (cell.samples + info.held_out) / speedup
    seconds += costs.seconds_per_chunk * cell.chunks
    if info.settings.target and model.is_polynomial:  # Least squares holds four tables of terms.
        held += 4 * 8 * cell.samples * math.comb(model.n_components + model.degree, model.degree)
    elif info.settings.target:
        more_held, more_seconds = _gaussian_process(cell, info, model, busy)
        held, seconds = held + more_held, seconds + more_seconds
    memory, minutes = (
        _cell_memory(_idle_bytes(cell, costs), held),
        _minutes((repeats + 3) * seconds),
    )
    return Demand(memory, minutes, cell.cores_per_node, cell.nodes, cell.gpus)


def _idle_bytes(cell: Cell, costs: _Costs) -> float:
    each = costs.idle_worker_bytes + (_CUDA_BYTES if cell.gpus else 0)
    return costs.idle_client_bytes + cell.workers_by_node[0] * each


def _cell_memory(idle_bytes: float, held_bytes: float) -> int:
    """What the processes need when idle is known well, so only their data gets a margin."""
    margin = max(_LEAST_MARGIN_BYTES, (_MEMORY_MARGIN - 1) * held_bytes)
    total = _SNAKEMAKE_BYTES + idle_bytes + held_bytes + margin
    return 16 * math.ceil(total / 2**24)


def _node_share(cell: Cell, busy: int) -> float:
    """Dask does not spread blocks evenly, and one node may hold all of a few chunks."""
    return min(1, max(1.5 / cell.nodes, busy / cell.chunks))


def _spectral_bytes(cell: Cell, info: DatasetInfo, model: Model, busy: int) -> float:
    """On a node with that many `busy` threads."""
    voxels, vectors = math.prod(info.grid), model.n_components + 1
    width = size = _statistics_size(info, model)
    if model.periodic and model.cutoff is None:  # half spectra, complex for two phases
        width = voxels * sum(1 if a == b else 2 for a, b in model.correlations) // 2
    features = _node_share(cell, busy) * (4 * cell.samples + 12 * cell.chunks) * width
    sketch = 4 * min(_SKETCH_BYTES, 4 * cell.samples * max(min(1024, width // 8), 256, width // 30))
    # The compiled transform takes eight samples at a time. A thread's passes come after it.
    most = _COMPILED_VOXELS if model.cutoff is None else _COMPILED_WINDOW_VOXELS
    is_compiled = model.periodic and voxels <= most
    transform = (80 if is_compiled else 25) * _transformed_voxels(info, model)
    thread = max(transform + _chunk_bytes(cell, info), 12 * width * (vectors + 4))
    # The rows of more components than usual linger in the heap, up to what it keeps.
    heap = min(2**28, 40 * size * max(0, model.n_components - 3))
    return features + sketch + busy * thread + 24 * size * vectors + heap


def _chunk_bytes(cell: Cell, info: DatasetInfo) -> float:
    """Reading holds a chunk twice: the cell's own as bits, or a stored one of a few samples."""
    voxels = math.prod(info.grid)
    if cell.layout == "stored":
        return 2 * max(2**23, voxels)
    planes = max(1, ((info.phases or 4) - 1).bit_length())
    return 2 * math.ceil(cell.samples / cell.chunks) * planes * voxels / 8


def _pymks_bytes(cell: Cell, info: DatasetInfo, model: Model, busy: int) -> float:
    """It transforms whole chunks in complex float64, and keeps every sample's statistics."""
    kept = _node_share(cell, busy) * 8 * cell.samples * _statistics_size(info, model)
    rows = math.ceil(cell.samples / cell.chunks)
    return kept + busy * 88 * rows * _transformed_voxels(info, model)


def _responses(cell: Cell, info: DatasetInfo, busy: int) -> tuple[float, float]:
    """The bytes, and the seconds for each sample. A thread holds a chunk and a solver's vectors."""
    voxels, phases = math.prod(info.grid), _described_phases(info)
    copies = 10 * 8 * cell.samples * _RESPONSE_FEATURES * phases  # for the regressor and its folds
    held = busy * (_chunk_bytes(cell, info) + 110 * voxels) + copies
    return held, phases * (60e-9 * voxels + 2e-3)


def _gaussian_process(
    cell: Cell, info: DatasetInfo, model: Model, busy: int
) -> tuple[float, float]:
    """The bytes, and the seconds of the client's six fits, which no worker shares."""
    anchors = min(cell.samples, MOST_ANCHORS)
    inputs = model.n_components if model.has_pca else _RESPONSE_FEATURES * _described_phases(info)
    rows = math.ceil(cell.samples / cell.chunks)
    predicted = min(rows if cell.stage == "predict" else min(rows, info.held_out), MOST_ANCHORS)
    seconds = (10e-3 * anchors + 0.5e-3 * cell.samples) * max(1, inputs / _RESPONSE_FEATURES)
    return 8 * anchors * max(5 * anchors, 4 * busy * predicted), seconds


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


def _with_margins(held_bytes: float, seconds: float) -> Demand:
    megabytes = _MEMORY_MARGIN * (2 * _PROCESS_BYTES + held_bytes) / 2**20
    return Demand(256 * math.ceil(megabytes / 256), _minutes(seconds))


def _minutes(seconds: float) -> int:
    return START_MINUTES + 5 * round(_TIME_MARGIN * seconds / 300)


def _statistics_size(info: DatasetInfo, model: Model) -> int:
    window = info.grid if model.cutoff is None else [2 * model.cutoff + 1] * len(info.grid)
    return math.prod(window) * len(model.correlations)


def _transformed_voxels(info: DatasetInfo, model: Model) -> int:
    padding = 1 if model.periodic else 2 ** len(info.grid)
    return math.prod(info.grid) * padding * len(model.correlations)
