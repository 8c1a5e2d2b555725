"""All that knows Snakemake.

`study` plans a study for the rules, from the `invocation` of a run. `resources` makes each job's
request, and `execution` follows the run to its end. `executor` sends jobs to PBS or Grid Engine.
"""
