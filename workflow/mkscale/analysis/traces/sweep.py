"""traces.csv: a row for each traced cell, with its bounds, its lost time and the main cause."""

from typing import Any

import pandas as pd

from mkscale.analysis.settings import DISTURBED, counted, settings_in
from mkscale.analysis.traces.change import Run, what_changed
from mkscale.analysis.traces.diagnosis import diagnose
from mkscale.analysis.traces.lost_time import PARTS, account
from mkscale.analysis.traces.metrics import area_bound, critical_path, outliers
from mkscale.analysis.traces.reading import read_trace
from mkscale.study.layout import Layout

_COLUMNS = ["cell", "tasks", "makespan", "area_bound", "critical_path", "outliers", *PARTS]
_COLUMNS += ["task_slowdown", "cause", "diagnosis"]
_SIZES = ["workers", "threads", "nodes", "gpus"]


def traces_table(summary: pd.DataFrame, layout: Layout) -> pd.DataFrame:
    timed = summary[summary["status"] == "ok"].sort_values(["workers", "threads"])
    rows = []
    for _, alike in timed.groupby(settings_in(timed, *_SIZES), dropna=False):
        alone = None  # the tasks' seconds on one worker of one thread, which comes first
        first: tuple[Run, str] | None = None  # the run on the fewest threads, and its cause
        for cell in alike.to_dict("records"):
            if not (path := layout.trace(cell["cell"]) / "tasks.csv").exists():
                continue
            trace = read_trace(path)
            spent = account(trace)
            busy, whole = spent.seconds["computing"], sum(spent.seconds.values())
            alone = busy if trace.threads == 1 else alone
            slowdown = busy / alone if alone else None
            bounds = [trace.makespan, area_bound(trace)[0], critical_path(trace)[0]]
            shares = [seconds / whole for seconds in spent.seconds.values()]
            cause, sentence = diagnose(trace, spent, cell["chunks"], slowdown)
            run = Run(_name(cell), trace.threads, trace.makespan, spent)
            first = first or (run, cause)
            if run.threads > first[0].threads:
                # The client's steps take as long on any number of workers, which is no news.
                news = "" if cause in ("none", "client", first[1]) else f" {sentence}"
                sentence = what_changed(first[0], run) + news
            if DISTURBED in str(cell["flag"]):
                sentence += " Other work disturbed this cell, which may be the real cause."
            verdict = cause, sentence
            counts = len(trace.tasks), int(outliers(trace).sum())
            rows.append([cell["cell"], counts[0], *bounds, counts[1], *shares, slowdown, *verdict])
    return summary[["cell"]].merge(pd.DataFrame(rows, columns=_COLUMNS).astype({"cell": str}))


def _name(cell: dict[Any, Any]) -> str:
    threads = f" of {cell['threads']} threads" if cell["threads"] > 1 else ""
    return counted(cell["workers"], "workers") + threads
