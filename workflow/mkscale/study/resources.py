"""What each heavy job should ask a queue for, estimated from its size.

The costs are rounded up from runs on one core of a Zen 3 server. They err on the high side: a
large request waits a little longer, but a small one loses the job. Nothing is known of a user's
factory, so its cells learn from the records of the study's smaller ones.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from mkscale.compute.machine import COMPILED_VOXELS, THIN_WIDTH
from mkscale.errors import InputError
from mkscale.io import STORED_CHUNK_VOXELS
from mkscale.io.options import MOST_BYTES_AT_ONCE, PIECE_VOXELS
from mkscale.model.spec import (
    FLOAT32_VOXELS,
    GRAM_COLUMNS,
    MOST_ANCHORS,
    ModelSpec,
    response_features,
    sketch_width,
)
from mkscale.physics.properties import PROPERTIES
from mkscale.study.cells import Cell
from mkscale.study.datasets import DatasetInfo
from mkscale.study.layout import Layout
from mkscale.study.machine import MOST_REFERENCE_SAMPLES, PANEL_BYTES
from mkscale.study.plan import Request
from mkscale.study.records import read_record
from mkscale.study.site import Site
from mkscale.units import size_in_bytes

START_MINUTES = 10  # imports from a busy shared file system
_START_SECONDS = 5  # where nothing holds them up
_USUAL_SHARE = 0.5  # of the estimated seconds, which are rounded up
_COMMAND_CORE_MB, _COMMAND_MINUTES = 2048, 60  # unless its engine says
_MEMORY_MARGIN, _TIME_MARGIN = 1.3, 4
_PROCESS_BYTES = 300e6
_LEAST_PROCESS_BYTES = 100e6  # No process holds less, so that much does not grow with the samples.
_SNAKEMAKE_BYTES = 190e6  # It runs in the job too, outside what a cell measures.
# Without control groups, Slurm counts the shared libraries again in each of the job's processes.
_LEAST_MARGIN_BYTES = 260e6
_CUDA_BYTES = 1.5e9  # a guess at its libraries and the pinned buffers
_GPU_BATCH_BYTES = 2.7e9  # a batch's work on the GPU, which its mesh on the host stays below
_GPU_SPEEDUP = 4  # of solving, over one core; a low guess
_UNTIMED_RUNS = 3  # the warm-up, the trace, and the fit before stage predict
_STEEPEST_TIME, _STEEPEST_MEMORY = 3, 2  # powers of the samples, as in a dense kernel method
_TIMED_INPUTS = 61  # of the kernel method whose seconds were measured
_HARDEST = 5  # times the usual iterations, as a nearly incompressible phase may take
_ASSUMED_PHASES = 4  # where planning cannot count them


@dataclass(frozen=True)
class Demand:
    """What a job asks for. Memory, cores and GPUs are for each node."""

    memory_mb: int
    minutes: int
    cores: int = 1
    nodes: int = 1
    gpus: int = 0
    ranks: int = 0  # the processes that a command may launch on each node
    expected_seconds: float | None = None  # without a margin; None if nothing tells


class Usage(NamedTuple):
    """The memory and time that a piece of work takes, before any margin."""

    node_bytes: float  # on its fullest node
    seconds: float


class _EngineCosts(NamedTuple):
    seconds_per_voxel: float
    seconds_per_chunk: float
    tasks_per_chunk: int  # how many threads may work on one chunk at once
    idle_client_bytes: float  # with the scheduler and the supervisor
    idle_worker_bytes: float
    later_share: float  # of a fit's seconds for each voxel, that stage pca or predict takes


_SPECTRAL = _EngineCosts(20e-9, 0.05, 1, 230e6, 140e6, 1)
_PYMKS = _EngineCosts(600e-9, 5, 2, 470e6, 270e6, 0.4)
_COSTS = {"spectral": _SPECTRAL, "pymks-lstsq": _PYMKS._replace(seconds_per_chunk=0.1)}
# A user's imports may be large.
ENGINE_CHECK = Demand(4096, START_MINUTES, expected_seconds=_START_SECONDS)


def fitted(demand: Demand, site: Site, overrides: Mapping[str, Any], attempt: int) -> Demand:
    """Return an estimate or its override, doubled for each retry, and within the site's limits."""
    memory = overrides.get("memory", demand.memory_mb) * 2 ** (attempt - 1)
    minutes = overrides.get("walltime", demand.minutes) * 2 ** (attempt - 1)
    # An override may name a queue with higher limits.
    most_memory = max(site.max_memory or memory, overrides.get("memory", 0))
    most_minutes = max(site.max_walltime or minutes, overrides.get("walltime", 0))
    return replace(demand, memory_mb=min(memory, most_memory), minutes=min(minutes, most_minutes))


