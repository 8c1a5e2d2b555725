"""The analysis of a trace: its bounds, where its threads lost time, and why."""

import math
import warnings
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.optimize import linprog
from scipy.sparse import coo_array

from mkscale.study.analysis.columns import counted
from mkscale.study.analysis.traces import Trace

PARTS = {
    "computing": "computing",
    "transfers": "waiting for transfers",
    "nothing_ready": "idle, nothing ready",
    "work_ready": "idle, work ready",
    "late_start": "late start",
}
_CAUSES = {
    "computing": "the same tasks ran slower side by side",
    "transfers": "the workers waited for transfers",
    "standstill": "the main process's own steps between tasks did not get shorter",
    "nothing_ready": "some workers had no task ready while others computed",
    "work_ready": "ready tasks waited to be started",
    "late_start": "workers started late",
}
_LEAST_LOSS = 0.15  # of all threads' time
_LEAST_COVERED = 0.5  # of the whole time, by tasks that run or are ready, for them to show a cause
_NEARLY_IDEAL = 0.1  # of the makespan
_SHORT_TASK_SECONDS = 0.01  # Dask needs some milliseconds for each


@dataclass(frozen=True)
class Account:
    """The threads' time during the makespan, split by what they did."""

    threads: int
    makespan: float
    seconds: dict[str, float]  # of threads, for each of PARTS; together threads × makespan
    idleness: pd.Series  # per cent, by worker
    standstill: float  # the seconds in which no task ran or was ready


class Diagnosis(NamedTuple):
    """The main cause of a run's lost time, and a sentence that says what to try."""

    cause: str
    sentence: str


def measures(trace: Trace) -> dict[str, Any]:
    """Return all that `mkscale trace` says of a trace."""
    spent, (bound, split), (length, chain) = account(trace), area_bound(trace), critical_path(trace)
    keys = trace.tasks["key"]
    if trace.tasks["seconds"].sum() > 1.01 * spent.seconds["computing"]:
        warnings.warn(
            "A worker runs more tasks at once than it has threads, so the area bound is too high. "
            "Give its threads in workers.csv. Tasks that secede or use worker_client do this too.",
            stacklevel=1,
        )
    return {
        "makespan": trace.makespan,
        "area_bound": bound,
        "critical_path": length,
        "idleness": spent.idleness.to_dict(),
        "outliers": keys[outliers(trace)].tolist(),
        "critical_tasks": keys.iloc[chain].tolist(),
        "split": split.to_dict("records"),
        "thread_seconds": spent.seconds,
        "diagnosis": diagnose(trace, spent).sentence,
    }


def account(trace: Trace) -> Account:
    """Split the threads' time into PARTS. Each ready task gives one idle thread work ready."""
    tasks, span = trace.tasks, trace.makespan
    ran, fetched = (dict(list(table.groupby("worker"))) for table in (tasks, trace.transfers))
    # The workers' changes of state are merged in time, and summed into counts of all threads.
    changes, idleness = [], {}
    for name in trace.workers.index:
        worker = trace.workers.loc[name]
        own_tasks, transfers = ran.get(name, tasks[:0]), fetched.get(name, tasks[:0])
        times, states = _states(worker, own_tasks, transfers, span)
        busy = states[0] @ np.diff(times, append=span)
        idleness[name] = 100 * (1 - busy / (worker["threads"] * span)) if span else 0.0
        changes.append(np.vstack([times, np.diff(states, prepend=0)]))
    ready_at = tasks["ready"].clip(lower=0).to_numpy()
    changes.append(np.vstack([ready_at, np.zeros((5, len(tasks)))]))
    merged = np.hstack(changes)
    times, *deltas = merged[:, np.argsort(merged[0], kind="stable")]
    running, fetching, absent, unused, idle = np.cumsum(deltas, axis=1)
    ready = open_at(times, ready_at, tasks["start"])
    unclaimed = np.maximum(ready - fetching, 0)  # ready tasks for which no thread is fetching
    late = np.minimum(unused, unclaimed)
    passed_over = np.minimum(idle, unclaimed - late)
    threads = [running, fetching, unused + idle - late - passed_over, passed_over, absent + late]
    lengths = np.diff(times, append=span)
    seconds = {part: float(count @ lengths) for part, count in zip(PARTS, threads, strict=True)}
    standstill = float(((running + ready) == 0) @ lengths)
    return Account(trace.threads, span, seconds, pd.Series(idleness), standstill)


def _states(
    worker: Any, tasks: pd.DataFrame, transfers: pd.DataFrame, span: float
) -> tuple[np.ndarray, np.ndarray]:
    """Count, from each time on, the threads that run, fetch, are absent, are unused yet or idle."""
    first = tasks["start"].min()  # NaN if it ran nothing
    joined = np.nan_to_num(np.fmin(worker["joined"], first) if pd.notna(worker["joined"]) else 0)
    edges: list[Any] = [table[edge] for table in (tasks, transfers) for edge in ("start", "end")]
    times = np.unique(np.clip(np.concatenate([*edges, [0, joined]]), 0, span))
    threads = worker["threads"]
    running = np.minimum(open_at(times, tasks["start"], tasks["end"]), threads)
    absent = threads * (times < joined)
    free = threads - running - absent
    fetching = np.minimum(open_at(times, transfers["start"], transfers["end"]), free)
    unused = (free - fetching) * (times < first)
    return times, np.array([running, fetching, absent, unused, free - fetching - unused], float)


