rule aggregate:
    """Gather the records into tables."""
    input:
        records=cell_records,
    output:
        summary=report(RESULTS / "summary.csv", caption="captions/summary.rst", category="Tables"),
        runs=RESULTS / "runs.csv",
        profile=RESULTS / "profile.csv",
        traces=RESULTS / "traces.csv",
        scaling=RESULTS / "scaling.csv",
        model=RESULTS / "model.csv",
        # The next run reads in it which cells other sites had.
        study=update(str(RESULTS / "study.json")),
    log:
        RESULTS / "logs/aggregate/tables.log",
    localrule: True
    conda:
        "../../envs/cpu.yaml"
    threads: 1
    resources:
        mem_mb=2048,
        runtime=30,
    params:
        **STUDY.params("aggregate", lambda wildcards: STUDY.tables_recipe()),
    shell:
        "{params.command} --summary {output.summary:q} > {log:q} 2>&1"


rule plot:
    """Draw one figure."""
    input:
        unpack(figure_inputs),
    output:
        png=report(
            RESULTS / "figures/{figure}.png", caption="captions/figure.rst", category="Figures"
        ),
        pdf=RESULTS / "figures/{figure}.pdf",
    log:
        RESULTS / "logs/plot/{figure}.log",
    wildcard_constraints:
        figure=rf"(?:{'|'.join(KINDS)})_[\w-]+",
    localrule: True
    conda:
        "../../envs/cpu.yaml"
    threads: 1
    resources:
        mem_mb=2048,
        runtime=30,
    params:
        **STUDY.params("plot", figure_recipe),
        caption=lambda wildcards, output: declaration_of(wildcards.figure).caption,
    shell:
        "{params.command} --summary {input.summary:q} --structures {input.structures:q}"
        " --png {output.png:q} --pdf {output.pdf:q} > {log:q} 2>&1"


rule task_graphs:
    """Draw the pipeline's tasks for 1 and 20 chunks."""
    output:
        png=report(
            RESULTS / "figures/task-graphs.png", caption="captions/figure.rst", category="Figures"
        ),
        pdf=RESULTS / "figures/task-graphs.pdf",
    log:
        RESULTS / "logs/plot/task-graphs.log",
    localrule: True
    conda:
        f"../../envs/{'pymks' if PLAN.has_pymks else 'cpu'}.yaml"
    threads: 1
    resources:
        mem_mb=2048,
        runtime=30,
    params:
        **STUDY.params("plot", figure_recipe),
        caption=declaration_of(TASK_GRAPHS).caption,
    shell:
        "{params.command} --png {output.png:q} --pdf {output.pdf:q} > {log:q} 2>&1"


rule page:
    """Gather the findings, figures, tables and traces into one file."""
    input:
        summary=RESULTS / "summary.csv",
        figures=figure_files,
    output:
        page=report(RESULTS / "report.html", caption="captions/page.rst", category="Report"),
    log:
        RESULTS / "logs/page/report.log",
    localrule: True
    conda:
        "../../envs/cpu.yaml"
    threads: 1
    resources:
        mem_mb=2048,
        runtime=30,
    params:
        **STUDY.params("page", lambda wildcards: recipes.page(list(STUDY.cell_list.figures))),
    shell:
        "{params.command} --summary {input.summary:q} --page {output.page:q} > {log:q} 2>&1"
