"""Which checks a cluster's nodes have passed, so that each is sent only once."""

import shlex
import sysconfig
from pathlib import Path

from mkscale.snakemake_api.invocation import Invocation
from mkscale.study.hashing import digest
from mkscale.study.plan import Plan


class NodeChecks:
    """A pass counts until the site or the installed packages change."""

    def __init__(self, plan: Plan, invocation: Invocation, *, conda: bool) -> None:
        cells, site = [request.cell for request in plan.requests.values()], invocation.site
        options = []
        if site and any(cell.nodes > 1 for cell in cells):
            options += [f"--launcher={program}" for program in site.launcher[:1]]
            options += [f"--interface={site.interface}"] if site.interface else []
        installed = sorted(path.name for path in Path(sysconfig.get_path("purelib")).glob("*-info"))
        self.options = shlex.join(options)
        self.token = invocation.check_token or digest(
            [invocation.given_site, conda, installed, options]
        )
        names = {cell.check for cell in cells if cell.check}
        self.passed = {name for name in names if plan.layout.check(name, self.token).exists()}
        # No rule makes the file of a check that has passed, so that it is never due.
        spared = "" if invocation.is_job else "".join(rf"(?!{name}\.)" for name in self.passed)
        self.pattern = rf"{spared}[\w-]+_(?:spectral|pymks|gpu)"
