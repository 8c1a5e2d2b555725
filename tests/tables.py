"""Studies whose records are made up, for testing tables and figures."""

import json

from mkscale.files import write_json
from mkscale.jobs.aggregate import aggregate


def made_up_record(job, times, *, cpu="Test CPU", status="ok", more=None, **repeat):
    accuracy = {"r2": 0.9, "mae": 1.0, "r2_volume_fraction": 0.5, "singular_value_error": 1e-7}
    repeat = {"peak_memory_bytes": 10**9, "converged": True, **accuracy, **repeat}
    content = {"fingerprint": job.fingerprint, "timeout": None, "cpu_model": cpu}
    content |= {"status": status, "reason": None, "hosts": 1, **(more or {})}
    write_json(
        job.output, "record", content | {"repeats": [repeat | {"seconds": t} for t in times]}
    )


def build_tables(plan):
    layout = plan.layout
    aggregate(json.loads(plan.tables.spec(layout)), layout.summary)
