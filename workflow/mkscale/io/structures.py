from mkscale.io.source import lazy_indices, read_structures  # noqa: F401
