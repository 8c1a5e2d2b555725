"""From a cell's spec to its record."""

import csv
import os
import signal
import tempfile
from functools import partial
from pathlib import Path

from mkscale.errors import InputError
from mkscale.files import replacing, write_json
from mkscale.measure.environment import cell_environment
from mkscale.measure.provenance import provenance
from mkscale.measure.supervisor import Link, supervise
from mkscale.study.axes import Cell
from mkscale.study.job import Spec
from mkscale.study.machine import Machine


def measure_cell(spec: Spec, record: Path, holdout: Path) -> None:
    """Time one cell on a Dask cluster of its own."""
    cell = Cell(**spec["axes"])
    if obstacle := Machine.here(spec.get("cores")).obstacle(cell):
        raise InputError(f"Cell {spec['cell']} cannot be timed as asked: {obstacle}.")
    environment = cell_environment(cell.threads)
    os.environ.update(environment)
    # Workers are killed when done, and Python would warn as it clears away their locks.
    os.environ["PYTHONWARNINGS"] = "ignore:resource_tracker:UserWarning"
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that cleaning up happens
    machine = provenance(cell.engine)
    with tempfile.TemporaryDirectory(prefix="mkscale-") as scratch:
        outcome = supervise(
            partial(_drive, spec=spec, scratch=Path(scratch)),
            timeout=spec["timeout"],
            worker_limit=spec["memory_limit_bytes"],
        )
    result = {"repeats": [], **outcome.result}
    columns = result.pop("holdout", None) or {"sample": []}
    with replacing(holdout) as path, path.open("w", newline="") as file:
        csv.writer(file).writerows([columns, *zip(*columns.values(), strict=True)])
    content = {
        "cell": spec["cell"],
        "status": outcome.status,
        "reason": outcome.reason,
        "settings": spec["axes"] | {key: spec[key] for key in ("repeats", "held_out", "model")},
        **{key: spec[key] for key in ("timeout", "code_hash", "fingerprint")},
        **machine,
        "environment": environment,
        **result,
    }
    write_json(record, "record", content)


def _drive(link: Link, spec: Spec, scratch: Path) -> None:
    from mkscale.measure.driver import run_cell  # only the child pays for these imports

    run_cell(link, spec, scratch)
