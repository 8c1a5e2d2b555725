"""The job that makes the copy of a store that cells with equal samples and chunks share."""

from pathlib import Path

from mkscale.io.store import Store, rechunk
from mkscale.study.jobs.runner import run_job
from mkscale.study.layout import Spec, input_of


def rechunk_prefix(spec: Spec, header: Path) -> None:
    """Copy a store's first samples into exactly the number of chunks asked for."""
    source = Store(input_of(spec, "structures").parent)
    rechunk(source, header.parent, spec["samples"], spec["chunks"])


if __name__ == "__main__":
    run_job(rechunk_prefix, ["structures"], ["header"])
