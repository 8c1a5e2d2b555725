from mkscale.units import *  # noqa: F403
