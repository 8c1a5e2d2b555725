"""`mkscale trace`: where a traced Dask run lost its time."""

import json
from argparse import ArgumentParser, Namespace
from typing import Any

from mkscale.cli import arguments
from mkscale.errors import InputError

DESCRIPTION = "Analyse what mkscale.trace(client) saved, or a cell's trace folder."
_MOST_SHOWN = 12


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    tasks = "with the columns key, kind, worker, resource, start, end and depends_on; or its folder"
    add("tasks", type=arguments.path, metavar="TASKS_CSV", help=tasks)
    add("--json", action="store_true", help="print JSON")
    add("--html", type=arguments.path, metavar="FILE", help="also draw it, in an interactive page")
    add("--beside", type=arguments.path, metavar="TASKS_CSV", help="a second run for that page")
    add("--chrome", type=arguments.path, metavar="FILE", help="also export it as JSON for Perfetto")
    arguments.add_force(parser)


def trace(given: Namespace) -> int:
    from mkscale.io.outputs import CHROME_TRACE, TRACE_PAGE, check_outputs
    from mkscale.study.analysis.lost_time import measures
    from mkscale.study.analysis.traces import in_chrome_format, read_trace

    if given.beside and not given.html:
        raise InputError("`beside` is drawn in a page. Add `html`.")
    paths = [given.tasks, given.beside] if given.beside else [given.tasks]
    traces = [read_trace(path) for path in paths]
    inputs = [file for p in paths for file in (p, *(p if p.is_dir() else p.parent).glob("*.csv"))]
    inputs += [path / "trace.json" for path in paths]
    outputs = [(given.html, TRACE_PAGE), (given.chrome, CHROME_TRACE)]
    check_outputs(outputs, [path for path in inputs if path.is_file()], force=given.force)
    found = measures(traces[0])
    print(json.dumps(found, indent=1) if given.json else _in_words(found))
    if given.chrome:
        with CHROME_TRACE.saving(given.chrome) as path:
            path.write_text(in_chrome_format(traces[0]))
    if given.html:
        from mkscale.study.report.trace_page import write_trace_page

        with TRACE_PAGE.saving(given.html) as path:
            write_trace_page(path, traces, list(map(str, paths)))
    return 0


def _in_words(found: dict[str, Any]) -> str:
    from mkscale.study.analysis.lost_time import PARTS

    seconds, chain = found["thread_seconds"], found["critical_tasks"]
    whole = sum(seconds.values()) or 1
    gpu = [row for row in found["split"] if row["resource"] == "gpu"]
    idlest = sorted(found["idleness"].items(), key=lambda pair: -pair[1])
    rows = {
        "Makespan": [f"{found['makespan']:.4g} s"],
        "Area bound": [f"{found['area_bound']:.4g} s"],
        "Critical path": [f"{found['critical_path']:.4g} s in {len(chain)} tasks"],
        "Threads' time": [f"{s / whole:6.1%} {PARTS[p]}" for p, s in seconds.items()],
        "Idleness": [f"{share:5.1f}% {worker}" for worker, share in idlest],
        "On GPUs": [f"{r['actual']:6.1%} of {r['kind']}; ideally {r['ideal']:.1%}" for r in gpu],
        "Outliers": found["outliers"] or ["none"],
        "Diagnosis": [found["diagnosis"]],
    }
    lines = []
    for label, texts in rows.items():
        if len(texts) > _MOST_SHOWN:
            texts = [*texts[:_MOST_SHOWN], f"and {len(texts) - _MOST_SHOWN} more (see --json)"]
        lines += [f"{'' if row else label:<15}{text}" for row, text in enumerate(texts)]
    return "\n".join(lines)
