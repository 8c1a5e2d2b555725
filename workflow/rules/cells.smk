rule check_node:
    """Try a cluster's nodes or a user's engine once, so that one fault does not fail every cell."""
    output:
        passed=PATHS.check("{check}", STUDY.checks.token),
    log:
        PATHS.log("check", "{check}"),
    wildcard_constraints:
        check=STUDY.checks.pattern,
    priority: 1  # A fault should show before the data is made.
    conda:
        check_environment
    threads: 1
    resources:
        **ASK.of_site("check"),
        mem_mb=ASK.memory("check"),
        runtime=ASK.minutes("check"),
        gpu=ASK.gpus("check"),
    params:
        python=STUDY.python,
        options=lambda wildcards: STUDY.checks.options(wildcards.check),
    shell:
        "{params.python} -m mkscale.study.jobs.check_node {wildcards.check} {output.passed:q}"
        " {params.options} > {log:q} 2>&1"


rule run_cpu:
    """Time one cell on CPU workers."""
    input:
        unpack(cell_data),
        awaited=awaited_files,
    output:
        record=PATHS.record("{cell}"),
        holdout=PATHS.holdout("{cell}"),
    log:
        PATHS.log("run", "{cell}"),
    wildcard_constraints:
        cell=STUDY.cells_pattern("cpu"),
    conda:
        cell_environment
    threads: STUDY.threads
    resources:
        **ASK.of_site("run_cpu"),
        mem_mb=ASK.memory("run_cpu"),
        runtime=ASK.minutes("run_cpu"),
        nodes=ASK.nodes("run_cpu"),
    params:
        python=STUDY.python,
        settings=STUDY.settings_of(cell_recipe),
        code=STUDY.code_of(cell_recipe),
        options=cell_options,
    shell:
        "{params.python} -m mkscale.study.jobs.run_cell {params.settings:q} {params.code:q}"
        " {params.options:q} --structures {input.structures:q} --rechunked {input.rechunked:q}"
        " --targets {input.targets:q} --reference {input.reference:q} --record {output.record:q}"
        " --holdout {output.holdout:q} > {log:q} 2>&1"


rule run_gpu:
    """Time one cell on workers that each have a GPU, or a share of one."""
    input:
        unpack(cell_data),
        awaited=awaited_files,
    output:
        record=PATHS.record("{cell}"),
        holdout=PATHS.holdout("{cell}"),
    log:
        PATHS.log("run", "{cell}"),
    wildcard_constraints:
        cell=STUDY.cells_pattern("gpu"),
    conda:
        gpu_environment
    threads: STUDY.threads
    resources:
        **ASK.of_site("run_gpu"),
        mem_mb=ASK.memory("run_gpu"),
        runtime=ASK.minutes("run_gpu"),
        nodes=ASK.nodes("run_gpu"),
        gpu=ASK.gpus("run_gpu"),
    params:
        python=STUDY.python,
        settings=STUDY.settings_of(cell_recipe),
        code=STUDY.code_of(cell_recipe),
        options=cell_options,
    shell:
        "{params.python} -m mkscale.study.jobs.run_cell {params.settings:q} {params.code:q}"
        " {params.options:q} --structures {input.structures:q} --rechunked {input.rechunked:q}"
        " --targets {input.targets:q} --reference {input.reference:q} --record {output.record:q}"
        " --holdout {output.holdout:q} > {log:q} 2>&1"
