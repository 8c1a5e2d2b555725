# A scaling study: prepare the data, time each cell, then make tables and figures.

from snakemake.utils import min_version

min_version("9.27")


include: "workflow/rules/common.smk"
include: "workflow/rules/data.smk"
include: "workflow/rules/cells.smk"
include: "workflow/rules/results.smk"


rule all:
    """Every cell's record, the tables and the figures."""
    default_target: True
    input:
        STUDY.targets,


onstart:
    STUDY.notice_interrupts()


onsuccess:
    STUDY.summarize()


onerror:
    STUDY.salvage()
