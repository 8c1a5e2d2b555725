"""Reading and checking a trace's tables, and exporting them for Perfetto."""

import heapq
import io
import json
import re
from dataclasses import dataclass
from graphlib import CycleError, TopologicalSorter
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from mkscale.csv_files import unguarded
from mkscale.errors import InputError
from mkscale.files import read_json
from mkscale.io.tables import number_in, read_text

_MOST_TITLE_LINES = 20
_TIMES = ["submitted", "ready", "start", "end", "joined", "time"]
_NUMBERS = [*_TIMES, "pass", "flops", "bytes", "threads"]
# Each table's columns: those that it must have, and the others.
_COLUMNS = {
    "tasks": ("key kind worker resource start end depends_on", "node submitted ready pass flops"),
    "workers": ("worker resource threads", "node joined"),
    "transfers": ("worker start end bytes", "source"),
    "memory": ("worker time bytes", ""),
}


@dataclass(frozen=True)
class Trace:
    """The tables of one traced run. Times count from the first task's start."""

    tasks: pd.DataFrame  # with `seconds`, and a `ready` and `submitted` for every task
    workers: pd.DataFrame  # indexed by worker
    transfers: pd.DataFrame
    memory: pd.DataFrame
    parents: list[list[int]]  # the rows of each task's dependencies
    order: list[int]  # each task after its dependencies
    rounding: float  # by how much equal durations can differ, as end less start
    seconds: float | None  # of the whole traced block, if that was noted

    @property
    def makespan(self) -> float:
        return float(self.tasks["end"].max())

    @property
    def threads(self) -> int:
        return int(self.workers["threads"].sum())


def read_trace(path: Path) -> Trace:
    """Read tasks.csv, or its folder, with any other tables that lie beside it."""
    path = path / "tasks.csv" if path.is_dir() else path
    header = path.with_name("trace.json")
    seconds = read_json(header, "trace").get("seconds") if header.exists() else None
    tasks = _read(path, "tasks")
    workers, transfers, memory = (
        _read(path.with_name(f"{name}.csv"), name) for name in ("workers", "transfers", "memory")
    )
    if tasks.empty:
        raise InputError(f"{path} has no task. Compute something inside the traced block.")
    _refuse(path, tasks, tasks["key"].duplicated(), "repeats the key {key!r}. Make each unique")
    _refuse(path, tasks, tasks["end"] < tasks["start"], "ends at {end}, before its start {start}")
    workers = _workers(path, tasks, workers)
    parents = _parents(path, tasks)
    order = _ordered(path, tasks, parents)
    first, ends = tasks["start"].min(), tasks["end"].to_numpy()
    earliest = pd.Series([max((ends[p] for p in own), default=first) for own in parents])
    tasks["ready"] = np.minimum(tasks["ready"].fillna(earliest), tasks["start"])
    tasks["submitted"] = np.minimum(tasks["submitted"].fillna(first), tasks["ready"])
    rounding = 8 * float(np.spacing(max(abs(first), abs(ends).max())))
    tasks["seconds"] = tasks["end"] - tasks["start"]
    for table in (tasks, workers, transfers, memory):
        table[table.columns.intersection(_TIMES)] -= first
    return Trace(tasks, workers, transfers, memory, parents, order, rounding, seconds)


def _read(path: Path, name: str) -> pd.DataFrame:
    required, optional = (names.split() for names in _COLUMNS[name])
    text = read_text(path) if name == "tasks" or path.exists() else ",".join(required)
    text = re.sub(r"\r+\n?", "\n", text)
    top = text.split("\n", _MOST_TITLE_LINES)[:_MOST_TITLE_LINES]
    header = max(top, key=lambda line: len(set(re.findall(r"\w+", line.lower())) & set(required)))
    above = top.index(header)
    try:
        table = pd.read_csv(
            io.StringIO(text),
            sep=max(",;\t", key=header.count),
            skiprows=above,
            dtype=str,
            keep_default_na=False,
            skip_blank_lines=False,
            skipinitialspace=True,
            index_col=False,
        )
    except ValueError as error:
        raise InputError(f"{path} is not a table: {str(error).strip()}.") from None
    table.columns = table.columns.str.strip().str.lower().str.replace(" ", "_")
    if missing := [column for column in required if column not in table]:
        raise InputError(
            f"{path} has no column {', '.join(missing)}. It needs {', '.join(required)}."
        )
    table = table.loc[:, ~table.columns.duplicated()].reindex(columns=required + optional)
    table = table.astype(object).fillna("").astype(str).apply(lambda column: column.str.strip())
    table = table.assign(line=table.index + above + 2)[(table != "").any(axis=1)]
    for column in required + optional:
        empty = table[column] == ""
        if column in required and column != "depends_on":
            _refuse(path, table, empty, f"has no {column}")
        if column in _NUMBERS:
            # pandas reads the plain numbers at once, and a trace may have a million.
            numbers = pd.to_numeric(table[column], errors="coerce").astype(float)
            if (is_odd := numbers.isna() & ~empty).any():
                numbers[is_odd] = table[column][is_odd].map(number_in)
            wrong = ~(np.isfinite(numbers) | empty)
            _refuse(path, table, wrong, f"has {{{column}!r}} as {column}, which is no number")
            table[column] = numbers
        else:
            table[column] = unguarded(table[column])
    if "resource" in table:
        table["resource"] = table["resource"].str.lower()
        unknown = ~table["resource"].isin(["cpu", "gpu"])
        _refuse(path, table, unknown, "has the resource {resource!r}, not cpu or gpu")
    return table.reset_index(drop=True)


