"""A page with interactive traces, as one HTML file that needs no network."""

import base64
import gzip
import json
import re
from collections.abc import Sequence
from itertools import cycle, product
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
import pandas as pd
from plotly.offline import get_plotlyjs

from mkscale.files import replacing
from mkscale.study.analysis import lost_time
from mkscale.study.analysis.traces import Trace, lanes

_FOLDER = Path(__file__).with_name("templates")
_BINS = 240
_FEWEST_TASKS, _MOST_COLOURS = 50, 80
_FIRST_COLOURS = ["#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00"]  # Okabe and Ito
_SENSITIVITY = [3, 4, 2]  # of the eye to red, green and blue


class ShownTrace:
    """A trace as trace.js draws it: compressed JSON, with fewer tasks if it would be too large.

    `label` names it in the menus, and `about` stands above its chart. `side` is "first" or
    "second" if the page opens with it there.
    """

    def __init__(
        self, trace: Trace, label: str, about: str, side: str, most_bytes: float = np.inf
    ) -> None:
        self.label, self.side = label, side
        self.seconds_by_kind = trace.tasks.groupby("kind")["seconds"].sum()
        self.packed = _packed(trace, about, most_bytes)


def write_trace_page(path: Path, traces: Sequence[Trace], labels: Sequence[str]) -> None:
    """Write a page of one trace, or of two side by side."""
    shown = [
        ShownTrace(trace, label, lost_time.diagnose(trace, lost_time.account(trace)).sentence, side)
        for trace, label, side in zip(traces, labels, ["first", "second"], strict=False)
    ]
    write_page(path, "page.html", title=f"Trace of {labels[0]}", traces=shown)


def write_page(path: Path, template: str, **content: Any) -> None:
    """Fill in page.html, or a template that extends it. It needs a `title` and `traces`."""
    loader = jinja2.FileSystemLoader(_FOLDER)
    jinja = jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True, lstrip_blocks=True)
    jinja.globals["text_of"] = lambda name: (_FOLDER / name).read_text("utf-8")
    page = jinja.get_template(template).render(content, plotly=get_plotlyjs, colours=_kind_colours)
    with replacing(path) as partial:
        partial.write_text(page, encoding="utf-8", errors="backslashreplace")


def _kind_colours(traces: Sequence[ShownTrace]) -> list[tuple[str, str]]:
    """Give each kind one colour for the whole page. Those that took longest get the clearest."""
    seconds = pd.concat([trace.seconds_by_kind for trace in traces]).groupby(level=0).sum()
    kinds = seconds.sort_values(ascending=False, kind="stable").index
    pool = np.array(list(product(range(0, 256, 17), repeat=3)))
    brightness = pool @ [0.3, 0.59, 0.11]
    pool = pool[(brightness > 70) & (brightness < 200)]  # They show on white and on black.
    chosen = [np.array(list(bytes.fromhex(colour[1:]))) for colour in _FIRST_COLOURS]
    while len(chosen) < min(len(kinds), _MOST_COLOURS):  # each as far as can be from those before
        distances = ((pool[:, None] - chosen) ** 2 @ _SENSITIVITY).min(axis=1)
        chosen.append(pool[distances.argmax()])
    return list(zip(kinds, cycle(f"#{bytes(colour.tolist()).hex()}" for colour in chosen)))


