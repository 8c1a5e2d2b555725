import pandas as pd

from mkscale.files import write_json
from mkscale.snakemake_api.last_lines import closing_summary
from mkscale.study.layout import Layout


def test_a_dataset_that_nothing_predicts_is_suspected_of_mispairing(tmp_path):
    layout = Layout(tmp_path)
    scores = {"shuffled": (-0.3, 0.02), "one-fraction": (0.9, 0), "overfitted": (-40, 0.8)}
    for name, (_, alone) in scores.items():
        write_json(layout.targets(name), "targets", {"volume_fraction_r2": alone})
    write_json(layout.targets("solved"), "targets", {})
    scores["solved"] = (-1, -1)
    common = {"status": "ok", "baseline_workers": "", "workers": 1, "engine": "spectral"}
    rows = [
        {"dataset": name, "r2": r2, "r2_volume_fraction": alone, "flag": "", "site": "local"}
        for name, (r2, alone) in scores.items()
    ]
    pd.DataFrame(rows).assign(**common).to_csv(layout.summary, index=False)
    (warning,) = [line for line in closing_summary(layout, []).split("\n") if "mispaired" in line]
    assert "the targets of shuffled," in warning
