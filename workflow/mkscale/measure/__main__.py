from mkscale.measure.cell import measure_cell
from mkscale.study.job import run_job

if __name__ == "__main__":
    run_job(measure_cell, "record", "holdout")
