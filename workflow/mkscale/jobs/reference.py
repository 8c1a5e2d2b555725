from mkscale.jobs.runner import run_job
from mkscale.measure.reference import write_reference

if __name__ == "__main__":
    run_job(write_reference, ["structures", "targets"], ["reference"])
