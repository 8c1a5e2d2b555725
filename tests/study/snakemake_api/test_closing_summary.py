from in_process import Study
from mkscale.files import write_json
from mkscale.study.snakemake_api.execution import closing_summary
from studies import small_study
from tables import build_tables, made_up_record


def test_a_dataset_that_nothing_predicts_is_suspected_of_mispairing(folder):
    scores = {"shuffled": (-0.3, 0.02), "one-fraction": (0.9, 0), "overfitted": (-40, 0.8)}
    datasets = dict.fromkeys([*scores, "solved"], small_study()["datasets"]["small"])
    study = Study(small_study({"dataset": list(datasets)}, datasets=datasets))
    for name, (_, alone) in scores.items():
        write_json(
            study.layout.targets(name), "targets", {"volume_fraction_r2": alone, "values": [0] * 60}
        )
    write_json(study.layout.targets("solved"), "targets", {})
    for job in study.cells.values():
        r2, alone = scores.get(job.cell.dataset, (-1, -1))
        made_up_record(job, [1], r2=r2, r2_volume_fraction=alone)
    build_tables(study)
    lines = closing_summary(study.layout, []).split("\n")
    (warning,) = [line for line in lines if "mispaired" in line]
    assert "the targets of shuffled," in warning
