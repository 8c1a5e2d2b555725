from mkscale.study.jobs.runner import run_job
from mkscale.study.report.figures.task_graphs import draw_task_graphs

if __name__ == "__main__":
    run_job(draw_task_graphs, [], ["png", "pdf"])