def open_at(times: np.ndarray, starts: Any, ends: Any) -> np.ndarray:
    """Count the intervals that hold each of the times."""
    begun, ended = (np.searchsorted(np.sort(edges), times, "right") for edges in (starts, ends))
    return begun - ended


def diagnose(
    trace: Trace,
    spent: Account,
    chunks: int | None = None,
    slowdown: float | None = None,
    seconds: float | None = None,
) -> Diagnosis:
    """Name the largest loss. `slowdown` is the tasks' seconds over theirs on one worker.

    `seconds` are those of the whole work, for a trace that does not say how long that took.
    """
    seconds = trace.seconds or seconds
    if seconds and (covered := (trace.makespan - spent.standstill) / seconds) < _LEAST_COVERED:
        return Diagnosis(
            "outside",
            f"{min(1 - covered, 0.99):.0%} of the time is outside Dask's tasks, in the main "
            "process, where more workers cannot help. Time more samples, or move that work into "
            "tasks if it is your own.",
        )
    losses = dict(spent.seconds)
    whole, computing = sum(losses.values()) or 1, losses.pop("computing")
    losses["slower_tasks"] = computing * max(0, 1 - 1 / slowdown) if slowdown else 0
    main = max(losses, key=losses.__getitem__)
    lost = f"{losses[main] / whole:.0%} of the time"
    if sum(losses.values()) < _LEAST_LOSS * whole:
        busy = f"{computing / whole:.0%} of the time"
        return Diagnosis("none", f"The workers computed for {busy}, so little was lost.")
    if main == "slower_tasks":
        return Diagnosis(
            main,
            f"The same tasks took {slowdown:.2f}× as long as on one worker. The workers compete "
            "for memory or cores: try fewer on a node, or exclusive nodes.",
        )
    if main == "late_start":
        firsts = trace.tasks.groupby("worker")["start"].min().reindex(trace.workers.index)
        begun = firsts.fillna(trace.workers["joined"].clip(upper=trace.makespan))
        return Diagnosis(
            main,
            f"Worker {begun.idxmax()} started {begun.max():.3g} s late, and late starts took "
            f"{lost}. Wait for all workers, and warm them up, before the work begins.",
        )
    if main == "transfers":
        moved = f"{trace.transfers['bytes'].sum() / 1e6:,.0f} MB"
        advice = "Try fewer workers with more threads, or a faster interface."
        return Diagnosis(main, f"Waiting for transfers of {moved} took {lost}. {advice}")
    if main == "nothing_ready":
        return _why_nothing_was_ready(trace, spent, chunks, lost)
    if (typical := trace.tasks["seconds"].mean()) < _SHORT_TASK_SECONDS:
        return Diagnosis(
            "short_tasks",
            f"Tasks of about {1000 * typical:.2g} ms are too short for Dask, and handing them out "
            f"took {lost}. Use fewer chunks, or more samples.",
        )
    if trace.threads == 1 or computing < 0.5 * trace.makespan:  # so none was busy instead
        advice = "The main process, which hands them out, may be busy, or results slow to send."
        return Diagnosis("dispatch", f"Ready tasks were not started for {lost}. {advice}")
    return Diagnosis(
        "placement",
        f"Ready tasks waited for busy workers while others idled, for {lost}. Try work_stealing, "
        "another worker_saturation, or more chunks.",
    )