def node_check(gpus: int) -> Demand:
    return Demand(4096 if gpus else 1024, START_MINUTES, gpus=gpus, expected_seconds=_START_SECONDS)


def synthesis(info: DatasetInfo) -> Demand:
    return _with_margins(100 * info.voxels, 150e-9 * info.voxels * info.samples)


def ingestion(info: DatasetInfo) -> Demand:
    # Some formats are decoded whole, as float64 at worst, up to the readers' limit.
    decoded = min(8 * info.samples * info.voxels, MOST_BYTES_AT_ONCE)
    held = decoded + 40 * max(info.voxels, PIECE_VOXELS)
    return _with_margins(held, 100e-9 * info.voxels * info.samples)


def labelling(info: DatasetInfo) -> Demand:
    voxels, samples = info.voxels, info.label_starts.step
    held, seconds = (400.0 + 2 * samples) * voxels, samples * _solving(info)
    if gpus := int(info.label_device == "gpu"):
        held, seconds = held + _CUDA_BYTES + _GPU_BATCH_BYTES, seconds / _GPU_SPEEDUP
    demand = _with_margins(held, _HARDEST * seconds)
    return replace(demand, gpus=gpus, expected_seconds=_expected(seconds))


def _solving(info: DatasetInfo) -> float:
    """Estimate the seconds that one label takes. Voids and high contrasts need more iterations."""
    target, seconds = info.settings.target, 200e-9
    if target and target.property:
        constants = getattr(target, PROPERTIES[target.property].names[0])
        if not isinstance(constants, list) or max(constants) > 100 * min(constants):
            seconds = 3e-6
    return (seconds * info.voxels + 1e-3) * info.load_cases


def rechunking(info: DatasetInfo, samples: int, chunks: int) -> Demand:
    voxels = info.voxels
    return _with_margins(3 * voxels * math.ceil(samples / chunks), 50e-9 * voxels * samples)


