from pathlib import Path

from mkscale.data.store import Store, rechunk
from mkscale.jobs.runner import Spec, run_job


def rechunk_prefix(spec: Spec, header: Path) -> None:
    """Copy a store's first samples into exactly the number of chunks asked for."""
    source = Store(Path(spec["inputs"]["structures"]).parent)
    rechunk(source, header.parent, spec["samples"], spec["chunks"])


if __name__ == "__main__":
    run_job(rechunk_prefix, "header")
