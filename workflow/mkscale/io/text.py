from mkscale.io.tables import number_in, read_text  # noqa: F401