def _packed(trace: Trace, about: str, most_bytes: float) -> str:
    length, chain = lost_time.critical_path(trace)
    tasks = trace.tasks.assign(lane=lanes(trace.tasks), outlier=lost_time.outliers(trace))
    needed = (tasks.groupby("worker")["lane"].max() + 1).reindex(trace.workers.index, fill_value=1)
    heights = np.maximum(trace.workers["threads"], needed)
    workers = trace.workers.assign(first=heights.cumsum() - heights, lanes=heights)
    workers["idleness"] = lost_time.account(trace).idleness.round(1)
    tasks["lane"] += tasks["worker"].map(workers["first"])
    bound, split = lost_time.area_bound(trace)
    shared = {
        "about": about,
        "bounds": {"makespan": trace.makespan, "area bound": bound, "critical path": length},
        "workers": workers[["node", "first", "lanes", "idleness"]].reset_index().to_dict("records"),
        "split": split.round(3).to_dict("records") if split["resource"].nunique() > 1 else [],
        "series": _series(trace),
        "count": len(tasks),
    }
    # The critical path is kept first, and then the longest tasks.
    ranked = np.lexsort([-tasks["seconds"].to_numpy(), ~tasks.index.isin(chain)])
    count = len(tasks)
    while True:
        content = shared | _tasks(trace, tasks, np.sort(ranked[:count]), chain)
        text = json.dumps(content, separators=(",", ":"))
        packed = base64.b64encode(gzip.compress(text.encode(), 6, mtime=0)).decode()
        if len(packed) <= most_bytes or count <= _FEWEST_TASKS:
            return packed
        count = max(_FEWEST_TASKS, int(0.85 * count * most_bytes / len(packed)))


def _tasks(trace: Trace, tasks: pd.DataFrame, rows: np.ndarray, chain: list[int]) -> dict[str, Any]:
    """Return the tasks in `rows`, as a list for each of their fields."""
    kept, places = tasks.iloc[rows], {row: place for place, row in enumerate(rows.tolist())}
    kinds = pd.Categorical(kept["kind"])

    def microseconds(seconds: pd.Series) -> list[int]:
        return (1e6 * seconds).round().astype(int).tolist()

    return {
        "kinds": kinds.categories.tolist(),
        "kind": kinds.codes.tolist(),
        "key": [re.sub(r"([0-9a-f]{6})[0-9a-f-]{20,}", r"\1…", key) for key in kept["key"]],
        "lane": kept["lane"].tolist(),
        "start": microseconds(kept["start"]),
        "length": microseconds(kept["seconds"]),
        "queued": microseconds(kept["start"] - kept["ready"]),
        # As distances back, which compress well.
        "parents": [
            [places[row] - places[p] for p in trace.parents[row] if p in places] for row in places
        ],
        "outliers": np.flatnonzero(kept["outlier"]).tolist(),
        "chain": [places[row] for row in chain if row in places],
    }


def _series(trace: Trace) -> dict[str, Any]:
    """Return the lines of the panels below the chart."""
    tasks, transfers = trace.tasks, trace.transfers
    edges = np.linspace(0, trace.makespan or 1, _BINS + 1)
    middles = (edges[1:] + edges[:-1]) / 2
    memory = [
        np.interp(middles, own["time"], own["bytes"]) for _, own in trace.memory.groupby("worker")
    ]
    passes = tasks.dropna(subset="pass").groupby("pass").agg({"start": "min", "end": "max"})
    series = {
        "submitted": lost_time.open_at(middles, tasks["submitted"], tasks["end"]),
        "ready": lost_time.open_at(middles, tasks["ready"], tasks["start"]),
        "gflops": _rates(edges, tasks, "flops") / 1e9,
        "bandwidth": _rates(edges, transfers, "bytes") / 1e6,
        "memory": np.sum(memory, axis=0) / 1e9 if memory else [],
    }
    rounded = {name: [float(f"{value:.3g}") for value in values] for name, values in series.items()}
    return {**rounded, "passes": passes.reset_index().round(6).to_numpy().tolist()}


def _rates(edges: np.ndarray, spans: pd.DataFrame, column: str) -> np.ndarray:
    """Return the rate in each bin, with every amount spread evenly over its span, if known."""
    spans = spans.dropna(subset=column)
    if spans.empty:
        return np.empty(0)
    starts = spans["start"].to_numpy()
    ends = np.maximum(spans["end"].to_numpy(), starts + 1e-6)
    rates, times = spans[column].to_numpy() / (ends - starts), np.concatenate([starts, ends])
    order = np.argsort(times)
    levels = np.cumsum(np.concatenate([rates, -rates])[order])
    totals = np.concatenate([[0], np.cumsum(levels[:-1] * np.diff(times[order]))])
    amounts = np.diff(np.interp(edges, times[order], totals))
    return np.where(amounts > 1e-9 * totals[-1], amounts, 0) / np.diff(edges)
