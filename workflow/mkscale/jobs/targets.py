from pathlib import Path

from mkscale.data.store import Store
from mkscale.data.targets import read_array_targets, read_table_targets
from mkscale.files import read_json, write_json
from mkscale.jobs.ingest import source_of
from mkscale.jobs.runner import run_job
from mkscale.study.spec import Spec, input_of


def collect_targets(spec: Spec, targets: Path) -> None:
    """Write a dataset's targets in the order of its store."""
    if "labels" in spec["inputs"]:
        parts = map(Path, spec["inputs"]["labels"])
        values = [value for part in parts for value in read_json(part, "targets")["values"]]
    else:
        order = Store(input_of(spec, "structures").parent).column("sample")
        if spec["table"]:
            names = source_of(spec).names if spec["source"] else list(map(str, range(len(order))))
            measured = read_table_targets(Path(spec["table"]), spec["column"], names).values
        else:
            measured = read_array_targets(Path(spec["source"]), spec["target_key"], len(order))
        values = measured[order].tolist()
    write_json(targets, "targets", {"values": values})


if __name__ == "__main__":
    run_job(collect_targets, ["structures", "labels"], ["targets"])
