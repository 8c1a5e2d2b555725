"""Bounds on a run's makespan, and its unusual tasks."""

import numpy as np
import pandas as pd
from scipy.optimize import linprog
from scipy.sparse import coo_array

from mkscale.analysis.traces.reading import Trace


def area_bound(trace: Trace) -> tuple[float, pd.DataFrame]:
    """The least time in which the tasks fit, if they may be divided freely between resources.

    Also each kind's `actual` and `ideal` share on each resource. A kind can go only where it was
    seen, since its duration elsewhere is unknown.
    """
    split = (
        trace.tasks.groupby(["kind", "resource"])["seconds"].agg(["mean", "count"]).reset_index()
    )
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
    """The longest chain of dependencies: its seconds, and its tasks' rows from the first."""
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
    """Whether each task is longer than Q3 + 1.5 IQR of its kind and resource."""
    alike = trace.tasks.groupby(["kind", "resource"])["seconds"]
    low, high = (alike.transform("quantile", share) for share in (0.25, 0.75))
    return trace.tasks["seconds"] > high + 1.5 * (high - low) + trace.rounding
