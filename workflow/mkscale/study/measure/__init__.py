"""Timing one cell on a Dask cluster of its own.

`jobs/run_cell.py` runs the `driver` in a child process, under the `supervisor`. The driver starts
a `cluster`, whose workers are a `pool` on this node or on several `nodes`, and repeats one of the
`stages`. Meanwhile the supervisor keeps a `watch` on the memory and the load.
"""