def _why_nothing_was_ready(
    trace: Trace, spent: Account, chunks: int | None, lost: str
) -> Diagnosis:
    tasks, threads, loss = trace.tasks, trace.threads, spent.seconds["nothing_ready"]
    kinds = tasks.groupby("kind")["seconds"]
    heaviest = str(kinds.sum().idxmax())
    count = chunks or int(kinds.size()[heaviest])
    work = counted(count, "chunks" if chunks else f"'{heaviest}' tasks")
    workers = counted(threads, "workers" if threads == len(trace.workers) else "threads")
    alike = tasks.groupby(["kind", "resource"])["seconds"]
    excess = tasks["seconds"] - alike.transform("quantile", 0.5, "lower")
    own = set(tasks.index[tasks["kind"] == heaviest])
    # Tasks of one kind that mostly wait for each other are steps, and not chunks.
    chained = not chunks and 2 * sum(not own.isdisjoint(trace.parents[row]) for row in own) >= count
    slowest = tasks.iloc[int(excess.argmax())]
    waves = -(-count // threads)
    empty_places = waves * threads - count if count > threads else 0
    is_straggler = 2 * excess.max() > slowest["seconds"]
    # The thread-seconds that each explanation would account for.
    explained = {
        "few_chunks": max(0, threads - count) * trace.makespan,
        "slow_task": excess.max() * (threads - 1) if is_straggler else 0,
        "uneven_chunks": empty_places * kinds.sum()[heaviest] / count,
        "client": spent.standstill * threads,
        "dependencies": math.inf if chained else loss / 3,
    }
    cause = max(explained, key=explained.__getitem__)
    sentences = {
        "few_chunks": f"{work} cannot occupy {workers}. Use at least {threads}, or fewer workers.",
        "slow_task": (
            f"One slow task, {slowest['key']}, took {slowest['seconds']:.3g} s where its kind "
            f"takes {slowest['seconds'] - excess.max():.3g} s, and the others waited for it. "
            "Look at its data and its node, or use smaller chunks."
        ),
        "uneven_chunks": f"{work} do not divide evenly among {workers}. Try {waves * threads}.",
        "client": (
            f"No task was ready or running for {spent.standstill / trace.makespan:.0%} of the "
            "time, while the main process prepared the next step. The work is too "
            f"small for that cost: use more samples{', or fewer workers' if threads > 1 else ''}."
        ),
        "dependencies": (
            f"Workers waited for each other's results for {lost}. More will not help; use fewer, "
            "or more samples."
        ),
    }
    return Diagnosis(cause, sentences[cause])


def area_bound(trace: Trace) -> tuple[float, pd.DataFrame]:
    """Return the least time for all tasks, if they may be divided freely between resources.

    Also return each kind's `actual` and `ideal` share on each resource. A kind can go only where
    it was seen, since its duration elsewhere is unknown.
    """
    alike = trace.tasks.groupby(["kind", "resource"])["seconds"]
    split = alike.agg(["mean", "count"]).reset_index()
    counts = split.groupby("kind")["count"].transform("sum")
    threads = trace.workers.groupby("resource")["threads"].sum()
    whole = (split["mean"] * counts).to_numpy()  # a kind's seconds if all of it ran there
    unit = whole.max() or 1
    loads = [(split["resource"] == name) * whole / unit / count for name, count in threads.items()]
    codes, names = pd.factorize(split["kind"])
    kinds = coo_array((np.ones(len(split)), (codes, split.index)), (len(names), len(split) + 1))
    solution = linprog(
        np.append(np.zeros(len(split)), 1),  # the shares, and then the time
        A_ub=np.column_stack([loads, -np.ones(len(loads))]),
        b_ub=np.zeros(len(loads)),
        A_eq=kinds,
        b_eq=np.ones(len(names)),
    ).x
    shares = split[["kind", "resource"]].assign(actual=split["count"] / counts, ideal=solution[:-1])
    return float(max(np.dot(load, solution[:-1]) for load in loads) * unit), shares


def critical_path(trace: Trace) -> tuple[float, list[int]]:
    """Return the seconds of the longest chain of dependencies, and its tasks' rows in order."""
    lengths: list[float] = trace.tasks["seconds"].tolist()
    before: dict[int, int] = {}
    for row in trace.order:
        if parents := trace.parents[row]:
            before[row] = max(parents, key=lengths.__getitem__)
            lengths[row] += lengths[before[row]]
    chain = [int(np.argmax(lengths))]
    while chain[-1] in before:
        chain.append(before[chain[-1]])
    return lengths[chain[0]], chain[::-1]


def outliers(trace: Trace) -> pd.Series:
    """Return whether each task is longer than Q3 + 1.5 IQR of its kind and resource."""
    alike = trace.tasks.groupby(["kind", "resource"])["seconds"]
    low, high = (alike.transform("quantile", share) for share in (0.25, 0.75))
    return trace.tasks["seconds"] > high + 1.5 * (high - low) + trace.rounding


def what_changed(before: Account, after: Account, name: str) -> str:
    """Say which loss grew most since a run on fewer threads, whose `name` may be "1 worker"."""
    # Ideally, every part of the threads' time would stay as it was, and be shared by more.
    ideal = before.makespan * before.threads / after.threads
    said = (
        f"This trace took {after.makespan:.3g} s, against {before.makespan:.3g} s on {name} "
        f"and {ideal:.3g} s if the work were shared perfectly"
    )
    if after.makespan - ideal < _NEARLY_IDEAL * after.makespan:
        return f"{said}, so the added threads were well used."
    old, new = _parts(before), _parts(after)
    added = {part: (new[part] - old[part]) / after.threads for part in new}
    main = max(added, key=added.__getitem__)
    return f"{said}. The main loss, of {added[main]:.2g} s, is that {_CAUSES[main]}."


def _parts(run: Account) -> dict[str, float]:
    """Return the threads' seconds, with the time in which all stood still counted apart."""
    parts = dict(run.seconds)
    parts["standstill"] = min(parts["nothing_ready"], run.standstill * run.threads)
    parts["nothing_ready"] -= parts["standstill"]
    return parts
