from pathlib import Path

from mkscale.analysis.csv_files import write_table
from mkscale.analysis.runs import runs_table
from mkscale.analysis.summary import summary_table
from mkscale.files import read_json, write_json
from mkscale.study.job import Spec, run_job


def aggregate(spec: Spec, runs: Path, summary: Path, study: Path) -> None:
    """Gather a study's records into tables, and keep its resolved config beside them."""
    planned = read_json(Path(spec["study"]), "study")
    table = runs_table(planned)
    write_table(table, runs)
    write_table(summary_table(table), summary)
    write_json(study, "study", planned)


if __name__ == "__main__":
    run_job(aggregate, "runs", "summary", "study")
