"""The main cause of a run's lost time, in a sentence, with what to try."""

import math
from typing import NamedTuple

from mkscale.analysis.traces.lost_time import Account
from mkscale.analysis.traces.reading import Trace

_LEAST_LOSS = 0.15  # of all threads' time
_SHORT_TASK_SECONDS = 0.01  # Dask needs some milliseconds for each


class Diagnosis(NamedTuple):
    cause: str
    sentence: str


def diagnose(
    trace: Trace, account: Account, chunks: int | None = None, slowdown: float | None = None
) -> Diagnosis:
    """`slowdown` is the tasks' seconds against those of the same work on one worker."""
    losses = dict(account.seconds)
    whole, computing = sum(losses.values()) or 1, losses.pop("computing")
    losses["slower_tasks"] = computing * max(0, 1 - 1 / slowdown) if slowdown else 0
    main = max(losses, key=losses.__getitem__)
    lost = f"{losses[main] / whole:.0%} of the time"
    if sum(losses.values()) < _LEAST_LOSS * whole:
        return Diagnosis(
            "none",
            f"The workers computed for {computing / whole:.0%} of the time, so little was lost.",
        )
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
        return _why_nothing_was_ready(trace, account, chunks, lost)
    if (typical := trace.tasks["seconds"].median()) < _SHORT_TASK_SECONDS:
        return Diagnosis(
            "short_tasks",
            f"Tasks of about {1000 * typical:.2g} ms are too short for Dask, and handing them out "
            f"took {lost}. Use fewer chunks, or more samples.",
        )
    if trace.threads == 1 or computing < 0.5 * trace.makespan:  # so none was busy instead
        advice = "Look for a busy scheduler, or for results that are slow to load or to send."
        return Diagnosis("dispatch", f"Ready tasks were not started for {lost}. {advice}")
    return Diagnosis(
        "placement",
        f"Ready tasks waited for busy workers while others idled, for {lost}. Try work stealing, "
        "another worker saturation, or more chunks.",
    )


def _why_nothing_was_ready(
    trace: Trace, account: Account, chunks: int | None, lost: str
) -> Diagnosis:
    tasks, threads, loss = trace.tasks, trace.threads, account.seconds["nothing_ready"]
    kinds = tasks.groupby("kind")["seconds"]
    heaviest = str(kinds.sum().idxmax())
    count = chunks or int(kinds.size()[heaviest])
    pieces = _counted(count, "chunk" if chunks else f"'{heaviest}' task")
    hands = _counted(threads, "worker" if threads == len(trace.workers) else "thread")
    alike = tasks.groupby(["kind", "resource"])["seconds"]
    excess = tasks["seconds"] - alike.transform("quantile", 0.5, "lower")
    own = set(tasks.index[tasks["kind"] == heaviest])
    chained = not chunks and 2 * sum(not own.isdisjoint(trace.parents[row]) for row in own) >= count
    slowest = tasks.iloc[int(excess.argmax())]
    waves = -(-count // threads)
    # The thread-seconds that each explanation would account for.
    explained = {
        "few_chunks": max(0, threads - count) * trace.makespan,
        "slow_task": excess.max() * (threads - 1) * (2 * excess.max() > slowest["seconds"]),
        "uneven_chunks": (count > threads)
        * (waves * threads - count)
        * kinds.sum()[heaviest]
        / count,
        "client": account.standstill * threads,
        "dependencies": math.inf if chained else loss / 3,
    }
    cause = max(explained, key=explained.__getitem__)
    sentences = {
        "few_chunks": f"{pieces} cannot occupy {hands}. Use at least {threads}, or fewer workers.",
        "slow_task": (
            f"One slow task, {slowest['key']}, took {slowest['seconds']:.3g} s where its kind "
            f"takes {slowest['seconds'] - excess.max():.3g} s, and the others waited for it. "
            "Look at its data and its node, or use smaller chunks."
        ),
        "uneven_chunks": f"{pieces} do not divide evenly among {hands}. Try {waves * threads}.",
        "client": (
            f"No task was ready or running for {account.standstill / trace.makespan:.0%} of the "
            "time, while the client and the scheduler prepared the next step. The work is too "
            f"small for that cost: use more samples{', or fewer workers' * (threads > 1)}."
        ),
        "dependencies": (
            f"Workers waited for each other's results for {lost}. More will not help; use fewer, "
            "or more samples."
        ),
    }
    return Diagnosis(cause, sentences[cause])


def _counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"
