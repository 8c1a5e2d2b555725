"""The only part of the package that uses Snakemake's workflow, jobs and log.

`study` plans a study for the rules, from the `invocation` of a run. `resources` makes each job's
request, and `execution` follows the run to its end. `executor` sends jobs to PBS or Grid Engine.
"""
