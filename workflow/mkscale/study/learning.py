"""What a cell of a user's factory should ask a queue for, going by the study's smaller cells."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from mkscale.errors import InputError
from mkscale.files import read_json
from mkscale.study.axes import Cell
from mkscale.study.cells import Request
from mkscale.study.layout import Layout

_IDLE_BYTES = 100e6  # No process holds less, so that much does not grow with the samples.
_STEEPEST_TIME, _STEEPEST_MEMORY = 3, 2  # powers of the samples, as in a dense kernel method
_UNTIMED_RUNS = 3  # the warm-up, the trace, and the fit before stage predict


@dataclass(frozen=True)
class Usage:
    """What a whole cell took, its untimed parts too."""

    node_bytes: float  # on its fullest node
    seconds: float


def teachers(requests: Iterable[Request]) -> dict[str, list[Request]]:
    """For each cell that must learn, its likest cell of each of the next two smaller sizes."""
    kinds: dict[str, dict[int, list[Request]]] = defaultdict(lambda: defaultdict(list))
    for request in requests:
        engine, cell = request.pipeline.engine, request.cell
        if engine.is_own and not (engine.memory and engine.walltime):
            work = Cell(cell.dataset, cell.stage, cell.engine, 0, 0, 0, params=cell.params)
            kinds[work.name][cell.samples].append(request)
    found = {}
    for by_size in kinds.values():
        groups = [by_size[size] for size in sorted(by_size, reverse=True)]
        for index, group in enumerate(groups):
            for request in group:
                smaller = groups[index + 1 : index + 3]
                found[request.cell.name] = [_likest(request.cell, others) for others in smaller]
    return found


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


def _likest(cell: Cell, others: list[Request]) -> Request:
    def distance(other: Request) -> tuple[float, ...]:
        sizes = ("nodes", "workers", "threads", "chunks")
        return tuple(abs(math.log(getattr(other.cell, n) / getattr(cell, n))) for n in sizes)

    return min(others, key=distance)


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
