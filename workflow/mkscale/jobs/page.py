from mkscale.jobs.runner import run_job
from mkscale.report.page.study import write_report

if __name__ == "__main__":
    run_job(write_report, [], ["page"])
