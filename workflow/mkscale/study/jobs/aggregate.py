"""The job that writes a study's tables."""

from pathlib import Path

from mkscale.csv_files import write_table
from mkscale.files import read_json, write_json
from mkscale.study.analysis.tables import (
    model_table,
    profile_table,
    runs_table,
    scaling_table,
    summary_table,
    traces_table,
)
from mkscale.study.jobs.runner import run_job
from mkscale.study.layout import Layout, Spec
from mkscale.study.provenance import Stamps
from mkscale.study.records import result_of


def aggregate(spec: Spec, summary: Path) -> None:
    """Gather a study's records into tables, and keep its resolved config beside them."""
    cell_list, layout = read_json(Path(spec["cell_list"]), "study"), Layout(summary.parent)
    stamps = Stamps(layout)
    results = [result_of(entry, stamps, lenient=spec["lenient"]) for entry in cell_list["cells"]]
    write_table(runs := runs_table(results), layout.runs)
    write_table(cells := summary_table(runs), summary)
    write_table(traces_table(cells, layout), layout.traces)
    write_table(profile_table(results), layout.profile)
    write_table(scaling_table(cells), layout.scaling)
    write_table(model_table(runs), layout.model)
    listed = [
        {key: result.entry[key] for key in ("cell", "axes", "params", "sweeps", "skipped")}
        | {"fingerprint": result.record and result.record["fingerprint"]}
        for result in results
    ]
    write_json(layout.study, "study", {"config": cell_list["config"], "cells": listed})


if __name__ == "__main__":
    run_job(aggregate, [], ["summary"])
