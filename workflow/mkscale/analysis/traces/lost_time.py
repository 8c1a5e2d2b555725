"""What every thread did in every moment of the makespan."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from mkscale.analysis.traces.reading import Trace

PARTS = {
    "computing": "computing",
    "transfers": "waiting for transfers",
    "nothing_ready": "idle, nothing ready",
    "work_ready": "idle, work ready",
    "late_start": "late start",
}


@dataclass(frozen=True)
class Account:
    seconds: dict[str, float]  # of threads, for each of PARTS; together threads × makespan
    idleness: pd.Series  # per cent, by worker
    standstill: float  # the seconds in which no task ran or was ready


def open_at(times: np.ndarray, starts: Any, ends: Any) -> np.ndarray:
    """How many of the intervals hold each of the times."""
    return np.searchsorted(np.sort(starts), times, "right") - np.searchsorted(
        np.sort(ends), times, "right"
    )


def account(trace: Trace) -> Account:
    """Of the idle threads, only as many as there are ready tasks count as having work ready."""
    tasks, span = trace.tasks, trace.makespan
    ran, fetched = (dict(list(table.groupby("worker"))) for table in (tasks, trace.transfers))
    changes, idleness = [], {}
    for name in trace.workers.index:
        worker = trace.workers.loc[name]
        times, states = _states(
            worker, ran.get(name, tasks[:0]), fetched.get(name, tasks[:0]), span
        )
        busy = states[0] @ np.diff(times, append=span)
        idleness[name] = 100 * (1 - busy / (worker["threads"] * span)) if span else 0.0
        changes.append(np.vstack([times, np.diff(states, prepend=0)]))
    ready_at = tasks["ready"].clip(lower=0).to_numpy()
    changes.append(np.vstack([ready_at, np.zeros((5, len(tasks)))]))
    merged = np.hstack(changes)
    times, *deltas = merged[:, np.argsort(merged[0], kind="stable")]
    running, fetching, absent, fresh, idle = np.cumsum(deltas, axis=1)
    ready = open_at(times, ready_at, tasks["start"])
    unclaimed = np.maximum(ready - fetching, 0)
    late = np.minimum(fresh, unclaimed)
    passed_over = np.minimum(idle, unclaimed - late)
    threads = [running, fetching, fresh + idle - late - passed_over, passed_over, absent + late]
    lengths = np.diff(times, append=span)
    seconds = {part: float(count @ lengths) for part, count in zip(PARTS, threads, strict=True)}
    return Account(seconds, pd.Series(idleness), float(((running + ready) == 0) @ lengths))


def _states(
    worker: Any, tasks: pd.DataFrame, transfers: pd.DataFrame, span: float
) -> tuple[np.ndarray, np.ndarray]:
    """From each time on: the threads that run, fetch, have not joined, have not begun, or idle."""
    first = tasks["start"].min()  # NaN if it ran nothing
    joined = np.nan_to_num(np.fmin(worker["joined"], first) if pd.notna(worker["joined"]) else 0)
    edges: list[Any] = [
        tasks["start"],
        tasks["end"],
        transfers["start"],
        transfers["end"],
        [0, joined],
    ]
    times = np.unique(np.clip(np.concatenate(edges), 0, span))
    threads = worker["threads"]
    running = np.minimum(open_at(times, tasks["start"], tasks["end"]), threads)
    absent = threads * (times < joined)
    free = threads - running - absent
    fetching = np.minimum(open_at(times, transfers["start"], transfers["end"]), free)
    fresh = (free - fetching) * (times < first)
    return times, np.array([running, fetching, absent, fresh, free - fetching - fresh], float)
