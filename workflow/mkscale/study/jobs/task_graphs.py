from mkscale.study.figures import TASK_GRAPHS
from mkscale.study.jobs.plot import plot
from mkscale.study.jobs.runner import run_job

if __name__ == "__main__":
    run_job(lambda spec, *paths: plot(spec | {"kind": TASK_GRAPHS}, *paths), [], ["png", "pdf"])
