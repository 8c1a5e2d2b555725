# Snakemake applies this to every run. Do not set cores here: that would cap cluster jobs too.
keep-going: true # one crashed cell does not stop the others
rerun-incomplete: true # resume after an interruption
scheduler: greedy # a timed cell runs alone, so there is nothing to optimise
max-checksum-file-size: 100MB # touching a smaller file reruns nothing
