"""A cell, with what its sweeps ask of it."""

from mkscale.study.plan import Request

__all__ = ["Request"]
