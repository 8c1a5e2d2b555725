"""The environment of a cell's processes."""

from mkscale.study.measure.pool import cell_environment

__all__ = ["cell_environment"]
