"""A trace in Chrome's format, which Perfetto opens."""

import heapq
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from mkscale.analysis.traces.reading import Trace
from mkscale.files import replacing


def lanes(spans: pd.DataFrame) -> np.ndarray:
    """For each row, the first lane of its worker that is free from its start to its end."""
    result = np.zeros(len(spans), int)
    busy: dict[str, list[tuple[float, int]]] = {}
    free: dict[str, list[int]] = {}
    rows = spans.reset_index(drop=True).sort_values(["start", "end"])
    for row, worker, start, end in rows[["worker", "start", "end"]].itertuples():
        taken, spare = busy.setdefault(worker, []), free.setdefault(worker, [])
        while taken and taken[0][0] <= start + 1e-9:
            heapq.heappush(spare, heapq.heappop(taken)[1])
        result[row] = lane = heapq.heappop(spare) if spare else len(taken)
        heapq.heappush(taken, (end, lane))
    return result


def write_chrome(trace: Trace, path: Path) -> None:
    with replacing(path) as partial:
        partial.write_text(json.dumps({"traceEvents": list(_events(trace))}))


def _events(trace: Trace) -> Iterator[dict[str, Any]]:
    processes = {worker: number for number, worker in enumerate(trace.workers.index, 1)}
    for worker, node in trace.workers["node"].items():
        name = {"name": f"{node} {worker}".strip()}
        yield {"ph": "M", "name": "process_name", "pid": processes[worker], "args": name}
    transfers = trace.transfers[trace.transfers["worker"].isin(processes)].assign(kind="transfer")
    parts = [(trace.tasks, 1, ["key", "depends_on"]), (transfers, 1001, ["source", "bytes"])]
    for table, first_lane, details in parts:
        for row, lane in zip(table.to_dict("records"), lanes(table).tolist(), strict=True):
            place = {"pid": processes[row["worker"]], "tid": first_lane + lane}
            times = {"ts": 1e6 * row["start"], "dur": 1e6 * (row["end"] - row["start"])}
            arguments = {name: row[name] for name in details}
            yield {"ph": "X", "name": row["kind"], **place, **times, "args": arguments}
    for worker, time, size in trace.memory[["worker", "time", "bytes"]].itertuples(index=False):
        if worker in processes and time >= 0:
            place = {"pid": processes[worker], "ts": 1e6 * time}
            yield {"ph": "C", "name": "memory", **place, "args": {"bytes": size}}
