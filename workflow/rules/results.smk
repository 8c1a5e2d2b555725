rule aggregate:
    """Gather the records into tables."""
    input:
        records=cell_records,
    output:
        summary=report(PATHS.summary, caption="captions/summary.rst", category="Tables"),
        runs=PATHS.runs,
        profile=PATHS.profile,
        traces=PATHS.traces,
        scaling=PATHS.scaling,
        model=PATHS.model,
        study=update(str(PATHS.study)),  # the next run reads in it which cells other sites had
    log:
        PATHS.log("aggregate", "tables"),
    localrule: True
    conda:
        "../../envs/cpu.yaml"
    threads: 1
    resources:
        mem_mb=ASK.memory("tables"),
        runtime=ASK.minutes("tables"),
    params:
        python=STUDY.python,
        settings=STUDY.settings_of(tables_recipe),
        code=STUDY.code_of(tables_recipe),
        options=STUDY.options_of(tables_recipe),
    shell:
        "{params.python} -m mkscale.study.jobs.aggregate {params.settings:q} {params.code:q}"
        " {params.options:q} --summary {output.summary:q} > {log:q} 2>&1"


rule plot:
    """Draw one figure."""
    input:
        summary=figure_tables,
        structures=figure_structures,
    output:
        png=report(PATHS.figure("{figure}"), caption="captions/figure.rst", category="Figures"),
        pdf=PATHS.figure("{figure}", "pdf"),
    log:
        PATHS.log("plot", "{figure}"),
    wildcard_constraints:
        figure=rf"(?:{'|'.join(DRAWERS)})_[\w-]+",
    localrule: True
    conda:
        "../../envs/cpu.yaml"
    threads: 1
    resources:
        mem_mb=ASK.memory("tables"),
        runtime=ASK.minutes("tables"),
    params:
        python=STUDY.python,
        settings=STUDY.settings_of(figure_recipe),
        code=STUDY.code_of(figure_recipe),
        caption=lambda wildcards, output: caption_of(wildcards.figure),
    shell:
        "{params.python} -m mkscale.study.jobs.plot {params.settings:q} {params.code:q}"
        " --structures {input.structures:q} --png {output.png:q} --pdf {output.pdf:q}"
        " > {log:q} 2>&1"


rule task_graphs:
    """Draw the pipeline's tasks for 1 and 20 chunks."""
    output:
        png=report(PATHS.figure(TASK_GRAPHS), caption="captions/figure.rst", category="Figures"),
        pdf=PATHS.figure(TASK_GRAPHS, "pdf"),
    log:
        PATHS.log("plot", TASK_GRAPHS),
    localrule: True
    conda:
        "../../envs/cpu.yaml"
    threads: 1
    resources:
        mem_mb=ASK.memory("tables"),
        runtime=ASK.minutes("tables"),
    params:
        python=STUDY.python,
        settings=STUDY.settings_of(graphs_recipe),
        code=STUDY.code_of(graphs_recipe),
        caption=caption_of(TASK_GRAPHS),
    shell:
        "{params.python} -m mkscale.study.jobs.task_graphs {params.settings:q} {params.code:q}"
        " --png {output.png:q} --pdf {output.pdf:q} > {log:q} 2>&1"


rule page:
    """Gather the findings, figures, tables and traces into one file."""
    input:
        summary=PATHS.summary,
        figures=figure_files,
    output:
        page=report(PATHS.report, caption="captions/page.rst", category="Report"),
    log:
        PATHS.log("page", "report"),
    localrule: True
    conda:
        "../../envs/cpu.yaml"
    threads: 1
    resources:
        mem_mb=ASK.memory("tables"),
        runtime=ASK.minutes("tables"),
    params:
        python=STUDY.python,
        settings=STUDY.settings_of(page_recipe),
        code=STUDY.code_of(page_recipe),
    shell:
        "{params.python} -m mkscale.study.jobs.page {params.settings:q} {params.code:q}"
        " --page {output.page:q} > {log:q} 2>&1"
