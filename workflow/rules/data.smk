rule synthesize:
    """Make periodic two-phase structures from filtered noise."""
    output:
        header=RESULTS / "datasets/{dataset}/structures.zarr/zarr.json",
    log:
        RESULTS / "logs/synthesize/{dataset}.log",
    wildcard_constraints:
        dataset=STUDY.datasets_pattern(synthetic=True),
    conda:
        "../../envs/cpu.yaml"
    threads: 1 if STUDY.site else 4
    resources:
        **ASK.of_site("synthesize"),
        mem_mb=ASK.mem_mb,
        runtime=ASK.runtime,
    params:
        **STUDY.params("synthesize", structures_recipe),
    shell:
        "{params.command} --header {output.header:q} > {log:q} 2>&1"


rule ingest:
    """Copy a user's structures into a store."""
    input:
        source=source_files,
    output:
        header=RESULTS / "datasets/{dataset}/structures.zarr/zarr.json",
    log:
        RESULTS / "logs/ingest/{dataset}.log",
    wildcard_constraints:
        dataset=STUDY.datasets_pattern(synthetic=False),
    conda:
        "../../envs/cpu.yaml"
    threads: 1
    resources:
        **ASK.of_site("ingest"),
        mem_mb=ASK.mem_mb,
        runtime=ASK.runtime,
    params:
        **STUDY.params("ingest", structures_recipe),
    shell:
        "{params.command} --header {output.header:q} > {log:q} 2>&1"


# The rules label and label_gpu, of which the `device` of a dataset's target chooses one.
for device, label_rule in LABEL_RULES.items():

    rule:
        """Solve for the property of a few samples, so that an interruption loses little."""
        name:
            label_rule
        input:
            structures=RESULTS / "datasets/{dataset}/structures.zarr/zarr.json",
        output:
            labels=RESULTS / "datasets/{dataset}/labels/{part}.json",
        log:
            RESULTS / "logs/label/{dataset}_{part}.log",
        wildcard_constraints:
            dataset=STUDY.labels_pattern(device),
            part=r"\d+",
        conda:
            f"../../envs/{device}.yaml"
        threads: 1 if STUDY.site or device == "cpu" else STUDY.threads  # alone on a local GPU
        resources:
            **ASK.of_site(label_rule),
            mem_mb=ASK.mem_mb,
            runtime=ASK.runtime,
            gpu=ASK.gpu,
            slots=1,  # with which the profiles run a group's members in turn
        params:
            **STUDY.params("label", label_recipe),
        shell:
            "{params.command} --structures {input.structures:q} --labels {output.labels:q}"
            " > {log:q} 2>&1"


rule targets:
    """Gather the labels, or the measured targets, in the order of the store."""
    input:
        structures=RESULTS / "datasets/{dataset}/structures.zarr/zarr.json",
        labels=label_parts,
        table=target_table,
    output:
        targets=RESULTS / "datasets/{dataset}/targets.json",
    log:
        RESULTS / "logs/targets/{dataset}.log",
    localrule: True
    conda:
        "../../envs/cpu.yaml"
    threads: 1
    resources:
        mem_mb=2048,
        runtime=30,
    params:
        **STUDY.params("targets", targets_recipe),
    shell:
        "{params.command} --structures {input.structures:q} --labels {input.labels:q}"
        " --targets {output.targets:q} > {log:q} 2>&1"


rule rechunk:
    """Make the one copy that all cells with these samples and chunks share."""
    input:
        structures=RESULTS / "datasets/{dataset}/structures.zarr/zarr.json",
    output:
        header=RESULTS / "datasets/{dataset}/rechunked/n{samples}_c{chunks}.zarr/zarr.json",
    log:
        RESULTS / "logs/rechunk/{dataset}_n{samples}_c{chunks}.log",
    wildcard_constraints:
        samples=r"\d+",
        chunks=r"\d+",
    group:
        STUDY.pack
    conda:
        "../../envs/cpu.yaml"
    threads: 1
    resources:
        **ASK.of_site("rechunk"),
        mem_mb=ASK.mem_mb,
        runtime=ASK.runtime,
    params:
        **STUDY.params("rechunk", rechunk_recipe),
    shell:
        "{params.command} --structures {input.structures:q} --header {output.header:q}"
        " > {log:q} 2>&1"


rule reference:
    """Compute, untimed, any float64 PCA and the R² that cells are judged against."""
    input:
        structures=RESULTS / "datasets/{dataset}/structures.zarr/zarr.json",
        targets=dataset_targets,
    output:
        reference=RESULTS / "datasets/{dataset}/reference/n{samples}{variant}.json",
    log:
        RESULTS / "logs/reference/{dataset}_n{samples}{variant}.log",
    wildcard_constraints:
        samples=r"\d+",
        variant="(?:_[0-9a-f]{8})?",  # for a model that params have changed
    group:
        STUDY.pack
    conda:
        "../../envs/cpu.yaml"
    threads: 1 if STUDY.site else 4  # it holds up to 3 GB, so few should share a machine
    resources:
        **ASK.of_site("reference"),
        mem_mb=ASK.mem_mb,
        runtime=ASK.runtime,
    params:
        **STUDY.params("reference", reference_recipe),
    shell:
        "{params.command} --structures {input.structures:q} --targets {input.targets:q}"
        " --reference {output.reference:q} > {log:q} 2>&1"
