"""The checks that cells wait for: of a cluster's nodes, and of the config's engines."""

import json
import shlex
import sysconfig
from pathlib import Path

from mkscale.snakemake_api.invocation import Invocation
from mkscale.study.hashing import digest
from mkscale.study.plan import Plan

_MOST_TRIED = 100  # sets of params, which must fit on a command line


class NodeChecks:
    """A pass counts until the site, the engines or the installed packages change."""

    def __init__(self, plan: Plan, invocation: Invocation, *, conda: bool) -> None:
        cells, site = [request.cell for request in plan.requests.values()], invocation.site
        self._common = []
        if site and any(cell.nodes > 1 for cell in cells):
            self._common += [f"--launcher={program}" for program in site.launcher[:1]]
            self._common += [f"--interface={site.interface}"] if site.interface else []
        self._engines = {check: _trial(name, plan) for check, name in plan.engine_checks.items()}
        installed = sorted(path.name for path in Path(sysconfig.get_path("purelib")).glob("*-info"))
        state = [invocation.given_site, conda, installed, self._common]
        self.token = invocation.check_token or digest([*state, self._engines, plan.engine_settings])
        names = {*self._engines, *(cell.check for cell in cells if cell.check)}
        self.passed = {name for name in names if plan.layout.check(name, self.token).exists()}
        # No rule makes the file of a check that has passed, so that it is never due.
        spared = "" if invocation.is_job else "".join(rf"(?!{name}\.)" for name in self.passed)
        self.pattern = rf"{spared}[\w-]+_(?:spectral|pymks|gpu|engine-[\w-]+)"

    def options(self, check: str) -> str:
        engine = [f"--engine={self._engines[check]}"] if check in self._engines else []
        return shlex.join([*self._common, *engine])


def _trial(name: str, plan: Plan) -> str:
    """What the check tries of an engine, as JSON."""
    requests = (plan.requests[cell] for cell in plan.cells)
    params = {json.dumps(r.pipeline.values): None for r in requests if r.cell.engine == name}
    tried = list(map(json.loads, list(params)[:_MOST_TRIED]))
    return json.dumps({"name": name, "factory": plan.config.engines[name].factory, "params": tried})