def _refuse(path: Path, table: pd.DataFrame, wrong: pd.Series, problem: str) -> None:
    """Refuse the first `wrong` row, whose fields fill the braces in `problem`."""
    if wrong.any():
        row = table[wrong].iloc[0]
        raise InputError(f"{path}, line {row['line']} {problem.format_map(row.to_dict())}.")


def _workers(path: Path, tasks: pd.DataFrame, listed: pd.DataFrame) -> pd.DataFrame:
    if listed.empty:
        seen = tasks.drop_duplicates("worker")[["worker", "resource", "node"]]
        listed = seen.assign(threads=1, joined=np.nan)
    own = path.with_name("workers.csv")
    _refuse(own, listed, listed["worker"].duplicated(), "repeats the worker {worker!r}")
    is_no_count = (listed["threads"] < 1) | (listed["threads"] % 1 > 0)
    _refuse(own, listed, is_no_count, "has {threads} threads")
    workers = listed.set_index("worker").sort_values("node", kind="stable")
    unknown = ~tasks["worker"].isin(workers.index)
    _refuse(path, tasks, unknown, "names the worker {worker!r}, which workers.csv lacks")
    other = tasks["resource"] != tasks["worker"].map(workers["resource"])
    _refuse(path, tasks, other, "has the resource {resource}, but {worker!r} has the other")
    return workers.astype({"threads": int})


def _parents(path: Path, tasks: pd.DataFrame) -> list[list[int]]:
    rows = {key: row for row, key in enumerate(tasks["key"].tolist())}
    parents = []
    for line, listed in zip(tasks["line"].tolist(), tasks["depends_on"].tolist(), strict=True):
        try:
            parents.append(sorted({rows[key] for key in map(str.strip, listed.split(";")) if key}))
        except KeyError as key:
            raise InputError(
                f"{path}, line {line} depends on {key}, which is no task's key. Add that task, "
                "or remove the dependency."
            ) from None
    return parents


def _ordered(path: Path, tasks: pd.DataFrame, parents: list[list[int]]) -> list[int]:
    try:
        return list(TopologicalSorter(dict(enumerate(parents))).static_order())
    except CycleError as error:
        cycle = " -> ".join(tasks["key"].iloc[error.args[1][:10]])
        raise InputError(f"{path} has a cycle: {cycle}. Remove one of its dependencies.") from None


def lanes(spans: pd.DataFrame) -> np.ndarray:
    """Give each row the first lane of its worker that is free from its start to its end."""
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


def in_chrome_format(trace: Trace) -> str:
    """Return the trace as the JSON that Perfetto opens, with a process for each worker."""
    processes = {worker: number for number, worker in enumerate(trace.workers.index, 1)}
    events: list[dict[str, Any]] = []
    for worker, node in trace.workers["node"].items():
        name = {"name": f"{node} {worker}".strip()}
        events.append({"ph": "M", "name": "process_name", "pid": processes[worker], "args": name})
    transfers = trace.transfers[trace.transfers["worker"].isin(processes)].assign(kind="transfer")
    parts = [(trace.tasks, 1, ["key", "depends_on"]), (transfers, 1001, ["source", "bytes"])]
    for table, first_lane, details in parts:
        for row, lane in zip(table.to_dict("records"), lanes(table).tolist(), strict=True):
            place = {"pid": processes[row["worker"]], "tid": first_lane + lane}
            times = {"ts": 1e6 * row["start"], "dur": 1e6 * (row["end"] - row["start"])}
            arguments = {name: row[name] for name in details}
            events.append({"ph": "X", "name": row["kind"], **place, **times, "args": arguments})
    for worker, time, size in trace.memory[["worker", "time", "bytes"]].itertuples(index=False):
        if worker in processes and time >= 0:
            place = {"pid": processes[worker], "ts": 1e6 * time}
            events.append({"ph": "C", "name": "memory", **place, "args": {"bytes": size}})
    return json.dumps({"traceEvents": events})
