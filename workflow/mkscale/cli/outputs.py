from mkscale.cli import say  # noqa: F401
from mkscale.io.outputs import check_outputs  # noqa: F401
