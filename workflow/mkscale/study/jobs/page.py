from mkscale.study.jobs.runner import run_job
from mkscale.study.report.page import write_report

if __name__ == "__main__":
    run_job(write_report, [], ["page"])
