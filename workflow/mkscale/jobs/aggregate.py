from pathlib import Path

from mkscale.analysis.profile import profile_table
from mkscale.analysis.runs import runs_table
from mkscale.analysis.scaling.series import model_table, scaling_table
from mkscale.analysis.summary import summary_table
from mkscale.analysis.traces.sweep import traces_table
from mkscale.csv_files import write_table
from mkscale.files import read_json, write_json
from mkscale.jobs.runner import Spec, run_job
from mkscale.study.layout import Layout


def aggregate(spec: Spec, summary: Path) -> None:
    """Gather a study's records into tables, and keep its resolved config beside them."""
    planned, layout = read_json(Path(spec["study"]), "study"), Layout(summary.parent)
    write_table(runs := runs_table(planned), layout.runs)
    write_table(cells := summary_table(runs), summary)
    write_table(traces_table(cells, layout), layout.traces)
    write_table(profile_table(planned), layout.profile)
    write_table(scaling_table(cells), layout.scaling)
    write_table(model_table(runs), layout.model)
    write_json(layout.study, "study", planned)


if __name__ == "__main__":
    run_job(aggregate, "summary")
