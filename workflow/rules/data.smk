rule synthesize:
    """Make periodic two-phase structures from filtered noise."""
    input:
        STUDY.inputs(STRUCTURES),
    output:
        header=STRUCTURES,
    log:
        LAYOUT.log("synthesize", "{dataset}"),
    wildcard_constraints:
        dataset=STUDY.datasets_pattern(synthetic=True),
    conda:
        "../../envs/cpu.yaml"
    params:
        spec=STUDY.spec(STRUCTURES),
    shell:
        '"$PYTHON" -m mkscale.jobs.synthesize {params.spec:q} {output.header:q} > {log:q} 2>&1'


rule ingest:
    """Copy a user's structures. Their content, not their date, is in the spec."""
    input:
        STUDY.inputs(STRUCTURES),
    output:
        header=STRUCTURES,
    log:
        LAYOUT.log("ingest", "{dataset}"),
    wildcard_constraints:
        dataset=STUDY.datasets_pattern(synthetic=False),
    conda:
        "../../envs/cpu.yaml"
    params:
        spec=STUDY.spec(STRUCTURES),
    shell:
        '"$PYTHON" -m mkscale.jobs.ingest {params.spec:q} {output.header:q} > {log:q} 2>&1'


rule label:
    """Solve for the property of a few samples, so that an interruption loses little."""
    input:
        STUDY.inputs(LABELS),
    output:
        labels=LABELS,
    log:
        LAYOUT.log("label", "{dataset}_{part}"),
    conda:
        "../../envs/cpu.yaml"
    params:
        spec=STUDY.spec(LABELS),
    shell:
        '"$PYTHON" -m mkscale.jobs.label {params.spec:q} {output.labels:q} > {log:q} 2>&1'


rule targets:
    """Gather the labels, or the measured targets, in the order of the store."""
    input:
        STUDY.inputs(TARGETS),
    output:
        targets=TARGETS,
    log:
        LAYOUT.log("targets", "{dataset}"),
    conda:
        "../../envs/cpu.yaml"
    params:
        spec=STUDY.spec(TARGETS),
    shell:
        '"$PYTHON" -m mkscale.jobs.targets {params.spec:q} {output.targets:q} > {log:q} 2>&1'


rule rechunk:
    """Make the one copy that all cells with these samples and chunks share."""
    input:
        STUDY.inputs(RECHUNKED),
    output:
        header=RECHUNKED,
    log:
        LAYOUT.log("rechunk", "{dataset}_n{samples}_c{chunks}"),
    conda:
        "../../envs/cpu.yaml"
    params:
        spec=STUDY.spec(RECHUNKED),
    shell:
        '"$PYTHON" -m mkscale.jobs.rechunk {params.spec:q} {output.header:q} > {log:q} 2>&1'
