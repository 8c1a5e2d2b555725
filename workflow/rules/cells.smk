rule check_node:
    """Try a cluster's nodes or a user's engine once, so that one fault does not fail every cell."""
    output:
        passed=RESULTS / f"stamps/checks/{{check}}.{STUDY.checks.token}.txt",
    log:
        RESULTS / "logs/check/{check}.log",
    wildcard_constraints:
        check="|".join(map(re.escape, STUDY.checks.open)) or "(?!)",
    priority: 1  # A fault should show before the data is made.
    conda:
        STUDY.environment(STUDY.checks.open, "../../envs/cpu.yaml")
    threads: 1
    resources:
        **ASK.of_site("check"),
        mem_mb=ASK.mem_mb,
        runtime=ASK.runtime,
        nodes=ASK.nodes,
        gpu=ASK.gpu,
    params:
        mkscale_job="check_node",
        python=STUDY.python,
        options=lambda wildcards: shlex.join(STUDY.checks.options[wildcards.check]),
    shell:
        "{params.python} -m mkscale.study.jobs.check_node {wildcards.check} {output.passed:q}"
        " {params.options} > {log:q} 2>&1"


# The rules run_cpu and run_gpu. A cell's name finds its request in study/plan.py, from which
# `recipes.cell` makes its settings. `params.command` hands those to study/jobs/run_cell.py.
for device in ("cpu", "gpu"):

    rule:
        """Time one cell, on CPU workers or on workers that each have a GPU or a share of one."""
        name:
            f"run_{device}"
        input:
            unpack(cell_inputs),
        output:
            record=RESULTS / "cells/{cell}/record.json",
            holdout=RESULTS / "cells/{cell}/holdout.csv",
        log:
            RESULTS / "logs/run/{cell}.log",
        wildcard_constraints:
            cell=STUDY.cells_pattern(device),
        group:
            STUDY.pack
        conda:
            STUDY.environment(STUDY.cells_on(device), f"../../envs/{device}.yaml")
        threads: STUDY.threads
        resources:
            **ASK.of_site(f"run_{device}"),
            mem_mb=ASK.mem_mb,
            runtime=ASK.runtime,
            nodes=ASK.nodes,
            gpu=ASK.gpu,
        params:
            **STUDY.params("run_cell", cell_recipe),
        shell:
            "{params.command} --structures {input.structures:q} --rechunked {input.rechunked:q}"
            " --targets {input.targets:q} --reference {input.reference:q}"
            " --record {output.record:q} --holdout {output.holdout:q} > {log:q} 2>&1"
