from mkscale.jobs.runner import run_job
from mkscale.measure.timed_cell import measure_cell

if __name__ == "__main__":
    run_job(
        measure_cell, ["structures", "rechunked", "targets", "reference"], ["record", "holdout"]
    )
