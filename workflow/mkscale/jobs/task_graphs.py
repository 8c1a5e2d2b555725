from mkscale.jobs.runner import run_job
from mkscale.report.task_graphs import draw_task_graphs

if __name__ == "__main__":
    run_job(draw_task_graphs, [], ["png", "pdf"])
