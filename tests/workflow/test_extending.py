"""The examples of docs/extending.md."""

import re

import pandas as pd
import yaml

from studies import CELLS, ROOT, two_datasets

PAGE = (ROOT / "docs/extending.md").read_text()
OWN_RULE, MODULE = re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)
USER = yaml.safe_load(re.search(r"```yaml\n(user:.*?)```", PAGE, re.DOTALL)[1])


def test_a_rule_of_the_users_own(finished, tmp_path):
    project = finished.copy(tmp_path / "plain")  # Snakemake misquotes odd paths for a run: block
    with (project.folder / "Snakefile").open("a") as file:
        file.write(f"\n{OWN_RULE}")
    project.configure(two_datasets() | USER)
    assert "run_cpu" not in project.snakemake("results/fastest.csv")
    expected = project.summary()["median_seconds"].nsmallest(USER["user"]["fastest"])
    assert pd.read_csv(project.results / "fastest.csv")["cell"].tolist() == list(expected.index)


def test_a_users_rule_has_its_own_wildcards_and_may_need_a_study_with_skipped_cells(
    finished, tmp_path
):
    project = finished.copy(tmp_path / "plain")
    config = two_datasets()
    config["sweeps"].append(config["sweeps"][0] | {"workers": 9999, "worker_saturation": 1e999})
    (project.folder / "mine.yaml").write_text(yaml.safe_dump(config))
    with (project.folder / "Snakefile").open("a") as file:
        file.write(
            'rule mine:\n    input: cell_records\n    output: "results/figures/my_{part}.png"\n'
            "    run: Path(output[0]).write_text(str(len(input)))\n"
        )
    project.snakemake("results/figures/my_plot.png")
    assert (project.results / "figures/my_plot.png").read_text() == str(len(CELLS))


def test_a_module_with_a_prefix_locally_and_under_a_profile(project):
    (project.folder / "Snakefile").write_text(MODULE)
    (project.folder / "scaling").mkdir()
    results = project.results.rename(project.folder / "scaling/results")
    (project.folder / "config.yaml").write_text(
        yaml.safe_dump({"scaling": two_datasets(repeats=2)})
    )
    project.configure({"other": "keys"})
    project.snakemake("scaling/results/figures/parity_small.png", succeeds=False)
    project.snakemake(*project.suggested())  # since Snakemake has no notes on the moved results
    assert pd.read_csv(results / "summary.csv")["repeats"][0] == 2
    assert not project.results.exists()
    pending = project.pending("--profile", "profiles/pbs", cores=None)
    assert "pbs_small_fit_spectral_n60_c2_w1" in pending["scaling_run_cpu"]
    assert "scaling_synthesize" not in pending
    assert "qsub -N scaling_run_cpu.pbs_small" in project.output
    assert "qsub -N scaling_plot" not in project.output
