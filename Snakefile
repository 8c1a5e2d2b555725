# The scaling study. Your own rules can go here: see docs/extending.md.


include: "workflow/Snakefile"


rule all:
    default_target: True
    input:
        rules.whole_study.input,
