rule reference:
    """Compute, untimed, the float64 PCA and the R² that cells are judged against."""
    input:
        STUDY.inputs(REFERENCE),
    output:
        reference=REFERENCE,
    log:
        LAYOUT.log("reference", "{dataset}_n{samples}"),
    conda:
        "../../envs/cpu.yaml"
    threads: 4  # it holds up to 3 GB, so few should run at once
    params:
        spec=STUDY.spec(REFERENCE),
    shell:
        '"$PYTHON" -m mkscale.jobs.reference {params.spec:q} {output.reference:q} > {log:q} 2>&1'


rule run_cpu:
    """Time one cell on CPU workers."""
    input:
        STUDY.inputs(RECORD),
    output:
        record=RECORD,
        holdout=LAYOUT.holdout("{cell}"),
    log:
        LAYOUT.log("run", "{cell}"),
    wildcard_constraints:
        cell=STUDY.cells_pattern("cpu"),
    conda:
        STUDY.cell_environment
    threads: STUDY.cell_cores
    params:
        spec=STUDY.spec(RECORD),
    shell:
        '"$PYTHON" -m mkscale.jobs.run_cell {params.spec:q} {output.record:q} {output.holdout:q}'
        " > {log:q} 2>&1"


rule run_gpu:
    """Time one cell on workers that each have a GPU, or a share of one."""
    input:
        STUDY.inputs(RECORD),
    output:
        record=RECORD,
        holdout=LAYOUT.holdout("{cell}"),
    log:
        LAYOUT.log("run", "{cell}"),
    wildcard_constraints:
        cell=STUDY.cells_pattern("gpu"),
    conda:
        "../../envs/gpu.yaml"
    threads: STUDY.cell_cores
    params:
        spec=STUDY.spec(RECORD),
    shell:
        '"$PYTHON" -m mkscale.jobs.run_cell {params.spec:q} {output.record:q} {output.holdout:q}'
        " > {log:q} 2>&1"
