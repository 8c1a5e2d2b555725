rule aggregate:
    """Gather the records into tables."""
    input:
        STUDY.inputs(LAYOUT.summary),
    output:
        runs=LAYOUT.runs,
        summary=report(LAYOUT.summary, caption="captions/summary.rst", category="Tables"),
        profile=LAYOUT.profile,
        traces=LAYOUT.traces,
        scaling=LAYOUT.scaling,
        model=LAYOUT.model,
        study=LAYOUT.study,
    log:
        LAYOUT.log("aggregate", "tables"),
    conda:
        "../../envs/cpu.yaml"
    params:
        spec=STUDY.spec(LAYOUT.summary),
    shell:
        '"$PYTHON" -m mkscale.jobs.aggregate {params.spec:q} {output.summary:q} > {log:q} 2>&1'


rule plot:
    """Draw one figure."""
    input:
        STUDY.inputs(FIGURE),
    output:
        png=report(FIGURE, caption="captions/figure.rst", category="Figures"),
        pdf=LAYOUT.figure("{figure}", "pdf"),
    log:
        LAYOUT.log("plot", "{figure}"),
    wildcard_constraints:
        figure=r"[a-z-]+_[\w-]+",
    conda:
        "../../envs/cpu.yaml"
    params:
        spec=STUDY.spec(FIGURE),
        caption=lambda wildcards, threads: caption_of(wildcards.figure),
    shell:
        '"$PYTHON" -m mkscale.jobs.plot {params.spec:q} {output.png:q} {output.pdf:q} > {log:q} 2>&1'


rule task_graphs:
    """Draw the pipeline's tasks for 1 and 20 chunks."""
    input:
        STUDY.inputs(GRAPHS),
    output:
        png=report(GRAPHS, caption="captions/figure.rst", category="Figures"),
        pdf=LAYOUT.figure(TASK_GRAPHS, "pdf"),
    log:
        LAYOUT.log("plot", TASK_GRAPHS),
    conda:
        "../../envs/cpu.yaml"
    params:
        spec=STUDY.spec(GRAPHS),
        caption=caption_of(TASK_GRAPHS),
    shell:
        '"$PYTHON" -m mkscale.jobs.task_graphs {params.spec:q} {output.png:q} {output.pdf:q}'
        " > {log:q} 2>&1"


rule page:
    """Gather the findings, figures, tables and traces into one file."""
    input:
        STUDY.inputs(LAYOUT.report),
    output:
        page=report(LAYOUT.report, caption="captions/page.rst", category="Report"),
    log:
        LAYOUT.log("page", "report"),
    conda:
        "../../envs/cpu.yaml"
    params:
        spec=STUDY.spec(LAYOUT.report),
    shell:
        '"$PYTHON" -m mkscale.jobs.page {params.spec:q} {output.page:q} > {log:q} 2>&1'