def reference(info: DatasetInfo, model: ModelSpec, samples: int) -> Demand:
    voxels = info.voxels
    if not model.has_pca or samples > MOST_REFERENCE_SAMPLES:
        # It only counts each sample's phases.
        return _with_margins(20 * max(voxels, 2**24), 50e-9 * voxels * (samples + info.held_out))
    width, transformed = _statistics_size(info, model), _transformed_voxels(info, model)
    rows = min(samples, max(1, PANEL_BYTES // (8 * width)))
    held = rows * (16 * width + 2 * voxels) + 24 * samples**2 + 80 * transformed
    recomputing = 50e-9 * transformed * samples * (samples / rows + 1) / 2
    algebra = samples**2 * (width + 4 * samples) / 10e9
    return _with_margins(held, recomputing + algebra)


def cell(request: Request, info: DatasetInfo | None, learnt: Usage | None = None) -> Demand:
    """Return a cell's demand, from what it has `learnt` or else from its size."""
    cell, engine, aim = request.cell, request.engine, request.repeat_until
    memory, minutes, expected = _COMMAND_CORE_MB * cell.cores_per_node, _COMMAND_MINUTES, None
    if info:
        memory, seconds = _estimate(request, info, learnt)
        minutes = _minutes(seconds * (_HARDEST if cell.stage == "label" else 1))
        if learnt:
            expected = seconds
        elif not engine.is_own:
            expected = _expected(seconds)
    minutes = engine.walltime or minutes + (math.ceil(aim.or_after / 60) if aim else 0)
    memory = engine.memory or memory
    # A limit of the cell's own gives a result, so the scheduler must not strike first.
    if limit := cell.memory_limit:
        memory = _with_margins(size_in_bytes(limit) * cell.workers_by_node[0], 0).memory_mb
    if request.timeout:
        minutes = math.ceil(request.timeout / 60) + START_MINUTES
    ranks = cell.workers_by_node[0] if engine.command else 0
    return Demand(memory, minutes, cell.cores_per_node, cell.nodes, cell.gpus, ranks, expected)


def _estimate(request: Request, info: DatasetInfo, learnt: Usage | None) -> tuple[int, float]:
    """Return the megabytes that a cell on Dask should ask for, and the seconds that it takes."""
    cell, engine = request.cell, request.engine
    # Until a user's factory has run, it is taken to be as hungry as the hungriest of ours.
    costs = _SPECTRAL if learnt else _COSTS.get(engine.factory, _PYMKS)
    worker = costs.idle_worker_bytes + (_CUDA_BYTES if cell.gpus else 0)
    idle = costs.idle_client_bytes + cell.workers_by_node[0] * worker
    if learnt:
        idle = min(idle, learnt.node_bytes)
        held, seconds = learnt.node_bytes - idle, learnt.seconds
    elif cell.stage == "label":
        rows, waves = math.ceil(cell.samples / cell.chunks), cell.chunks / _busy_threads(cell)
        held = min(cell.chunks, cell.cores_per_node) * (400 + 3 * rows) * info.voxels
        seconds = (request.repeats + 2) * math.ceil(waves) * rows * _solving(info)
    else:
        held, seconds = _one_run(cell, info, ModelSpec() if engine.is_own else request.model, costs)
        seconds *= request.repeats + _UNTIMED_RUNS
    # What the processes need when idle is known well, so only their data gets a margin.
    margin = max(_LEAST_MARGIN_BYTES, (_MEMORY_MARGIN - 1) * held)
    return 16 * math.ceil((_SNAKEMAKE_BYTES + idle + held + margin) / 2**24), seconds


def learnt_usage(request: Request, smaller: Sequence[Request], layout: Layout) -> Usage | None:
    """Extrapolate a cell's usage from `smaller` cells. Return None until the first has run."""
    scaled = [_scaled_usage(other, request, layout) for other in smaller]
    if not scaled or not (nearest := scaled[0]):
        return None
    cell, sizes = request.cell, [other.cell.samples for other in smaller]
    growth, memory_power, time_power = cell.samples / sizes[0], 1.0, 1.0
    if len(scaled) > 1 and (further := scaled[1]):
        # Both were scaled in proportion, so they disagree as far as the cost grows faster.
        step = sizes[0] / sizes[1]
        memory_power += math.log(max(1, nearest.node_bytes / further.node_bytes), step)
        time_power += math.log(max(1, nearest.seconds / further.seconds), step)
    held = nearest.node_bytes * growth ** (min(memory_power, _STEEPEST_MEMORY) - 1)
    seconds = nearest.seconds * growth ** (min(time_power, _STEEPEST_TIME) - 1)
    return Usage(held + _least_bytes(cell), seconds)


def _scaled_usage(smaller: Request, request: Request, layout: Layout) -> Usage | None:
    """Return a smaller cell's recorded usage, less idling, scaled to the requested cell's size."""
    try:
        record = read_record(layout.record(smaller.cell.name))
    except InputError:
        return None
    if not record["usage"] or record["settings"]["model"] != request.model_settings:
        return None
    small, large, usage = smaller.cell, request.cell, Usage(**record["usage"])
    more_samples = large.samples / small.samples
    more_memory = max(
        more_samples * max(1, small.nodes / large.nodes),
        _samples_in_work(large) / _samples_in_work(small),
        large.cores_per_node / small.cores_per_node,
    )
    fewer_threads = max(1, _busy_threads(small) / _busy_threads(large))
    more_time = max(more_samples, large.chunks / small.chunks) * fewer_threads
    runs = (request.repeats + _UNTIMED_RUNS) / (len(record["repeats"]) + _UNTIMED_RUNS)
    held = max(_LEAST_PROCESS_BYTES, usage.node_bytes - _least_bytes(small))
    return Usage(held * more_memory, usage.seconds * more_time * runs)


def _least_bytes(cell: Cell) -> float:
    return _LEAST_PROCESS_BYTES * (cell.workers_by_node[0] + 1)


def _busy_threads(cell: Cell) -> int:
    return min(cell.chunks, cell.workers * cell.threads)


def _samples_in_work(cell: Cell) -> float:
    return cell.samples / cell.chunks * min(cell.chunks, cell.cores_per_node)


def _one_run(cell: Cell, info: DatasetInfo, model: ModelSpec, costs: _EngineCosts) -> Usage:
    """Estimate the data that a cell holds on a node, and the time of one repeat."""
    busy = min(cell.chunks * costs.tasks_per_chunk, cell.cores_per_node)  # threads of one node
    rows, transformed = math.ceil(cell.samples / cell.chunks), _transformed_voxels(info, model)
    sample_seconds, inputs = costs.seconds_per_voxel * transformed, model.n_components
    # Dask does not spread blocks evenly, and one node may hold all of a few chunks.
    node_share = min(1, max(1.5 / cell.nodes, busy / cell.chunks))
    if costs is not _SPECTRAL:
        # PyMKS keeps all statistics, and transforms whole chunks in complex float64. Its PCA makes
        # some rows for each chunk, and in stage pca it copies the statistics.
        copies = 3.5 if cell.stage == "pca" else 1
        held = node_share * 8 * (copies * cell.samples + 22 * cell.chunks)
        held *= _statistics_size(info, model)
        held += busy * 88 * rows * transformed
    elif model.has_pca:
        held = _spectral_bytes(cell, info, model, busy, node_share)
    else:  # A thread holds a chunk and a solver's vectors. Of two phases, one is described.
        phases = info.phases or _ASSUMED_PHASES
        described = phases if phases > 2 else 1
        inputs = response_features(model.steps) * described
        copies = 10 * 8 * cell.samples * inputs  # for the regressor and its folds
        held = busy * (_chunk_bytes(cell, info) + 110 * info.voxels) + copies
        sample_seconds = described * (60e-9 * info.voxels + 2e-3)
    # Poor scaling is what a study is there to find, so little of it is assumed.
    seconds = sample_seconds * (cell.samples + info.held_out) / math.sqrt(_busy_threads(cell))
    seconds *= 1 if cell.stage == "fit" else costs.later_share
    # Stage pca fits a regression to score each repeat, but stage predict only one for all.
    seconds += costs.seconds_per_chunk * cell.chunks * (0.25 if cell.stage == "predict" else 1)
    if info.settings.target and model.terms:  # Least squares holds four tables of terms.
        held += 4 * 8 * cell.samples * model.terms
    elif info.settings.target:  # A regressor without terms is a kernel method, fitted six times.
        anchors = min(cell.samples, MOST_ANCHORS)
        predicted = min(rows if cell.stage == "predict" else min(rows, info.held_out), MOST_ANCHORS)
        held += 8 * anchors * max(5 * anchors, 4 * busy * predicted)
        seconds += (10e-3 * anchors + 0.5e-3 * cell.samples) * max(1, inputs / _TIMED_INPUTS)
    return Usage(held, seconds)


def _spectral_bytes(
    cell: Cell, info: DatasetInfo, model: ModelSpec, busy: int, node_share: float
) -> float:
    """Estimate what our PCA holds on a node that has `busy` threads and that share of the data."""
    vectors = model.n_components + 1
    width = size = _statistics_size(info, model)
    value_bytes, long_waves = 4, 0
    if model.periodic and model.cutoff is None:  # half spectra, complex for two phases
        width = info.voxels * sum(1 if a == b else 2 for a, b in model.correlations) // 2
        long_waves = width // (70 if len(info.grid) == 3 else 14)  # a ball or a disc of them
        # Only synthetic blobs are known beforehand to suit float16, and dilute ones may not.
        made = info.settings.synthesize
        low, high = made.volume_fraction if made else (0, 0)
        is_smooth = made and made.family == "blobs" and low <= 0.5 <= high
        if is_smooth and cell.device == "cpu" and width >= THIN_WIDTH and model.n_components <= 10:
            value_bytes = 2
    features = node_share * (value_bytes * cell.samples + 12 * cell.chunks) * width
    columns = sketch_width(width, long_waves, cell.samples)
    sketch = 4 * cell.samples * columns * (2 * node_share if columns <= GRAM_COLUMNS else 4)
    # The compiled transform takes eight samples at a time. A thread's passes come after it.
    most = COMPILED_VOXELS[-1] if model.cutoff is None else FLOAT32_VOXELS
    is_compiled = model.periodic and info.voxels <= most
    transform = (80 if is_compiled else 25) * _transformed_voxels(info, model)
    thread = max(transform + _chunk_bytes(cell, info), 12 * width * (vectors + 4))
    # The rows of more components than usual linger in the heap, up to what it keeps.
    heap = min(2**28, 40 * size * max(0, model.n_components - 3))
    return features + sketch + busy * thread + 24 * size * vectors + heap


def _chunk_bytes(cell: Cell, info: DatasetInfo) -> float:
    # Reading holds a chunk twice: the cell's own as bits, or a stored one of a few samples.
    if cell.layout == "stored":
        return 2 * max(STORED_CHUNK_VOXELS, info.voxels)
    planes = max(1, ((info.phases or _ASSUMED_PHASES) - 1).bit_length())
    return 2 * math.ceil(cell.samples / cell.chunks) * planes * info.voxels / 8


def _statistics_size(info: DatasetInfo, model: ModelSpec) -> int:
    window = info.grid if model.cutoff is None else [2 * model.cutoff + 1] * len(info.grid)
    return math.prod(window) * len(model.correlations)


def _transformed_voxels(info: DatasetInfo, model: ModelSpec) -> int:
    padding = 1 if model.periodic else 2 ** len(info.grid)
    return info.voxels * padding * len(model.correlations)


def _with_margins(held_bytes: float, seconds: float) -> Demand:
    megabytes = _MEMORY_MARGIN * (2 * _PROCESS_BYTES + held_bytes) / 2**20
    expected = _expected(seconds)
    return Demand(256 * math.ceil(megabytes / 256), _minutes(seconds), expected_seconds=expected)


def _expected(seconds: float) -> float:
    return _START_SECONDS + _USUAL_SHARE * seconds


def _minutes(seconds: float) -> int:
    return START_MINUTES + 5 * round(_TIME_MARGIN * seconds / 300)
