rule synthesize:
    """Make periodic two-phase structures from filtered noise."""
    output:
        header=PATHS.structures("{dataset}"),
    log:
        PATHS.log("synthesize", "{dataset}"),
    wildcard_constraints:
        dataset=STUDY.datasets_pattern(synthetic=True),
    conda:
        "../../envs/cpu.yaml"
    threads: 1 if STUDY.site else 4
    resources:
        **ASK.of_site("synthesize"),
        mem_mb=ASK.memory("synthesize"),
        runtime=ASK.minutes("synthesize"),
    params:
        python=STUDY.python,
        settings=STUDY.settings_of(structures_recipe),
        code=STUDY.code_of(structures_recipe),
    shell:
        "{params.python} -m mkscale.study.jobs.synthesize {params.settings:q} {params.code:q}"
        " --header {output.header:q} > {log:q} 2>&1"


rule ingest:
    """Copy a user's structures into a store."""
    input:
        source=source_files,
    output:
        header=PATHS.structures("{dataset}"),
    log:
        PATHS.log("ingest", "{dataset}"),
    wildcard_constraints:
        dataset=STUDY.datasets_pattern(synthetic=False),
    conda:
        "../../envs/cpu.yaml"
    threads: 1
    resources:
        **ASK.of_site("ingest"),
        mem_mb=ASK.memory("ingest"),
        runtime=ASK.minutes("ingest"),
    params:
        python=STUDY.python,
        settings=STUDY.settings_of(structures_recipe),
        code=STUDY.code_of(structures_recipe),
        options=STUDY.options_of(structures_recipe),
    shell:
        "{params.python} -m mkscale.study.jobs.ingest {params.settings:q} {params.code:q}"
        " {params.options:q} --header {output.header:q} > {log:q} 2>&1"


rule label:
    """Solve for the property of a few samples, so that an interruption loses little."""
    input:
        structures=PATHS.structures("{dataset}"),
    output:
        labels=PATHS.labels("{dataset}", "{part}"),
    log:
        PATHS.log("label", "{dataset}_{part}"),
    wildcard_constraints:
        part=r"\d+",
    conda:
        "../../envs/cpu.yaml"
    threads: 1
    resources:
        **ASK.of_site("label"),
        mem_mb=ASK.memory("label"),
        runtime=ASK.minutes("label"),
        slots=1,  # with which the profiles run a group's members in turn
    params:
        python=STUDY.python,
        settings=STUDY.settings_of(label_recipe),
        code=STUDY.code_of(label_recipe),
    shell:
        "{params.python} -m mkscale.study.jobs.label {params.settings:q} {params.code:q}"
        " --structures {input.structures:q} --labels {output.labels:q} > {log:q} 2>&1"


rule targets:
    """Gather the labels, or the measured targets, in the order of the store."""
    input:
        structures=PATHS.structures("{dataset}"),
        labels=label_parts,
        table=target_table,
    output:
        targets=PATHS.targets("{dataset}"),
    log:
        PATHS.log("targets", "{dataset}"),
    localrule: True
    conda:
        "../../envs/cpu.yaml"
    threads: 1
    resources:
        mem_mb=ASK.memory("tables"),
        runtime=ASK.minutes("tables"),
    params:
        python=STUDY.python,
        settings=STUDY.settings_of(targets_recipe),
        code=STUDY.code_of(targets_recipe),
        options=STUDY.options_of(targets_recipe),
    shell:
        "{params.python} -m mkscale.study.jobs.targets {params.settings:q} {params.code:q}"
        " {params.options:q} --structures {input.structures:q} --labels {input.labels:q}"
        " --targets {output.targets:q} > {log:q} 2>&1"


rule rechunk:
    """Make the one copy that all cells with these samples and chunks share."""
    input:
        structures=PATHS.structures("{dataset}"),
    output:
        header=PATHS.rechunked("{dataset}", "{samples}", "{chunks}"),
    log:
        PATHS.log("rechunk", "{dataset}_n{samples}_c{chunks}"),
    wildcard_constraints:
        samples=r"\d+",
        chunks=r"\d+",
    conda:
        "../../envs/cpu.yaml"
    threads: 1
    resources:
        **ASK.of_site("rechunk"),
        mem_mb=ASK.memory("rechunk"),
        runtime=ASK.minutes("rechunk"),
    params:
        python=STUDY.python,
        settings=STUDY.settings_of(rechunk_recipe),
        code=STUDY.code_of(rechunk_recipe),
    shell:
        "{params.python} -m mkscale.study.jobs.rechunk {params.settings:q} {params.code:q}"
        " --structures {input.structures:q} --header {output.header:q} > {log:q} 2>&1"


rule reference:
    """Compute, untimed, any float64 PCA and the R² that cells are judged against."""
    input:
        structures=PATHS.structures("{dataset}"),
        targets=dataset_targets,
    output:
        reference=PATHS.reference("{dataset}", "{samples}", "{variant}"),
    log:
        PATHS.log("reference", "{dataset}_n{samples}{variant}"),
    wildcard_constraints:
        samples=r"\d+",
        variant="(?:_[0-9a-f]{8})?",  # for a model that params have changed
    conda:
        "../../envs/cpu.yaml"
    threads: 1 if STUDY.site else 4  # it holds up to 3 GB, so few should share a machine
    resources:
        **ASK.of_site("reference"),
        mem_mb=ASK.memory("reference"),
        runtime=ASK.minutes("reference"),
    params:
        python=STUDY.python,
        settings=STUDY.settings_of(reference_recipe),
        code=STUDY.code_of(reference_recipe),
    shell:
        "{params.python} -m mkscale.study.jobs.reference {params.settings:q} {params.code:q}"
        " --structures {input.structures:q} --targets {input.targets:q}"
        " --reference {output.reference:q} > {log:q} 2>&1"
