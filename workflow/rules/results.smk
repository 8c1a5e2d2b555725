rule aggregate:
    """Gather the records into tables."""
    input:
        STUDY.inputs(LAYOUT.summary),
    output:
        runs=LAYOUT.runs,
        summary=LAYOUT.summary,
        study=LAYOUT.study,
    log:
        LAYOUT.log("aggregate", "tables"),
    conda:
        "../../envs/cpu.yaml"
    params:
        spec=STUDY.spec(LAYOUT.summary),
    shell:
        '"$PYTHON" -m mkscale.analysis {params.spec:q} {output.runs:q} {output.summary:q}'
        " {output.study:q} > {log:q} 2>&1"


rule plot:
    """Draw one figure."""
    input:
        STUDY.inputs(FIGURE),
    output:
        png=FIGURE,
        pdf=LAYOUT.figure("{figure}", "pdf"),
    log:
        LAYOUT.log("plot", "{figure}"),
    conda:
        "../../envs/cpu.yaml"
    params:
        spec=STUDY.spec(FIGURE),
    shell:
        '"$PYTHON" -m mkscale.report {params.spec:q} {output.png:q} {output.pdf:q} > {log:q} 2>&1'
