from pathlib import Path

from mkscale.data.store import Store
from mkscale.data.targets import Samples, read_targets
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
        samples = Samples.of(source_of(spec)) if spec["source"] else Samples.numbered(len(order))
        path, column = Path(spec["table"] or spec["source"]), spec["column"] or spec["target_key"]
        measured = read_targets(path, column, samples)
        print("The first pairs:", measured.first_pairs)
        values = measured.values[order].tolist()
    write_json(targets, "targets", {"values": values})


if __name__ == "__main__":
    run_job(collect_targets, ["structures", "labels"], ["targets"])
